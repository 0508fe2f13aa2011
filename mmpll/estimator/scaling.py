"""Fit the factor that converts held-out scores to logits, from the annotations alone."""

import numpy as np
from scipy.optimize import minimize_scalar

from mmpll.estimator.likelihood import AnnotationModel
from mmpll.estimator.numerics import sample_indices, softmax

_LOG_SCALE_BOUNDS = -3, 3
_EXTRA_NOISE_FRACTIONS = np.linspace(0, 0.9, 10)
_BIAS_ITERATIONS, _BIAS_PRIOR_COUNT = 20, 2


def fit_scale(model: AnnotationModel, scores: np.ndarray, bias: np.ndarray | float = 0) -> float:
    """Return the β for which softmax(β · scores + bias) makes the annotations most likely.

    Args:
        model: The annotation model.
        scores: (N, C) held-out scores.
        bias: (C,) constant term of the logits.
    """
    scores, evidence = _sample_rows(model, scores)
    # This penalty acts as one misclassified row. Without it, β is unbounded on separable data.
    margin = float((scores.max(axis=1) - scores.mean(axis=1)).mean())

    def compute_loss(log_scale: float) -> float:
        scale = float(np.exp(log_scale))
        likelihoods = np.vecdot(softmax(scale * scores + bias), evidence)
        return _compute_loss_with_extra_noise(likelihoods, scores.shape[1]) + scale * margin

    options = {'xatol': 0.04}
    best = minimize_scalar(
        compute_loss, bounds=_LOG_SCALE_BOUNDS, method='bounded', options=options
    )
    return float(np.exp(best.x))


def _compute_loss_with_extra_noise(likelihoods: np.ndarray, class_count: int) -> float:
    """Return the negative log-likelihood, minimized over a fraction of random annotations.

    A lower β can imitate more noise, so alternating between the two would barely move either.
    """
    fractions = _EXTRA_NOISE_FRACTIONS[:, None]
    return float(-np.log((1 - fractions) * likelihoods + fractions / class_count).sum(axis=1).max())


def fit_bias_correction(
    model: AnnotationModel, scores: np.ndarray, scale: float, bias: np.ndarray
) -> np.ndarray:
    """Return the (C,) addition to ``bias`` that makes the annotations most likely."""
    scores, evidence = _sample_rows(model, scores)
    weights, prior = np.ones(len(bias), np.float32), softmax(scale * scores + bias)
    joint = prior * evidence
    for _ in range(_BIAS_ITERATIONS):
        # The total probability of each class, with and without the annotations.
        observed, predicted = (
            weights * (1 / (values @ weights) @ values) for values in (joint, prior)
        )
        weights *= (observed + _BIAS_PRIOR_COUNT) / (predicted + _BIAS_PRIOR_COUNT * weights)
    return np.log(weights)


def _sample_rows(model: AnnotationModel, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and the normalized evidence of a bounded number of annotated rows."""
    annotations = model.annotations
    annotated_rows = np.union1d(annotations.rows, np.flatnonzero(annotations.is_verified))
    rows = sample_indices(annotated_rows, scores.shape[1])
    evidence = np.concatenate(
        [softmax(model.compute_log_evidence(chunk)) for chunk in annotations.iterate_chunks(rows)]
    )
    return scores[rows].astype(np.float32, copy=False), evidence
