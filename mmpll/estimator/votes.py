"""A sparse table of votes, which cross-validation can index by row."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mmpll.errors import InputError


@dataclass(frozen=True, eq=False)
class SparseVotes:
    """The votes of many annotators on N rows. Build it with ``from_long_table``.

    Attributes:
        entries: (N, annotators) matrix of 1-based indices into ``labels``, with 0 for no vote.
        annotators: The annotator of each column.
        labels: The label, or the collection of candidate labels, of each vote.

    Example:
        >>> votes = SparseVotes.from_long_table([0, 0, 2], ['al', 'bo', 'al'], ['a', 'b', 'a'], 4)
        >>> votes.shape, votes[[2, 3]].shape
        ((4, 2), (2, 2))
    """

    entries: sparse.csr_array
    annotators: list[Hashable]
    labels: Sequence[Any]

    @classmethod
    def from_long_table(
        cls, rows: ArrayLike, annotators: Iterable[Hashable], labels: Iterable[Any], row_count: int
    ) -> 'SparseVotes':
        """Build the votes from the three columns of a table that has one line per vote.

        Args:
            rows: For each vote, the index of its row in ``X``.
            annotators: For each vote, its annotator's name.
            labels: For each vote, one label or a collection of candidate labels.
            row_count: The number of rows of ``X``, including those without votes.

        Returns:
            The votes, with the annotators in order of first occurrence.

        Raises:
            InputError: If the columns differ in length, a row index is out of range, or an
                annotator has two votes on one row.
        """
        rows, labels = np.asarray(rows), list(labels)
        column_by_name: dict[Hashable, int] = {}
        columns = [column_by_name.setdefault(name, len(column_by_name)) for name in annotators]
        if not rows.shape == (len(columns),) == (len(labels),):
            raise InputError(
                '`rows`, `annotators` and `labels` must have one entry per vote, but have '
                f'{rows.size:,}, {len(columns):,} and {len(labels):,}.'
            )
        if rows.dtype.kind not in 'iu' or not ((rows >= 0) & (rows < row_count)).all():
            raise InputError(
                f'`rows` must contain integer row indices of `X`, from 0 to {row_count - 1}.'
            )
        names, entry_ids = list(column_by_name), np.arange(1, len(rows) + 1)
        entries = sparse.csr_array((entry_ids, (rows, columns)), shape=(row_count, len(names)))
        if entries.nnz < len(rows):
            index = np.flatnonzero(entries[rows, columns] != entry_ids)[0]
            raise InputError(
                f'Annotator {names[columns[index]]!r} has several votes on row {rows[index]}. '
                'Keep one, or merge them into one collection of candidate labels.'
            )
        return cls(entries, names, labels)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of annotators."""
        return self.entries.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> 'SparseVotes':
        # scikit-learn indexes with (rows, ...).
        indices = np.atleast_1d(np.arange(len(self))[rows])
        return SparseVotes(self.entries[indices], self.annotators, self.labels)
