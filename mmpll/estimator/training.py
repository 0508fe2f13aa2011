"""EM between the annotation model and held-out kernel regression, then the final classifier."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mmpll.errors import InputError
from mmpll.estimator.annotations import Annotations
from mmpll.estimator.duplicates import find_near_duplicates
from mmpll.estimator.held_out import HeldOutRegression
from mmpll.estimator.identifiability import find_inseparable_classes
from mmpll.estimator.kernel import compute_basis, normalize_features
from mmpll.estimator.likelihood import AnnotationModel, fit_annotation_model
from mmpll.estimator.network import Network, fit_confidence_scale, train_network
from mmpll.estimator.numerics import sample_indices, softmax
from mmpll.estimator.resolution import ResolvedLabels, finish_resolution
from mmpll.estimator.scaling import fit_bias_correction, fit_scale

DEFAULT_BALANCE = 0.3
# Two float32 arrays of this many rows times classes are in memory.
MAX_ELEMENTS = 2 * 10**9
_ROUND_COUNT, _LARGE_ROUND_COUNT, _LARGE_ELEMENTS = 10, 7, 5 * 10**7
# Scores are linear in these first rounds, which measure the noise rate.
_LINEAR_ROUND_COUNT = 4
_MAX_CONCAVITY = 4
# Only these last rounds fit a bias for each class. Earlier, it would let classes absorb others.
_BIAS_ROUND_COUNT = 2
# Ridge scores are proportional to the class size. Dividing each class's scores by this power of
# their standard deviation keeps a large class from absorbing its neighbors.
_NORMALIZATION_EXPONENT = 0.75
_COLUMN_CHUNK_ELEMENTS = 2**24
# A class with at most this much weight outside a row's group counts as partly unseen for that row.
_MAX_UNSEEN_WEIGHT = 3


class TrainingResult(NamedTuple):
    """The classifier, the labels as class ids, and each row's (N, C) held-out logits."""

    network: Network
    resolved: ResolvedLabels
    held_out_logits: np.ndarray


