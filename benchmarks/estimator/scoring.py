"""Fit each contender on one case, and score it against the true labels, in percent."""

import time
from typing import Any

import numpy as np

from benchmarks.estimator.cases import Case
from benchmarks.estimator.peers import run_peer
from benchmarks.fit import compute_calibration_error
from mmpll.estimator.classifier import PartialLabelClassifier
from mmpll.estimator.network import HIDDEN_CHANNELS, choose_epoch_count, train_network

_MAX_VERIFIED_ROWS = 200


def score_contender(name: str, case: Case, seed: int) -> dict[str, float]:
    """Return the metrics of 'estimator', 'verified', 'supervised' or a peer."""
    dataset, start = case.dataset, time.perf_counter()
    if name == 'verified':
        return _score_with_verified_labels(case, seed)
    if name == 'supervised':
        targets = np.eye(len(dataset.classes), dtype=np.float32)[dataset.targets]
        epochs = choose_epoch_count(len(targets))
        network, _ = train_network(
            dataset.features, targets, dataset.targets, HIDDEN_CHANNELS, epochs, seed
        )
        predictions = network.compute_logits(dataset.test_features).argmax(axis=1)
        return {'test': _percent(predictions == dataset.test_targets)}
    metrics = {}
    if name == 'estimator':
        model = PartialLabelClassifier(random_state=seed)
        model.fit(dataset.features, case.candidates, votes=case.votes)
        labels, predictions = model.labels_, model.predict(dataset.test_features)
        metrics = _score_confidence(model.confidence_, labels == dataset.targets)
    elif outcome := run_peer(name, case, seed):
        labels, predictions = outcome
    else:
        return {}
    return metrics | {
        'test': _percent(predictions == dataset.test_targets),
        'labels': _percent(labels == dataset.targets),
        'seconds': time.perf_counter() - start,
    }


def _score_with_verified_labels(case: Case, seed: int) -> dict[str, float]:
    """Verify random rows, at most a fifth of all, and score the others."""
    targets = case.dataset.targets
    ranks = np.random.default_rng(seed).permutation(len(targets))
    is_verified = ranks < min(_MAX_VERIFIED_ROWS, len(targets) // 5)
    y = (targets[:, None] == np.arange(len(case.dataset.classes))) & is_verified[:, None]
    votes: Any = case.votes
    if case.candidates is not None and case.candidates.sum(axis=1).max() == 1:
        votes = case.candidates.argmax(axis=1)[:, None]  # As votes, they stay beside the truth.
    elif case.candidates is not None:
        y |= case.candidates & ~is_verified[:, None]
    model = PartialLabelClassifier(epochs=1, hidden_channels=0, random_state=seed)
    model.fit(case.dataset.features, y, votes=votes, verified=is_verified)
    return _score_confidence(
        model.confidence_[~is_verified], (model.labels_ == targets)[~is_verified]
    )


def _score_confidence(confidence: np.ndarray, is_correct: np.ndarray) -> dict[str, float]:
    is_settled = confidence >= 0.9
    return {
        'calibration': 100 * compute_calibration_error(confidence, is_correct),
        'settled': _percent(is_settled),
        'settled_correct': _percent(is_correct[is_settled]) if is_settled.any() else 100.0,
    }


def _percent(values: np.ndarray) -> float:
    return 100 * float(values.mean())
