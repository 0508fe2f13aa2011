"""``mmpll predict`` and ``mmpll export``: inference with a trained model, and its export."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from mmpll.deploy.onnx_export import write_onnx
from mmpll.deploy.predictor import Predictor
from mmpll.deploy.sources import predict_batches
from mmpll.deploy.trained_runs import export_last_checkpoint, is_training_run
from mmpll.devices import use_device
from mmpll.errors import InputError, check_range
from mmpll.labels import format_candidates_cell, write_csv
from mmpll.ownership import check_replaceable, write_output
from mmpll.runs import RunDirectory


class Prediction(NamedTuple):
    """The prediction for one image or feature vector.

    Attributes:
        image: The path relative to the input directory, the name of a single input file, or the
            0-based row index of a vector.
        label: The most probable class, or None if the file is unreadable.
        confidence: The probability of ``label``, rounded to 4 decimals, or None with ``label``.
        shortlist: The prediction set, by descending probability. Empty if the file is unreadable.
    """

    image: str
    label: str | None
    confidence: float | None
    shortlist: tuple[str, ...]


def predict(
    run: str | Path,
    images: str | Path,
    out: str | Path | None = None,
    *,
    coverage: float = 0.95,
    device: str | None = None,
) -> list[Prediction]:
    """Classify images or feature vectors with the model of a finished run.

    Args:
        run: The directory of a finished ``fit`` or ``train`` run.
        images: An image file, or a directory to search recursively. If the model takes feature
            vectors, a ``.mat``, ``.npy``, ``.npz``, ``.parquet`` or ``.csv`` file with one row
            per sample.
        out: A CSV file to write the predictions to. Defaults to no output.
        coverage: The total probability, from 0 to 1, that a prediction set must reach. Each
            ``shortlist`` is the smallest such set, and has at least one class. Defaults to 0.95.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'. Defaults to the environment variable
            ``MMPLL_DEVICE``, or to 'auto', which selects CUDA if it is usable.

    Returns:
        One ``Prediction`` per sample, ordered by path or row index, including unreadable files.

    Raises:
        InputError: If an argument is invalid, the run has not finished, ``images`` contains no
            readable sample, or ``out`` is a file that must not be overwritten.
        RunError: If the disk is full.

    Example:
        >>> import mmpll
        >>> predictions = mmpll.predict('run', 'photos', 'predictions.csv')  # doctest: +SKIP
        >>> image, label, confidence, shortlist = predictions[0]  # doctest: +SKIP
    """
    check_range('`coverage`', coverage, 0, 1)
    if out is not None:
        check_replaceable(Path(out), 'predict')
    with use_device(device):
        predictions = _collect_predictions(_load_predictor(Path(run)), Path(images), coverage)
    if all(prediction.label is None for prediction in predictions):
        raise InputError(f'{images} contains no readable image.')
    if out is not None:
        rows = (
            (image, label, confidence, format_candidates_cell(shortlist))
            for image, label, confidence, shortlist in predictions
        )
        with write_output(Path(out), 'predict') as temporary_path:
            write_csv(temporary_path, Prediction._fields, rows)
    return predictions


def export(run: str | Path) -> Path:
    """Export the model of a finished run to ONNX.

    For a ``train`` run, also write ``export/config.py`` and ``export/model.pth`` from the last
    checkpoint. A ``fit`` run already contains them.

    Args:
        run: The directory of a finished ``fit`` or ``train`` run.

    Returns:
        The path of ``export/model.onnx``.

    Raises:
        InputError: If the run has not finished, its model cannot be exported, onnxscript is not
            installed, or an output file must not be overwritten.
        RunError: If the disk is full.

    Example:
        >>> import mmpll
        >>> mmpll.export('run').name  # doctest: +SKIP
        'model.onnx'
    """
    run_directory = RunDirectory(run)
    paths = run_directory.export
    check_replaceable(paths.onnx_model, 'run')
    if is_training_run(run_directory):
        for path in (paths.config, paths.checkpoint):
            check_replaceable(path, 'run')
        export_last_checkpoint(run_directory, paths)
    write_onnx(Predictor(run_directory.path), paths.onnx_model)
    return paths.onnx_model


def _collect_predictions(predictor: Predictor, source: Path, coverage: float) -> list[Prediction]:
    predictions = []
    for names, is_readable, probabilities in predict_batches(predictor, source):
        results = _format_predictions(probabilities, predictor.classes, coverage)
        predictions += [
            Prediction(name, *(next(results) if has_result else (None, None, ())))
            for name, has_result in zip(names, is_readable, strict=True)
        ]
    return predictions


def _load_predictor(run: Path) -> Predictor:
    if not is_training_run(RunDirectory(run)):
        return Predictor(run)
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_last_checkpoint(RunDirectory(run), RunDirectory(temporary_directory).export)
        return Predictor(Path(temporary_directory))


def _format_predictions(
    probabilities: Tensor, classes: Sequence[str], coverage: float
) -> Iterator[tuple[str, float, tuple[str, ...]]]:
    """Yield the label, confidence and prediction set for each row of (N, C) probabilities."""
    sorted_probabilities, rankings = probabilities.sort(descending=True)
    set_sizes = (sorted_probabilities.cumsum(dim=1) < coverage).sum(dim=1) + 1
    confidences = sorted_probabilities[:, 0].tolist()
    rows = zip(rankings.numpy(), set_sizes.tolist(), confidences, strict=True)
    for ranking, set_size, confidence in rows:
        shortlist = tuple(classes[index] for index in ranking[:set_size])
        yield shortlist[0], round(confidence, 4), shortlist
