"""Synthetic feature vectors and annotations with known true labels."""

import numpy as np


def make_clusters(class_sizes, spread=1.0, feature_dim=32, seed=0):
    """Return Gaussian clusters around random centers, their labels, and the generator."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(len(class_sizes)).repeat(class_sizes))
    centers = rng.normal(size=(len(class_sizes), feature_dim))
    return centers[labels] + spread * rng.normal(size=(len(labels), feature_dim)), labels, rng


def sample_sets(labels, rate, rng):
    mask = rng.random((len(labels), labels.max() + 1)) < rate
    mask[np.arange(len(labels)), labels] = True
    return mask


def sample_votes(labels, accuracies, rng):
    """Return one column per accuracy, with uniformly distributed errors."""
    class_count, shape = labels.max() + 1, (len(labels), len(accuracies))
    errors = (labels[:, None] + rng.integers(1, class_count, shape)) % class_count
    return np.where(rng.random(shape) < accuracies, labels[:, None], errors)


def compute_calibration_error(confidence, is_correct):
    gaps = np.bincount((confidence * 10).astype(int), confidence - is_correct)
    return np.abs(gaps).sum() / len(confidence)
