"""The one representation of candidate sets, votes, single labels and verified labels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

# The size of the largest temporary (rows, classes) array, which should fit in the CPU's cache.
_CHUNK_ELEMENTS = 2**19


@dataclass(frozen=True, eq=False)
class Annotations:
    """A annotations of N rows over C classes. An annotation is one annotator's set of classes.

    Build it with ``create``.

    Attributes:
        rows: (A,) row index of each annotation, in ascending order.
        annotators: (A,) annotator index of each annotation. The index ``annotator_count`` denotes
            the anonymous source of the labels that are not votes.
        sets: (A, C) boolean matrix. Every set is non-empty and excludes at least one class.
        verified: (N, C) boolean matrix. A non-empty row certainly contains the true class.
        annotator_count: The number of named annotators.
    """

    rows: np.ndarray
    annotators: np.ndarray
    sets: sparse.csr_array
    verified: sparse.csr_array
    annotator_count: int

    @classmethod
    def create(
        cls,
        rows: np.ndarray,
        annotators: np.ndarray,
        sets: sparse.csr_array,
        verified: sparse.csr_array,
        annotator_count: int,
    ) -> 'Annotations':
        """Sort the annotations by row, and drop the empty sets and the sets of all classes."""
        sizes = np.diff(sets.indptr)
        kept = np.flatnonzero((sizes > 0) & (sizes < sets.shape[1]))
        kept = kept[rows[kept].argsort(kind='stable')]
        return cls(rows[kept], annotators[kept], sets[kept], verified, annotator_count)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of classes."""
        return self.verified.shape

    @property
    def set_sizes(self) -> np.ndarray:
        """The (A,) number of classes in each annotation."""
        return np.diff(self.sets.indptr)

    @property
    def is_verified(self) -> np.ndarray:
        """The (N,) mask of the verified rows."""
        return np.diff(self.verified.indptr) > 0

    def count_votes(self) -> sparse.csr_array:
        """Return the (N, C) number of annotations that list each class.

        A verified row instead has a count of 1 for each class of its verified set.
        """
        weights = ~self.is_verified[self.rows]
        counts = build_membership(self.rows, self.shape[0], weights) @ self.sets + self.verified
        counts.eliminate_zeros()
        return counts

    def list_informative_sets(self) -> sparse.csr_array:
        """Return the annotations' sets, followed by the verified sets."""
        return sparse.vstack([self.sets, self.verified[self.is_verified]], format='csr')

    def find_entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the annotations of ``rows``, and their indices into ``rows``."""
        starts = self.rows.searchsorted(rows)
        counts = self.rows.searchsorted(rows, side='right') - starts
        owners = np.arange(len(rows)).repeat(counts)
        return np.arange(len(owners)) + (starts - counts.cumsum() + counts)[owners], owners

    def iterate_chunks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Split ``rows``, which defaults to all rows, so that temporary arrays stay small."""
        row_count, class_count = self.shape
        rows = np.arange(row_count) if rows is None else rows
        size = max(1, _CHUNK_ELEMENTS * row_count // (class_count * max(row_count, len(self.rows))))
        return (rows[start : start + size] for start in range(0, len(rows), size))


def build_membership(
    group_ids: np.ndarray, group_count: int, weights: np.ndarray | float = 1
) -> sparse.csr_array:
    """Return the (group_count, len(group_ids)) matrix whose product sums rows by group."""
    values = np.broadcast_to(weights, len(group_ids)).astype(np.float32)
    indices = group_ids, np.arange(len(group_ids))
    return sparse.csr_array((values, indices), shape=(group_count, len(group_ids)))


def select_top_votes(votes: sparse.csr_array) -> sparse.csr_array:
    """Return the mask of the classes that have the most of each row's (N, C) ``votes``."""
    listed = votes.tocoo()
    is_top = listed.data == votes.max(axis=1).toarray()[listed.row]
    return sparse.csr_array(
        (is_top[is_top], (listed.row[is_top], listed.col[is_top])), shape=votes.shape
    )


def assign_row_ids(matrix: sparse.csr_array) -> np.ndarray:
    """Return consecutive ids from 0, equal for the rows that have the same nonzero columns."""
    matrix, ids = matrix.sorted_indices(), dict[bytes, int]()
    rows = np.split(matrix.indices, matrix.indptr[1:-1])[: matrix.shape[0]]
    return np.array([ids.setdefault(row.tobytes(), len(ids)) for row in rows], dtype=np.int64)
