"""Find the near-duplicates that would otherwise confirm each other's annotation."""

import numpy as np
from scipy import sparse

from mmpll.estimator.annotations import assign_row_ids, select_top_votes

_MIN_COSINE = 0.85
_MAX_DUPLICATES = 50
# A duplicate's cosine distance, relative to that of the first neighbor beyond _MAX_DUPLICATES.
_MAX_RELATIVE_DISTANCE = 0.35
_CELL_ROWS, _MAX_CELL_ROWS = 1000, 3000
_PARTITION_COUNT = 2


def find_near_duplicates(
    points: np.ndarray, votes: sparse.csr_array, rng: np.random.Generator
) -> sparse.csr_array:
    """Return the (N, N) mask of each row's near-duplicates, without the row itself.

    Similar rows count only if most of them list the same classes as the row, and they are a small
    part of those classes. Otherwise they are independent annotations, or a compact class.

    Args:
        points: (N, D) unit vectors.
        votes: (N, C) vote counts.
        rng: The generator of the partitions within which neighbors are searched.
    """
    row_count = len(points)
    neighbors = sparse.csr_array((row_count, row_count), dtype=bool)
    is_exhaustive = row_count <= _MAX_CELL_ROWS
    for _ in range(1 if is_exhaustive else _PARTITION_COUNT):
        cells = [np.arange(row_count)] if is_exhaustive else _partition_rows(points, rng)
        pairs = np.concatenate([cell[_find_close_pairs(points[cell])] for cell in cells], axis=1)
        neighbors += sparse.csr_array((np.ones(pairs.shape[1], bool), pairs), shape=neighbors.shape)

    top_votes = select_top_votes(votes)
    set_ids, (rows, others) = assign_row_ids(top_votes), neighbors.nonzero()
    counts = np.bincount(rows, minlength=row_count)
    agreeing_counts = np.bincount(rows, set_ids[rows] == set_ids[others], minlength=row_count)
    smallest_class_sizes = np.full(row_count, row_count)
    top_rows, top_classes = top_votes.nonzero()
    np.minimum.at(smallest_class_sizes, top_rows, top_votes.sum(axis=0)[top_classes])
    is_duplicated = (2 * agreeing_counts >= counts) & (2 * (counts + 1) < smallest_class_sizes)
    return sparse.diags_array(is_duplicated, dtype=bool, format='csr') @ neighbors


def _partition_rows(points: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Group the rows by their nearest random center, so that the search takes linear time."""
    centers = points[rng.choice(len(points), len(points) // _CELL_ROWS, replace=False)]
    nearest = (points @ centers.T).argmax(axis=1)
    cells = np.split(nearest.argsort(kind='stable'), np.bincount(nearest).cumsum()[:-1])
    return [
        part for cell in cells for part in np.array_split(cell, 1 + len(cell) // _MAX_CELL_ROWS)
    ]


def _find_close_pairs(points: np.ndarray) -> np.ndarray:
    """Return the (2, pairs) indices of the rows that are much closer than other neighbors."""
    distances = 1 - points @ points.T
    np.fill_diagonal(distances, np.inf)
    rows = np.flatnonzero((distances <= 1 - _MIN_COSINE).any(axis=1))
    if not len(rows):
        return np.empty((2, 0), np.int64)
    distances, rank = distances[rows], min(_MAX_DUPLICATES, len(points) // 4)
    reference = np.partition(distances, rank, axis=1)[:, rank, None]
    # The offset covers the rounding error in the distance between identical rows.
    limits = np.minimum(1 - _MIN_COSINE, _MAX_RELATIVE_DISTANCE * reference - 1e-5)
    indices, others = np.nonzero(distances < limits)
    return np.stack([rows[indices], others])
