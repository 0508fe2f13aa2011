"""Find the classes that the annotations do not distinguish, and the rows that would."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mmpll.estimator.annotations import Annotations, assign_row_ids

# The probability that two classes are confused if no annotation lists one without the other.
_UNANCHORED_ERROR_RATE = 0.25
_ROWS_TO_VERIFY_PER_CLASS = 3
_MIN_AFFECTED_ROWS = 3
_CHUNK_BYTES = 2**22


class Identifiability(NamedTuple):
    """The result of ``assess_identifiability``.

    Attributes:
        max_confidence: (N,) upper bound on the probability of each row's most probable class.
        class_groups: The class ids of each group that the annotations do not distinguish.
        rows_to_verify: The indices of a few rows whose true labels would distinguish them.
    """

    max_confidence: np.ndarray
    class_groups: list[np.ndarray]
    rows_to_verify: np.ndarray


def find_inseparable_classes(sets: sparse.csr_array) -> list[np.ndarray]:
    """Return each group of classes that occur in exactly the same ``sets``, and in at least one."""
    columns = sparse.csr_array(sets.T)
    class_ids = np.flatnonzero(np.diff(columns.indptr))
    column_ids = assign_row_ids(columns[class_ids])
    shared_ids = np.flatnonzero(np.bincount(column_ids) > 1)
    return [class_ids[column_ids == column_id] for column_id in shared_ids]


def assess_identifiability(posterior: np.ndarray, annotations: Annotations) -> Identifiability:
    """Compare each row's most probable class with its most probable equally supported rival.

    An anchor of a class against a rival is an annotation that lists the class without the rival.
    If either of the two has few anchors, only the features locate the boundary between them.
    """
    (row_count, class_count), votes = annotations.shape, annotations.count_votes()
    labels, rivals = posterior.argmax(axis=1), np.full(row_count, -1)
    for rows in annotations.iterate_chunks():
        counts, own = votes[rows].toarray(), (np.arange(len(rows)), labels[rows])
        is_rival = counts >= counts[own][:, None].clip(min=1)
        is_rival[own] = False
        best = np.where(is_rival, posterior[rows], -1).argmax(axis=1)
        rivals[rows] = np.where(is_rival.any(axis=1) & (counts[own] > 0), best, -1)
    rows = np.flatnonzero(rivals >= 0)
    pairs = np.sort(np.stack([labels[rows], rivals[rows]], axis=1), axis=1)
    pairs, pair_ids, sizes = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    anchor_counts = _count_anchors(annotations.list_informative_sets(), pairs)
    max_confidence = np.ones(row_count)
    max_confidence[rows] = 1 - _UNANCHORED_ERROR_RATE / (1 + anchor_counts[pair_ids]) ** 1.5

    is_unidentified = (anchor_counts == 0) & (sizes >= _MIN_AFFECTED_ROWS)
    edges = np.ones(is_unidentified.sum()), tuple(pairs[is_unidentified].T)
    components = connected_components(
        sparse.coo_array(edges, shape=(class_count, class_count)), directed=False
    )[1]
    group_ids = np.flatnonzero(np.bincount(components) > 1)
    groups = [np.flatnonzero(components == group_id) for group_id in group_ids]
    # Shuffled, so that tied posteriors give a random sample.
    rows = np.random.default_rng(0).permutation(rows[is_unidentified[pair_ids]])
    selected: list[int] = []
    for group_id, group in zip(group_ids, groups, strict=True):
        remaining = rows[components[labels[rows]] == group_id]
        for class_id in group:
            order = (-posterior[remaining, class_id].round(1)).argsort(kind='stable')
            selected += remaining[order[:_ROWS_TO_VERIFY_PER_CLASS]].tolist()
            remaining = np.delete(remaining, order[:_ROWS_TO_VERIFY_PER_CLASS])
    return Identifiability(max_confidence, groups, np.array(selected, dtype=np.int64))


def _count_anchors(sets: sparse.csr_array, pairs: np.ndarray) -> np.ndarray:
    """Return, for each of the (P, 2) ``pairs`` of classes, the smaller of its two anchor counts."""
    set_ids, class_ids = sets.nonzero()
    bitsets = np.zeros((sets.shape[1], sets.shape[0] // 64 + 1), np.uint64)
    bits = np.uint64(1) << (set_ids % 64).astype(np.uint64)
    np.bitwise_or.at(bitsets, (class_ids, set_ids // 64), bits)
    shared_counts = [
        np.bitwise_count(bitsets[chunk[:, 0]] & bitsets[chunk[:, 1]]).sum(axis=1, dtype=np.int64)
        for chunk in np.array_split(pairs, 1 + len(pairs) * bitsets[0].nbytes // _CHUNK_BYTES)
    ]
    set_counts = np.bincount(class_ids, minlength=sets.shape[1])
    return set_counts[pairs].min(axis=1) - np.concatenate(shared_counts)
