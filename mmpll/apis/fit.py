"""``mmpll fit``: training and label resolution from a label file, without a config."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmpll.analysis.report import write_report
from mmpll.apis.check import check
from mmpll.apis.console import format_message
from mmpll.deploy.vector_files import read_vectors
from mmpll.devices import use_device
from mmpll.errors import InputError, check_integer
from mmpll.fitting import inputs, outputs
from mmpll.fitting.engine_training import check_engine_settings, fit_with_engine
from mmpll.fitting.estimator_training import fit_with_estimator
from mmpll.fitting.feature_files import attach_features
from mmpll.fitting.images import LabelledImages
from mmpll.fitting.recipe import ESTIMATOR, Options, Recipe, build_config
from mmpll.fitting.samples import LabelledSamples
from mmpll.fitting.vectors import LabelledVectors
from mmpll.fitting.warnings import collect_warnings
from mmpll.launching import needs_launching
from mmpll.ownership import is_replaceable
from mmpll.runs import RunDirectory
from mmpll.runs.migrations import has_legacy_decoding


def fit(
    labels: str | Path,
    images: str | Path | None = None,
    *,
    out: str | Path,
    features: str | Path | None = None,
    method: str | Path | None = None,
    backbone: str | Path | None = None,
    freeze: bool | None = None,
    image_size: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    nproc: int = 1,
    resume: bool = False,
    validation: str | Path | None = None,
    device: str | None = None,
    **label_options: Any,
) -> dict[str, float]:
    """Train a classifier on partial labels, resolve the labels, and write a report.

    Each sample's label is resolved by a model that held the sample out. The exported model is
    trained on all samples. The label report and the selected settings are printed.

    Args:
        labels: A label file in any format that ``check`` accepts. A ``.mat`` file contains
            feature vectors, which are used instead of images.
        images: The root directory of the image paths. Defaults to the label file's directory.
        out: The run directory, for the model, the resolved labels and the report. It must be new
            or empty, unless ``resume`` is True.
        features: An ``.npz``, ``.npy`` or ``.parquet`` file of feature vectors to use instead of
            the images. Rows are matched by image name, by index, or else by order.
        method: 'estimator', a built-in method's name, or a method config file. Defaults to
            'estimator' for a frozen backbone and for vectors, and otherwise to 'rivals'.
        backbone: 'small-cnn', 'timm/NAME', an mmpretrain model name or a config file. Defaults to
            DINOv2 ViT-S/14. For feature vectors, 'mlp' (the default) or 'linear'.
        freeze: Whether to freeze the backbone. By default a pretrained backbone is frozen, unless
            ``method`` names a method of the engine and the device is a GPU.
        image_size: The input height and width in pixels. By default at most 224, depending on
            the images, the backbone and the hardware.
        epochs: The maximum number of epochs. The default depends on the number of samples.
        seed: The random seed. Defaults to 0.
        nproc: The number of processes that share the images, one per GPU. Defaults to 1.
        resume: Whether to continue an interrupted run in ``out``. Defaults to False.
        validation: A file with the true labels of other samples, which are never trained on. They
            measure the accuracy, and select the number of epochs of a method of the engine.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'. Defaults to the environment variable
            ``MMPLL_DEVICE``, or to 'auto', which selects CUDA if it is usable.
        **label_options: Options of ``check``, such as ``hierarchy``, ``classes`` or
            ``corrections``.

    Returns:
        The metrics that are written to ``metrics.json``.

    Raises:
        InputError: If an argument, the labels or the images are invalid, ``out`` is not empty or
            is in use, or the inputs differ from those of the run to resume.
        RunError: If the disk is full, or a process of a distributed job fails.
        KeyboardInterrupt: If SIGINT or SIGTERM stops training. ``resume=True`` continues it.

    Example:
        >>> import mmpll
        >>> metrics = mmpll.fit('photos/labels.csv', out='run')  # doctest: +SKIP
        >>> metrics['labels/expected_accuracy']  # doctest: +SKIP
    """
    with use_device(device):
        run = RunDirectory(Path(out).expanduser().absolute())
        check_integer('`nproc`', nproc, 1)
        if nproc > 1 and needs_launching(1):
            raise InputError('`fit` supports only one node. Unset NNODES.')
        inputs.check_output_directory(run, resume)
        samples, label_warnings = _read_samples(labels, images, features, validation, label_options)

        method = str(method) if method else inputs.get_original_default_method(run)
        options = Options(method, backbone, images, freeze, image_size, epochs, seed)
        recipe = _choose_recipe(samples, options, run)
        print('', *(f'{name + ":":12}{text}' for name, text in recipe.describe().items()), sep='\n')
        if recipe.method != ESTIMATOR:
            check_engine_settings(samples, recipe, nproc)
        folds = inputs.assign_sample_folds(samples, recipe)
        cfg = build_config(recipe, samples.build_dataset_config(recipe, run), run)

        with inputs.lock_fit_directory(run, resume):
            inputs.write_inputs(run, samples, folds, recipe)
            if inputs.is_finished_by_earlier_release(run):
                if not run.report.exists():
                    write_report(run.path)
                return json.loads(run.metrics.read_bytes())
            train = fit_with_estimator if recipe.method == ESTIMATOR else fit_with_engine
            result = train(cfg, run, samples, recipe, nproc)
            warnings = collect_warnings(samples, result)
            for warning in warnings:
                print(f'\nWarning: {warning}')
            context = {
                'settings': recipe.describe(),
                'warnings': label_warnings,
                'doubts': warnings,
            }
            metrics = outputs.write_results(run, samples, result, context)
            # The report is read from review.csv, which a user may have sorted or reformatted.
            if is_replaceable(run.review, 'run') or not run.report.exists():
                write_report(run.path)
            return metrics


def _read_samples(
    labels: str | Path,
    images: str | Path | None,
    features: str | Path | None,
    validation: str | Path | None,
    label_options: dict[str, Any],
) -> tuple[LabelledSamples, list[str]]:
    """Return the samples and the label file's warnings, and print the label report."""
    path = Path(features or '').expanduser()
    table = None if features is None else read_vectors(path)
    audit = check(labels, images, **dict[str, Any](open_images=table is None) | label_options)
    if table:
        audit.labels = attach_features(audit.labels, table, path, allow_order=True)
    if audit.labels.features is None and audit.labels.by_index:
        raise InputError(
            f'`fit` requires image files, but {audit.labels.path} contains no image paths. Add an '
            '"image" column, or give feature vectors with `features`.'
        )
    samples = LabelledImages(audit) if audit.labels.features is None else LabelledVectors(audit)
    print(format_message(audit))
    if validation is not None:
        other = check(validation, images, classes=audit.labels.classes, open_images=table is None)
        if table:
            other.labels = attach_features(other.labels, table, path, allow_order=False)
        samples.add_validation(other)
    return samples, list(map(format_message, audit.warnings))


def _choose_recipe(samples: LabelledSamples, options: Options, run: RunDirectory) -> Recipe:
    recipe = samples.choose_recipe(options)
    # Load before any file is written, so that the call can be retried if a download fails.
    if not recipe.backbone.try_loading(recipe.image_size):
        recipe = samples.choose_recipe(replace(options, uses_native_size=True))
    return replace(recipe, decoding=None) if has_legacy_decoding(run.read_manifest()) else recipe
