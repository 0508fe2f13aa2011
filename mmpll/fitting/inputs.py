"""Validate and lock the output directory of ``fit``, and store its inputs in ``RUN/inputs``."""

import hashlib
import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from mmpll.datasets.folds import VALIDATION_FOLD, assign_folds
from mmpll.engine.checkpoint.settings import convert_to_json_values
from mmpll.engine.config.methods import load_method_config
from mmpll.engine.hooks.run_directory import acquire_run_directory
from mmpll.errors import InputError, format_truncated_list
from mmpll.files import write_atomically
from mmpll.fitting.recipe import DEFAULT_METHOD, ESTIMATOR, Recipe
from mmpll.fitting.samples import LabelledSamples
from mmpll.labels import Labels, bits, format_candidates_column, write_csv, write_votes
from mmpll.runs import DirectoryInUseError, Manifest, RunDirectory
from mmpll.runs.manifest import DIRECTORY_VERSION
from mmpll.runs.migrations import matches_legacy_fingerprint


def check_output_directory(run: RunDirectory, resume: bool) -> None:
    """Check that the output directory is new, empty, or a ``fit`` that is being resumed.

    Args:
        run: The output directory.
        resume: Whether an existing ``fit`` may be continued.

    Raises:
        InputError: If the path is a file, or has any other content.
    """
    if run.path.is_file():
        raise InputError(f'`out` {run.path} is a file. Name a new directory.')
    is_fit = run.read_run_type() == 'fit'
    if is_fit and not resume:
        hint = '' if run.report.exists() else ', or finish it with `resume=True`'
        raise InputError(f'{run.path} already contains a run. Choose another directory{hint}.')
    if is_fit and run.list_results() and not run.list_checkpoints():
        raise InputError(
            f'Cannot resume {run.path}, because its checkpoints are missing. Restore them, or '
            'name a new directory with `out`.'
        )
    # A fit that was killed before it wrote its manifest leaves a lock and a temporary file.
    leftovers = {*run.inputs.glob('.*'), *run.path.glob(f'.{run.manifest.name}.*')}
    leftovers |= {run.inputs} if run.inputs.is_dir() else set()
    if not is_fit and any(path not in leftovers for path in run.path.rglob('*')):
        raise InputError(f'{run.path} is not empty. Name a new or empty directory with `out`.')


def get_original_default_method(run: RunDirectory) -> str | None:
    """Return the default method of the release that began the run, unless it is the estimator."""
    manifest = run.read_manifest()
    return manifest.default_method if manifest and manifest.default_method != ESTIMATOR else None


def is_finished_by_earlier_release(run: RunDirectory) -> bool:
    """Return whether the run has all its results, with an earlier release's calibration."""
    results = (
        run.labels,
        run.review,
        run.summary,
        run.metrics,
        run.export.config,
        run.export.checkpoint,
    )
    return get_original_default_method(run) is not None and all(path.exists() for path in results)


