"""Correct the overconfidence that the annotations' likelihood cannot detect.

If false labels resemble the image, a classifier that confuses two classes predicts the annotations
as well as one that separates them. The correction therefore grows with the measured dependence of
the false labels on the image. Verified labels then refine it.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from mmpll.estimator.dependence import measure_instance_dependence
from mmpll.estimator.likelihood import AnnotationModel, LogitFunction
from mmpll.estimator.numerics import softmax

# The standard deviations of the Gaussian priors on the log slope and the intercept.
_PRIOR_STDS = np.array([0.4, 0.4])
# With fewer, one mistaken correction would lower every confidence.
_MIN_VERIFIED_ROWS = 20
_OVERWRITTEN_WEIGHT = 0.15
_MAX_PROBABILITY = 1 - 1e-7


class Calibration(NamedTuple):
    """An affine map of the log-odds of each row's most probable class."""

    slope: float
    intercept: float

    def apply(self, confidence: np.ndarray) -> np.ndarray:
        """Return the calibrated ``confidence``. A value stays on its side of 0.5."""
        log_odds = self.slope * _to_log_odds(confidence) + self.intercept
        return np.where(confidence > 0.5, expit(log_odds.clip(min=1e-3)), confidence)


def fit_calibration(model: AnnotationModel, compute_logits: LogitFunction) -> Calibration:
    """Return the calibration of ``model.posterior``, given the rows' held-out logits."""
    default = _estimate_calibration(model, compute_logits)
    confidence, is_correct, weights = _score_verified_rows(model, compute_logits)
    if len(confidence) < _MIN_VERIFIED_ROWS:
        return default
    # Reviewers often return only the errors, which say nothing about the error rate.
    if is_correct.sum() <= 0.5 * default.apply(confidence).sum():
        return default
    log_odds, signs = _to_log_odds(confidence), np.where(is_correct, 1, -1)
    prior_mean = np.array([np.log(default.slope), default.intercept])

    def compute_loss(parameters: np.ndarray) -> float:
        calibrated = np.exp(parameters[0]) * log_odds + parameters[1]
        penalty = np.square((parameters - prior_mean) / _PRIOR_STDS).sum() / 2
        return penalty - weights @ log_expit(signs * calibrated)

    # The likelihood is conditional on the confidence, so rows may be selected by their confidence.
    log_slope, intercept = minimize(compute_loss, prior_mean).x
    return Calibration(float(np.exp(log_slope)), float(intercept))


def _estimate_calibration(model: AnnotationModel, compute_logits: LogitFunction) -> Calibration:
    """Return the calibration without verified labels, which is the identity if τ is 0."""
    dependence = measure_instance_dependence(model.annotations, model.posterior, compute_logits)
    uncertainty = model.measure_uncertainty(compute_logits)
    # The coefficients were selected on the validation splits of the benchmark's cases.
    return Calibration(
        slope=1 / (1 + dependence * (3 + 6 * uncertainty)),
        intercept=-dependence * uncertainty * (3 + 8 * model.overall_noise_rate),
    )


def _score_verified_rows(
    model: AnnotationModel, compute_logits: LogitFunction
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the confidence and correctness of verified rows without verification, and weights."""
    annotations = model.annotations
    rows = np.flatnonzero(np.diff(annotations.verified.indptr) == 1)
    confidence, labels = np.empty(len(rows)), np.empty(len(rows), np.int64)
    for chunk in annotations.iterate_chunks(np.arange(len(rows))):
        evidence = model.compute_log_evidence(rows[chunk], use_verified=False)
        posterior = softmax(compute_logits(rows[chunk]) + evidence)
        confidence[chunk], labels[chunk] = posterior.max(axis=1), posterior.argmax(axis=1)
    # A row whose annotation was overwritten tests only the classifier, and not the annotations.
    weights = np.where(
        np.isin(rows, annotations.rows), 1, _OVERWRITTEN_WEIGHT * (1 - model.noisiness)
    )
    is_used = (confidence > 0.5) & (weights > 0)
    is_correct = labels == annotations.verified[rows].indices
    return confidence[is_used], is_correct[is_used], weights[is_used]


def _to_log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.astype(np.float64).clip(1 - _MAX_PROBABILITY, _MAX_PROBABILITY))