class _HeldOutClassifier:
    """Converts the regression's held-out predictions of the posterior to logits."""

    def __init__(
        self, features: np.ndarray, annotations: Annotations, group_ids: np.ndarray, seed: int
    ) -> None:
        rng, points = np.random.default_rng(seed), normalize_features(features)
        votes = annotations.count_votes()
        duplicates = find_near_duplicates(points, votes, rng)
        self._regression = HeldOutRegression(
            compute_basis(points, votes.shape[1], rng), group_ids, duplicates
        )
        self._inseparable = find_inseparable_classes(annotations.list_informative_sets())
        fractions = sparse.diags_array(1 / votes.sum(axis=1).clip(min=1)) @ votes
        unseen = self._regression.sum_visible(sparse.csr_array(fractions))
        unseen.data = np.exp(-2 * unseen.data.clip(min=0)) * (unseen.data < _MAX_UNSEEN_WEIGHT)
        unseen.eliminate_zeros()
        self._unseen = unseen
        self.scores = np.empty(annotations.shape, np.float32)
        self._scale, self._bias, self._log_prior = 1.0, np.empty(0), np.empty(0)

    def update(self, model: AnnotationModel, concavity: float, fits_bias: bool) -> None:
        """Fit the scores to the current posterior, and their scale to the annotations."""
        scores, (row_count, class_count) = self.scores, self.scores.shape
        width = max(1, _COLUMN_CHUNK_ELEMENTS // row_count)
        for start in range(0, class_count, width):
            targets = model.posterior[:, start : start + width]
            values = self._regression.predict(targets - targets.mean(axis=0))
            deviations = np.sqrt(np.einsum('ij,ij->j', values, values) / row_count) + 1e-9
            np.divide(
                values, deviations**_NORMALIZATION_EXPONENT, out=scores[:, start : start + width]
            )
        for group in self._inseparable:  # Otherwise, EM would amplify rounding errors.
            scores[:, group] = scores[:, group].mean(axis=1, keepdims=True)
        sample = sample_indices(np.arange(row_count), class_count)
        if concavity:
            scores *= concavity / (np.abs(scores[sample]).max(axis=1).mean() + 1e-9)
            np.arcsinh(scores, out=scores)
        scores /= scores[sample].std() + 1e-9
        self._log_prior = np.log(model.class_prior)
        self._bias, self._scale = self._log_prior, fit_scale(model, scores, self._log_prior)
        if fits_bias:
            correction = fit_bias_correction(model, scores, self._scale, self._log_prior)
            self._bias = self._log_prior + (1 - model.noisiness) * correction

    def compute_logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the held-out logits of ``rows``."""
        logits = self._scale * self.scores[rows] + self._bias
        unseen = self._unseen[rows].tocoo()
        if unseen.nnz:
            # A class that the regression has not seen keeps its prior probability.
            logits = np.log(softmax(logits))
            floors = self._log_prior[unseen.col] + np.log(unseen.data)
            logits[unseen.coords] = np.logaddexp(logits[unseen.coords], floors)
        return logits


def fit_annotations(
    features: np.ndarray,
    annotations: Annotations,
    group_ids: np.ndarray,
    hidden_channels: int,
    epochs: int,
    seed: int,
    balance: float = DEFAULT_BALANCE,
) -> TrainingResult:
    """Resolve the labels, and train a classifier on them.

    Args:
        features: (N, D) finite feature vectors.
        annotations: The annotations of the N rows.
        group_ids: (N,) group of each row, numbered from 0. A group is held out as a whole.
        hidden_channels: The size of the classifier's hidden layer, or 0 for none.
        epochs: The classifier's number of epochs.
        seed: The random seed.
        balance: The fraction of the log class frequencies to subtract from the classifier's logits.

    Returns:
        The classifier, the resolved labels and the held-out logits.

    Raises:
        InputError: If the number of rows times the number of classes exceeds ``MAX_ELEMENTS``.
    """
    row_count, class_count = annotations.shape
    if row_count * class_count > MAX_ELEMENTS:
        raise InputError(
            f'{row_count:,} samples × {class_count:,} classes exceeds the limit of '
            f'{MAX_ELEMENTS:,}. Use fewer samples or fewer classes.'
        )
    resolved, logits = _resolve_with_regression(features, annotations, group_ids, seed)
    posterior = resolved.probabilities
    accuracy = float(posterior[np.arange(row_count), logits.argmax(axis=1)].mean())
    network, withheld_logits = train_network(
        features, posterior, resolved.labels, hidden_channels, epochs, seed
    )
    frequencies = (posterior.sum(axis=0) + 1) / (row_count + class_count)
    offset = -balance * np.log(frequencies * class_count)
    factor = fit_confidence_scale(withheld_logits + offset, accuracy)
    return TrainingResult(network.adjust_logits(offset, factor), resolved, logits)


def _resolve_with_regression(
    features: np.ndarray, annotations: Annotations, group_ids: np.ndarray, seed: int
) -> tuple[ResolvedLabels, np.ndarray]:
    classifier = _HeldOutClassifier(features, annotations, group_ids, seed)
    round_count = _ROUND_COUNT if classifier.scores.size < _LARGE_ELEMENTS else _LARGE_ROUND_COUNT

    def run_rounds(model: AnnotationModel) -> None:
        concavity = 0.0
        for index in range(round_count):
            if index == _LINEAR_ROUND_COUNT:
                # A concave link ranks unlikely classes better, but would learn noisy labels.
                concavity = _MAX_CONCAVITY * (1 - model.noisiness)
            classifier.update(model, concavity, fits_bias=index >= round_count - _BIAS_ROUND_COUNT)
            model.update(classifier.compute_logits)

    model = fit_annotation_model(annotations, run_rounds, classifier.compute_logits)
    resolved = finish_resolution(model, classifier.compute_logits, temperature=1.0)
    for rows in annotations.iterate_chunks():
        classifier.scores[rows] = classifier.compute_logits(rows)
    return resolved, classifier.scores
