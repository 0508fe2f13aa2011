"""Exact held-out predictions of ridge regression, without refitting.

With the hat matrix H and the targets Q, the predictions for a set of rows G from a fit that omits
G are Q_G + (I − H_GG)⁻¹ (HQ − Q)_G.
"""

import numpy as np
from scipy import sparse

from mmpll.estimator.annotations import build_membership

# A larger group uses the low-rank form of the inverse, whose size is linear in the group's.
_MAX_DENSE_GROUP_SIZE = 64
# The inverse would be singular if a group contained all the rows.
_JITTER = 1e-5


class HeldOutRegression:
    """Predicts each row from all the rows outside its group and its near-duplicates.

    Args:
        basis: (N, M) matrix P with H = P Pᵀ.
        group_ids: (N,) group of each row, numbered from 0.
        duplicates: (N, N) mask of each row's near-duplicates. It is not used in large groups.
    """

    def __init__(
        self, basis: np.ndarray, group_ids: np.ndarray, duplicates: sparse.csr_array
    ) -> None:
        self._basis, self._group_ids, self._duplicates = basis, group_ids, duplicates
        self._large_groups: list[tuple[np.ndarray, np.ndarray]] = []
        sizes, order = np.bincount(group_ids), group_ids.argsort(kind='stable')
        offsets = np.append(0, sizes.cumsum())
        is_large, duplicate_counts = (
            sizes[group_ids] > _MAX_DENSE_GROUP_SIZE,
            np.diff(duplicates.indptr),
        )
        is_alone = (sizes[group_ids] == 1) & (duplicate_counts == 0)
        leverages = np.vecdot(basis, basis)
        diagonal = np.select([is_alone, is_large], [1 / (1 + _JITTER - leverages), 1], 0)
        entries = [(diagonal, np.arange(len(basis)), np.arange(len(basis)))]
        for group_id in np.unique(group_ids[~is_alone]):
            members = order[offsets[group_id] : offsets[group_id + 1]]
            if len(members) > _MAX_DENSE_GROUP_SIZE:
                self._large_groups.append((members, _compute_low_rank_factor(basis[members])))
                continue
            linked = [
                duplicates.indices[slice(*duplicates.indptr[row : row + 2])] for row in members
            ]
            omitted = np.unique(np.concatenate([members, *linked]))
            weights = _invert_complement(basis[omitted])[omitted.searchsorted(members)]
            entries.append(
                (weights.ravel(), members.repeat(len(omitted)), np.tile(omitted, len(members)))
            )
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        self._weights = sparse.csr_array(
            (values.astype(np.float32), (rows, columns)), shape=(len(basis), len(basis))
        )

    def predict(self, targets: np.ndarray) -> np.ndarray:
        """Return the held-out predictions of (N, K) float32 ``targets``."""
        residuals = self._basis @ (self._basis.T @ targets)
        residuals -= targets
        predictions = self._weights @ residuals
        for rows, factor in self._large_groups:
            predictions[rows] += factor @ (self._basis[rows].T @ residuals[rows])
        predictions += targets
        return predictions

    def sum_visible(self, weights: sparse.csr_array) -> sparse.csr_array:
        """For each entry of ``weights``, sum its column over the rows that predict its row."""
        rows, columns = weights.nonzero()
        membership = build_membership(self._group_ids, int(self._group_ids.max()) + 1)
        in_group = (membership @ weights)[self._group_ids[rows], columns]
        in_duplicates = (self._duplicates @ weights + weights)[rows, columns]
        sums = weights.sum(axis=0)[columns] - np.maximum(in_group, in_duplicates)
        return sparse.csr_array((sums, (rows, columns)), shape=weights.shape)


def _invert_complement(vectors: np.ndarray) -> np.ndarray:
    """Return (I − V Vᵀ)⁻¹."""
    vectors = vectors.astype(np.float64)
    return np.linalg.inv((1 + _JITTER) * np.eye(len(vectors)) - vectors @ vectors.T)


def _compute_low_rank_factor(vectors: np.ndarray) -> np.ndarray:
    """Return the Z with (I − V Vᵀ)⁻¹ = I + Z Vᵀ, by inverting the smaller of two matrices."""
    if len(vectors) < vectors.shape[1]:
        return (_invert_complement(vectors) @ vectors).astype(np.float32)
    return (vectors @ _invert_complement(vectors.T)).astype(np.float32)
