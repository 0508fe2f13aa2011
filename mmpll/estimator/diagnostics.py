"""Detect held-out predictions that are little better than guessing."""

import numpy as np

from mmpll.estimator.annotations import Annotations, select_top_votes

# The fraction of the distance from the covering rate of guessing to 1 that a model must reach.
_MIN_RELATIVE_GAIN = 0.25


def describe_weak_predictions(logits: np.ndarray, annotations: Annotations) -> str | None:
    """Return a warning if few predictions of (N, C) held-out ``logits`` have the most votes."""
    class_count, top_votes = annotations.shape[1], select_top_votes(annotations.count_votes())
    sizes, (rows, classes) = np.diff(top_votes.indptr), top_votes.nonzero()
    hit_rows = rows[classes == logits.argmax(axis=1)[rows]]
    is_scored = (sizes > 0) & (sizes < class_count)
    if not is_scored.any():
        return None
    hit_rate = is_scored[hit_rows].sum() / is_scored.sum()
    random_rate = sizes[is_scored].mean() / class_count
    if hit_rate - random_rate >= _MIN_RELATIVE_GAIN * (1 - random_rate):
        return None
    return (
        f'The model learnt little: {hit_rate:.0%} of its held-out predictions are candidates, '
        f'where guessing gives {random_rate:.0%}. The confidences may then only repeat the labels.'
    )