@contextmanager
def lock_fit_directory(run: RunDirectory, resume: bool) -> Iterator[None]:
    """Lock ``run.inputs`` against concurrent fits within the context.

    The lock on the run directory itself is acquired by the process that trains the final model.

    Args:
        run: The output directory.
        resume: Whether an existing ``fit`` may be continued.

    Raises:
        InputError: If another fit has the lock, or ``check_output_directory`` fails.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_run_directory(run.inputs, resume=True))
        except DirectoryInUseError:
            raise InputError(
                f'Another fit is running in {run.path}. Wait for it, or choose another directory.'
            ) from None
        check_output_directory(run, resume)  # Another fit may have run since the first check.
        yield


def assign_sample_folds(samples: LabelledSamples, recipe: Recipe) -> np.ndarray:
    """Assign samples to cross-validation folds, keeping groups and duplicates together.

    Args:
        samples: The training and validation samples.
        recipe: Provides the fold count, the seed and the batch size.

    Returns:
        The fold index of each training sample, then ``VALIDATION_FOLD`` for each validation
        sample.

    Raises:
        InputError: If holding out the largest fold leaves less than one batch.
    """
    folds = np.zeros(len(samples.labels), np.int8)
    if recipe.folds:
        folds = assign_folds(samples.mask, samples.groups, recipe.folds, recipe.seed)
    min_count = recipe.batch_size if recipe.folds else 1
    if len(folds) - np.bincount(folds if recipe.folds else samples.group_ids).max() < min_count:
        raise InputError(
            f'{samples.labels.path} has too few {samples.noun}s outside its largest group to hold '
            f'that group out: at least {min_count} are needed. Add {samples.noun}s, or make the '
            'groups smaller.'
        )
    return np.pad(folds, (0, len(samples.validation or ())), constant_values=VALIDATION_FOLD)


def write_inputs(
    run: RunDirectory, samples: LabelledSamples, folds: np.ndarray, recipe: Recipe
) -> None:
    """Write the run's manifest and its copy of the samples, candidate sets and folds.

    Args:
        run: The output directory.
        samples: The training and validation samples.
        folds: The fold index of each sample.
        recipe: The settings to store in the manifest.

    Raises:
        InputError: If the directory has a run with other inputs or settings.
    """
    mask, cells = samples.mask, samples.cells
    if samples.validation:
        mask = np.concatenate([mask, samples.validation.mask()])
        cells = cells + format_candidates_column(samples.validation)
    votes = _format_votes(samples.labels)
    contents = {
        'samples': samples.file_content(),
        'candidates': np.packbits(mask).tobytes(),
        'folds': folds.tobytes(),
        'votes': votes,
    }
    _create_or_check_manifest(run, samples, recipe, contents)
    _check_image_contents(run, samples, recipe.folds)

    files = {
        samples.get_samples_path(run): contents['samples'],
        run.image_digests: b''.join(samples.file_digests),
    }
    for path, content in (files | ({run.input_votes: votes} if votes else {})).items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    np.save(run.fold_assignment, folds)
    if votes:
        rows = [str(index) for index in range(len(mask))]
        table = replace(
            samples.labels, images=rows, by_index=True, sets=bits.pack(mask), groups=None
        )
        write_votes(run.input_candidates, table)
    else:
        write_csv(run.input_candidates, ['index', 'candidates'], enumerate(cells))


def _create_or_check_manifest(
    run: RunDirectory, samples: LabelledSamples, recipe: Recipe, contents: dict[str, bytes]
) -> None:
    settings, corrected = asdict(recipe), sorted(set(samples.labels.corrected))
    # A user's method config can change under the same name.
    is_custom = recipe.method.endswith('.py')
    method_config = load_method_config(recipe.method).to_dict() if is_custom else None
    fingerprint = {
        **{
            f'{name}_digest': hashlib.sha256(content).hexdigest()
            for name, content in contents.items()
        },
        'corrections_digest': hashlib.sha256(np.array(corrected, '<i8').tobytes()).hexdigest(),
        **convert_to_json_values({**settings, 'method_config': method_config}),
    }
    manifest = run.read_manifest()
    if manifest is None:
        run.create_manifest(Manifest('fit', DEFAULT_METHOD, fingerprint))
        return
    if manifest.fingerprint is None:
        raise InputError(f'Cannot resume without {run.manifest}. Restore it, or use a new `out`.')
    if manifest.format_version == DIRECTORY_VERSION:
        stored = manifest.fingerprint
        changed = [
            key.removesuffix('_digest')
            for key, value in fingerprint.items()
            if stored.get(key) != value
        ]
    else:
        is_unchanged = matches_legacy_fingerprint(
            manifest,
            run.path,
            recipe=settings,
            has_vectors=samples.labels.features is not None,
            contents=contents,
            corrected=corrected,
            method_config=method_config,
        )
        changed = [] if is_unchanged else ['the labels, the options or the device type']
    if changed:
        raise InputError(
            f'Cannot resume {run.path}. Settings or inputs have changed: {", ".join(changed)}. '
            'Repeat the first command on the same device type with `resume=True`, or choose '
            'another directory.'
        )


def _check_image_contents(run: RunDirectory, samples: LabelledSamples, fold_count: int) -> None:
    """Ensure that no stored fold was computed from other image contents."""
    if not run.image_digests.exists():
        # An earlier release stored no digests, so its folds cannot be verified. Once the final
        # training has begun, its checkpoint verifies the images' sizes.
        if samples.file_digests and not run.has_checkpoints():
            for path in [run.epoch_choice, *map(run.get_fold_logits, range(fold_count))]:
                path.unlink(missing_ok=True)
        return
    stored = io.BytesIO(run.image_digests.read_bytes())
    names = [*samples.labels.images, *(samples.validation.images if samples.validation else ())]
    pairs = zip(names, samples.file_digests, strict=False)  # Feature vectors have no digests.
    if changed := [name for name, digest in pairs if stored.read(len(digest)) != digest]:
        raise InputError(
            f'Cannot resume {run.path}: the contents of {len(changed):,} image(s) have changed: '
            f'{format_truncated_list(changed)}. Restore them, or choose another output directory.'
        )


def _format_votes(labels: Labels) -> bytes:
    if not labels.votes:
        return b''
    with tempfile.TemporaryDirectory() as folder:
        write_votes(Path(folder, 'votes.csv'), labels)
        return Path(folder, 'votes.csv').read_bytes()
