"""The names of the files in a run directory. ``docs/runs.md`` and ``docs/fit.md`` list them."""

import os
from pathlib import Path

from mmpll.runs.locking import LOCK_NAME
from mmpll.runs.manifest import Manifest
from mmpll.runs.migrations import infer_legacy_manifest


class ExportDirectory:
    """The paths of an exported model.

    Args:
        path: The directory, which need not exist.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / 'config.py'
        self.checkpoint = path / 'model.pth'
        self.onnx_model = path / 'model.onnx'


class RunDirectory:
    """The paths, the manifest and the state of a run of ``train`` or ``fit``.

    Args:
        path: The directory, which need not exist.

    Example:
        >>> RunDirectory('work_dirs/demo').metrics.as_posix()
        'work_dirs/demo/metrics.json'
    """

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path)
        self.manifest = path / 'mmpll-run.json'
        self.lock_file = path / LOCK_NAME
        self.config = path / 'config.py'
        self.candidates = path / 'candidates.csv'
        self.checkpoint_pointer = path / 'last_checkpoint'
        self.metrics = path / 'metrics.json'
        self.dynamics = path / 'dynamics.json'
        self.feature_sample = path / 'features.npz'
        self.plots = path / 'plots'
        self.export = ExportDirectory(path / 'export')

        # compare adds these two to each of its runs.
        self.result = path / 'result.json'
        self.error_log = path / 'error.txt'

        # The remaining files belong to runs of fit.
        self.labels = path / 'labels.csv'
        self.review = path / 'review.csv'
        self.summary = path / 'summary.json'
        self.report = path / 'report.html'
        self.thumbnails = path / 'thumbnails'
        self.inputs = inputs = path / 'inputs'
        self.input_images = inputs / 'images.json'
        self.input_vectors = inputs / 'vectors.npy'
        self.input_candidates = inputs / 'candidates.csv'
        self.input_votes = inputs / 'votes.csv'
        self.image_digests = inputs / 'image_digests.bin'
        self.fold_assignment = inputs / 'folds.npy'
        self.folds = path / 'folds'
        self.epoch_choice = self.folds / 'choice.json'
        self.held_out_logits = self.folds / 'held_out.npy'

    def get_checkpoint(self, epoch: int) -> Path:
        """Return the path of the checkpoint after ``epoch`` epochs."""
        return self.path / f'epoch_{epoch}.pth'

    def get_fold_logits(self, fold: int) -> Path:
        """Return the path of a fold's held-out logits."""
        return self.folds / f'{fold}.npy'

    def get_fold_directory(self, fold: int, epoch_count: int) -> Path:
        """Return the directory for the logs of a fold's training."""
        return self.folds / f'{fold}-for-{epoch_count}-epochs'

    def get_thumbnail(self, review_index: int) -> Path:
        """Return the path of the thumbnail of a row of the review table."""
        return self.thumbnails / f'{review_index}.jpg'

    def read_manifest(self) -> Manifest | None:
        """Return the manifest, migrated if an earlier release wrote the run, or None if no run."""
        if os.path.lexists(self.manifest):
            return Manifest.read(self.manifest)
        return infer_legacy_manifest(self.path)

    def create_manifest(self, manifest: Manifest) -> None:
        """Store ``manifest``, unless the directory is already a run of any format version."""
        if self.read_manifest() is None:
            manifest.write(self.manifest)

    def read_run_type(self) -> str | None:
        """Return 'train' or 'fit', or None if the directory is not a run."""
        manifest = self.read_manifest()
        return manifest.run_type if manifest else None

    def read_checkpoint_pointer(self) -> Path | None:
        """Return the absolute path that the last checkpoint had when it was saved, if any."""
        if not self.checkpoint_pointer.is_file():
            return None
        return Path(self.checkpoint_pointer.read_text('utf-8', errors='replace').strip())

    def list_checkpoints(self) -> list[Path]:
        """Return the checkpoint files directly inside the directory."""
        return list(self.path.glob('*.pth'))

    def has_checkpoints(self) -> bool:
        """Return whether the run has saved a checkpoint, here or in another directory."""
        return bool(self.list_checkpoints()) or self.checkpoint_pointer.exists()

    def list_results(self) -> list[Path]:
        """Return the checkpoints and metrics that a new run could overwrite."""
        paths = (path for path in (self.metrics, self.checkpoint_pointer) if path.exists())
        return [*paths, *self.list_checkpoints()]

    def owns_checkpoint(self, checkpoint: str | Path) -> bool:
        """Return whether ``checkpoint`` is in the directory, or in the run's ``out_dir``."""
        parent, last = Path(checkpoint).resolve().parent, self.read_checkpoint_pointer()
        if parent.is_relative_to(self.path.resolve()):
            return True
        return last is not None and not self.list_checkpoints() and parent == last.resolve().parent
