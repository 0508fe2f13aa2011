"""Cross-validation folds of a training set."""

import heapq
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import override

import numpy as np
from mmengine.dataset import DefaultSampler
from mmpretrain.registry import DATA_SAMPLERS

VALIDATION_FOLD = -1


def assign_cluster_ids(sample_count: int, groups: Sequence[Sequence[int]]) -> np.ndarray:
    """Return an id per sample, equal for the samples that the index lists ``groups`` connect."""
    from scipy.sparse import coo_array, csgraph  # Imported lazily: only fit needs it.

    pairs = [(group[0], index) for group in groups for index in group]
    edges = np.array(pairs, dtype=int).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(sample_count, sample_count))
    return csgraph.connected_components(graph, directed=False)[1]


def assign_folds(
    candidates: np.ndarray, groups: Sequence[Sequence[int]], fold_count: int, seed: int
) -> np.ndarray:
    """Assign samples to folds of similar size, stratified by candidate set.

    Args:
        candidates: (N, C) boolean candidate mask.
        groups: Lists of sample indices that must be in the same fold. Overlapping lists are
            merged into one cluster.
        fold_count: The number of folds. With fewer clusters than that, some folds are empty.
        seed: Seed for breaking ties between clusters.

    Returns:
        (N,) int8 fold indices.

    Example:
        >>> folds = assign_folds(np.ones((4, 2), dtype=bool), [[0, 1]], 2, seed=0)
        >>> folds.tolist()
        [0, 0, 1, 1]
    """
    cluster_ids = assign_cluster_ids(len(candidates), groups)
    _, first_indices, cluster_sizes = np.unique(cluster_ids, return_index=True, return_counts=True)
    cluster_count = len(cluster_sizes)
    packed = np.packbits(candidates[first_indices], axis=1)
    _, set_ids, set_counts = np.unique(packed, axis=0, return_inverse=True, return_counts=True)
    tie_breakers = np.random.default_rng(seed).random(cluster_count)
    cluster_folds = np.empty(cluster_count, dtype=np.int8)
    fold_sizes = [(0, fold) for fold in range(fold_count)]
    # Assign large clusters first, then frequent sets, to balance the folds before the rare sets.
    for cluster in np.lexsort((tie_breakers, set_ids, -set_counts[set_ids], -cluster_sizes)):
        fold_size, cluster_folds[cluster] = smallest = fold_sizes[0]
        heapq.heapreplace(fold_sizes, (fold_size + int(cluster_sizes[cluster]), smallest[1]))
    return cluster_folds[cluster_ids]


@DATA_SAMPLERS.register_module()
class FoldSampler(DefaultSampler):
    """Shuffle the samples that are in neither the ``held_out`` fold nor the validation set.

    Args:
        dataset: Unused. Accepted because mmengine passes it to every sampler.
        folds: Path of a ``.npy`` file with the fold index of each sample, or -1 for validation.
        held_out: The index of the fold to exclude. Defaults to ``None``, which excludes no fold.
        seed: Seed of the shuffle. Defaults to 0.
    """

    def __init__(
        self, dataset: Sized, folds: str | Path, held_out: int | None = None, seed: int = 0
    ) -> None:
        fold_ids = np.load(folds)
        is_training = (fold_ids != VALIDATION_FOLD) & (fold_ids != held_out)
        self._sample_ids = np.flatnonzero(is_training).tolist()
        super().__init__(self._sample_ids, seed=seed)

    @override
    def __iter__(self) -> Iterator[int]:
        return (self._sample_ids[index] for index in super().__iter__())
