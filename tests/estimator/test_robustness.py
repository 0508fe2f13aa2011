"""The estimator's labels and confidences under annotations that are known to mislead."""

import numpy as np
import pytest

from mmpll import InputError, PartialLabelClassifier
from mmpll.estimator import annotations, training

from estimator_data import compute_calibration_error, make_clusters, sample_sets, sample_votes
from support import load_fashion_mnist


def fit(features, y=None, **arguments):
    return PartialLabelClassifier(epochs=1, hidden_channels=0, random_state=0).fit(
        features, y, **arguments
    )


def test_real_images_are_resolved_with_calibrated_confidence():
    images, labels = load_fashion_mnist()
    features = images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(len(images), -1)
    mask = sample_sets(labels[:1200], 0.3, np.random.default_rng(0))
    model = PartialLabelClassifier(random_state=0).fit(features[:1200], mask)
    is_correct = model.labels_ == labels[:1200]
    assert is_correct.mean() > 0.87 and is_correct[model.confidence_ >= 0.9].mean() > 0.95
    assert compute_calibration_error(model.confidence_, is_correct) < 0.03
    accuracy = model.score(features[1200:], labels[1200:])
    assert accuracy > 0.75
    assert model.predict_proba(features[1200:]).max(axis=1).mean() == pytest.approx(
        accuracy, abs=0.07
    )


def test_constant_annotator_is_ignored():
    features, labels, rng = make_clusters([60] * 8, spread=2)
    votes = np.column_stack([sample_votes(labels, [0.95], rng), np.full(len(labels), 3)])
    model = fit(features, votes=votes)
    assert (model.labels_ == labels).mean() > 0.96
    assert model.annotator_reliability_ == pytest.approx({0: 0.95, 1: 1 / 8}, abs=0.04)


def test_class_that_never_occurs_alone_is_recovered_but_not_settled():
    features, labels, rng = make_clusters([50] * 3, spread=1.5)
    mask = np.eye(3, dtype=bool)[labels]
    is_ambiguous = (labels == 1) | (labels == 2) & (rng.random(150) < 0.5)
    mask[is_ambiguous, 1:] = True
    model = fit(features, mask)
    assert (model.labels_[labels == 1] == 1).mean() > 0.9
    assert model.confidence_[is_ambiguous].max() < 0.9
    assert [group.tolist() for group in model.unidentified_classes_] == [[1, 2]]

    is_verified = np.isin(np.arange(150), model.rows_to_verify_)
    assert is_verified.sum() == 6 and is_ambiguous[is_verified].all()
    mask[is_verified] = np.eye(3, dtype=bool)[labels[is_verified]]
    model = fit(features, mask, verified=is_verified)
    assert model.unidentified_classes_ == [] and np.median(model.confidence_[is_ambiguous]) > 0.9


def test_classes_that_always_occur_together_share_their_probability():
    features, labels, _ = make_clusters([40] * 4)
    model = fit(features, [{0, 1} if label < 2 else label for label in labels])
    assert model.confidence_[labels < 2] == pytest.approx(0.5, abs=0.01)
    assert model.confidence_[labels >= 2].min() > 0.9
    assert set(labels[model.rows_to_verify_]) == {0, 1}


def test_long_tail_keeps_its_class_sizes():
    sizes = [600, 300, 100, 40, 15]
    features, labels, rng = make_clusters(sizes, spread=2.2)
    model = fit(features, sample_sets(labels, 0.4, rng))
    assert np.bincount(model.labels_) == pytest.approx(sizes, rel=0.15, abs=13)
    assert (model.labels_ == labels).mean() > 0.94


def test_near_duplicates_do_not_confirm_a_wrong_label(monkeypatch):
    features, labels, rng = make_clusters([30] * 5, spread=2, feature_dim=128)
    noisy = sample_votes(labels, [0.8], rng)[:, 0].repeat(6)
    frames = features.repeat(6, axis=0) + 0.2 * rng.normal(size=(900, 128))
    assert (fit(frames, noisy).labels_ == labels.repeat(6)).mean() > 0.95
    monkeypatch.setattr('mmpll.estimator.duplicates._MIN_COSINE', 1)
    assert (fit(frames, noisy).labels_ == labels.repeat(6)).mean() < 0.9
    groups = np.arange(900) // 6
    assert (fit(frames, noisy, groups=groups).labels_ == labels.repeat(6)).mean() > 0.95


def test_class_in_a_single_group_is_not_overruled():
    features, labels, rng = make_clusters([100, 100, 100, 6])
    votes = np.where(labels == 3, 3, sample_votes(labels.clip(max=2), [0.95], rng)[:, 0])
    model = fit(features, votes=votes[:, None], groups=np.where(labels == 3, 'camera', None))
    assert (model.labels_[labels == 3] == 3).all()


def test_random_annotators_are_detected_among_many_classes():
    features, labels, rng = make_clusters([4] * 300, feature_dim=64)
    votes = sample_votes(labels, [0.9, 0.9, 0, 0], rng)
    model = fit(features, votes=votes)
    assert list(model.annotator_reliability_.values()) == pytest.approx([0.9, 0.9, 0, 0], abs=0.05)
    assert (model.labels_ == labels).mean() > 0.97


def test_exact_labels_are_kept_even_if_the_features_are_uninformative():
    rng = np.random.default_rng(0)
    for labels in (rng.integers(0, 2, 300), rng.integers(0, 10, 300), np.arange(300)):
        model = fit(rng.normal(size=(300, 16)), labels)
        assert (model.labels_ == labels).all() and model.confidence_.mean() > 0.6


def test_exact_labels_of_overlapping_classes_are_not_overruled():
    features, labels, _ = make_clusters([200] * 5, spread=4, feature_dim=16)
    model = fit(features, labels)
    assert (model.labels_ == labels).all() and model.score(features, labels) < 0.7


def test_mostly_wrong_labels_are_corrected_if_the_classes_are_separable():
    features, labels, rng = make_clusters([200] * 10)
    model = fit(features, sample_votes(labels, [0.4], rng)[:, 0])
    assert (model.labels_ == labels).mean() > 0.95


def test_verifying_the_disputed_rows_does_not_inflate_reliability():
    features, labels, rng = make_clusters([80] * 5, spread=3)
    votes = sample_votes(labels, [0.9, 0.6], rng)
    is_verified = votes[:, 0] != votes[:, 1]
    model = fit(features, np.where(is_verified, labels, None), votes=votes, verified=is_verified)
    actual = (votes == labels[:, None]).mean(axis=0)
    assert list(model.annotator_reliability_.values()) == pytest.approx(actual, abs=0.03)
    assert (model.confidence_[is_verified] == 1).all()
    assert (model.labels_ == labels)[is_verified].all()


def test_chunk_sizes_do_not_affect_the_result(monkeypatch):
    features, labels, rng = make_clusters([40] * 4, spread=2.5)
    votes = sample_votes(labels, [0.9, 0.6], rng)
    expected = fit(features, votes=votes).label_distributions_
    monkeypatch.setattr(annotations, '_CHUNK_ELEMENTS', 100)
    monkeypatch.setattr(training, '_COLUMN_CHUNK_ELEMENTS', 200)
    assert fit(features, votes=votes).label_distributions_ == pytest.approx(expected, abs=1e-3)


def test_input_above_the_size_limit_is_rejected():
    with pytest.raises(InputError, match='50,000 samples × 50,000 classes exceeds'):
        fit(np.zeros((50_000, 1)), np.arange(50_000))
