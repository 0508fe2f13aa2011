"""The data types that every label format is parsed into."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmpll.labels import bits


@dataclass(frozen=True, eq=False)
class Votes:
    """The candidate sets of individual annotators, in compressed sparse row form.

    There is one entry for each of the A non-empty annotations, ordered by sample and then by
    annotator. Annotation ``a`` is the set ``classes[offsets[a]:offsets[a + 1]]``.

    Attributes:
        annotators: The annotator names.
        sample: (A,) sample id of each annotation.
        annotator: (A,) indices into ``annotators``.
        offsets: (A + 1,) offsets into ``classes``.
        classes: The class ids of all annotations, concatenated.
    """

    annotators: list[str]
    sample: np.ndarray
    annotator: np.ndarray
    offsets: np.ndarray
    classes: np.ndarray

    def count_by_class(self, mask: np.ndarray, first: int = 0) -> np.ndarray:
        """Count the votes for each class in a contiguous range of samples.

        Args:
            mask: (n, C) boolean candidate mask of the samples in the range.
            first: The id of the first sample in the range. Defaults to 0.

        Returns:
            (n, C) int32 counts. A sample without votes has a count of 1 for each candidate.
        """
        start, end = self.sample.searchsorted([first, first + len(mask)])
        offsets, counts = self.offsets[start : end + 1], np.zeros(mask.shape, dtype=np.int32)
        rows = self.sample[start:end].repeat(np.diff(offsets)) - first
        np.add.at(counts, (rows, self.classes[offsets[0] : offsets[-1]]), 1)
        return np.maximum(counts, mask, out=counts)


@dataclass(frozen=True, eq=False)
class Labels:
    """The candidate sets of N samples over C classes, as returned by ``read_labels``.

    A sample id is an index into ``images``, and a class id is an index into ``classes``.
    ``len(labels)`` is N.

    Attributes:
        path: The label file or directory that was read.
        root: The image directory.
        images: Paths relative to ``root``, with forward slashes. If ``by_index`` is true, the
            sample indices as strings.
        classes: The class names.
        sets: (N, ceil(C / 64)) uint64 candidate sets, packed by ``mmpll.labels.bits``. No set
            is empty. ``mask`` unpacks them.
        groups: Each sample's group name, which is empty for a sample in no group. None if the
            file has no groups.
        votes: The per-annotator sets. None if the file has no annotators.
        features: (N, D) feature vectors, if the file contains vectors instead of image paths.
        by_index: Whether the file identifies samples by index, and so has no image files.
        format: The name of the detected file format, for display.
        unit: The unit of ``source_positions``, such as ``'line'`` or ``'row'``.
        source_positions: (N,) position of each sample's first occurrence in the file.
        corrected: The ids of the samples whose sets come from a corrections file.
        replaced_sets: (N, ceil(C / 64)) sets that the corrected samples had in the label file.
            Other rows contain all classes. None without corrections.
        replaced_votes: The votes that the corrected samples had in the label file, if any.
        notes: Messages for the user about what the reader merged or ignored.
    """

    path: Path
    root: Path
    images: list[str]
    classes: list[str]
    sets: np.ndarray
    groups: list[str] | None = None
    votes: Votes | None = None
    features: np.ndarray | None = None
    by_index: bool = False
    format: str = 'table'
    unit: str = 'line'
    source_positions: np.ndarray | None = None
    corrected: list[int] = field(default_factory=list)
    replaced_sets: np.ndarray | None = None
    replaced_votes: Votes | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.images)

    def mask(self) -> np.ndarray:
        """Return the candidate sets as an (N, C) boolean mask."""
        return bits.unpack(self.sets, len(self.classes))

    def get_set_sizes(self) -> np.ndarray:
        """Return the (N,) number of candidates of each sample."""
        return bits.sizes(self.sets)

    def format_position(self, sample: int) -> str:
        """Return the position of sample id ``sample`` in the file, such as ``'line 3'``."""
        return (
            f'sample {sample}'
            if self.source_positions is None
            else f'{self.unit} {self.source_positions[sample]}'
        )

    def describe(self, sample: int) -> str:
        """Return the image path and position of ``sample``, such as ``'a.jpg (line 3)'``."""
        return f'{self.images[sample]} ({self.format_position(sample)})'
