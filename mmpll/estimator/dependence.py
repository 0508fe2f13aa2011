"""Measure how much the annotations' false labels depend on the input."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from mmpll.estimator.annotations import Annotations
from mmpll.estimator.numerics import sample_indices, softmax

# This many false labels halve the estimate of the dependence, which is otherwise noisy.
_DEPENDENCE_PRIOR_COUNT = 20
# With two classes there is only one false label, so the dependence cannot be measured.
_BINARY_DEPENDENCE = 0.15


def measure_instance_dependence(
    annotations: Annotations,
    posterior: np.ndarray,
    compute_logits: Callable[[np.ndarray], np.ndarray],
) -> float:
    """Return the τ ≥ 0 for which softmax(τ · logits) best predicts the false labels.

    A false label is a listed class other than the row's most probable one. τ is 0 if they are
    independent of the input.
    """
    labels = posterior.argmax(axis=1)
    entries, classes = annotations.sets.nonzero()
    is_false = classes != labels[annotations.rows[entries]]
    if not is_false.any():
        return 0.0
    entries = sample_indices(np.unique(entries[is_false]), annotations.shape[1])
    rows, false_labels = annotations.rows[entries], annotations.sets[entries].toarray()
    own, logits = (np.arange(len(rows)), labels[rows]), compute_logits(rows)
    false_labels[own] = False
    # Classes that are never listed have very low logits, which would look like a dependence.
    is_listed = annotations.sets.sum(axis=0) > 0
    is_possible = np.tile(is_listed, (len(rows), 1))
    is_possible[own] = False

    def compute_loss(exponent: float) -> float:
        probabilities = softmax(np.where(is_possible, float(exponent) * logits, -np.inf))
        return -np.log(probabilities[false_labels]).sum(dtype=np.float64)

    best = minimize_scalar(compute_loss, bounds=(0, 1), method='bounded', options={'xatol': 0.01})
    dependence, false_count = best.x if is_listed.sum() > 2 else _BINARY_DEPENDENCE, is_false.sum()
    return float(dependence * false_count / (false_count + _DEPENDENCE_PRIOR_COUNT))
