"""The estimator's formulas against plain implementations and worked values."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from mmpll.estimator.calibration import Calibration
from mmpll.estimator.dependence import measure_instance_dependence
from mmpll.estimator.duplicates import find_near_duplicates
from mmpll.estimator.held_out import HeldOutRegression
from mmpll.estimator.identifiability import assess_identifiability
from mmpll.estimator.inputs import parse_supervision
from mmpll.estimator.kernel import compute_basis, normalize_features
from mmpll.estimator.likelihood import AnnotationModel

from estimator_data import make_clusters, sample_votes


def make_annotations(class_count, y=None, votes=None):
    supervision = parse_supervision(len(votes if y is None else y), y, votes, None)
    return supervision.to_annotations(range(class_count))


def test_set_likelihood_matches_the_enumeration_of_all_sets():
    model, sets = (
        AnnotationModel(make_annotations(5, [{0, 2}])),
        [*itertools.combinations(range(5), 2)],
    )
    model.noise_rates[:] = 0.1
    expected = np.array(
        [
            (0.9 if y in (0, 2) else 0.1) / sum((y in s) == (y in (0, 2)) for s in sets)
            for y in range(5)
        ]
    )
    actual = np.exp(model.compute_log_evidence(np.array([0]))[0])
    assert actual / actual[0] == pytest.approx(expected / expected[0], rel=1e-5)


def test_vote_evidence_with_tables_matches_a_loop_over_the_votes():
    _, labels, rng = make_clusters([20] * 3)
    votes = sample_votes(labels, [0.9, 0.6], rng)
    model = AnnotationModel(make_annotations(3, votes=votes))
    logits = 3 * np.eye(3, dtype=np.float32)[labels]
    model.update(logits.__getitem__)
    posterior, prior, row = model.posterior, model.class_prior, 7

    def compute_base(vote, noise_rate):
        return np.where(np.arange(3) == vote, 1 - noise_rate, noise_rate / 2)

    expected = np.zeros(3)
    for annotator, vote in enumerate(votes[row]):
        is_same = (votes == vote) & (np.arange(60) != row)[:, None]
        base = compute_base(vote, model.noise_rates[annotator])
        crowd_prior = prior * compute_base(vote, model.overall_noise_rate)
        crowd = is_same.sum(axis=1) @ posterior + 10 * crowd_prior / crowd_prior.sum()
        own_prior = crowd / crowd_prior * prior * base
        own = is_same[:, annotator] @ posterior + 10 * own_prior / own_prior.sum()
        expected += np.log(base) + (1 + model.noisiness) / 2 * np.log(own / (prior * base))
    dependence = measure_instance_dependence(model.annotations, posterior, logits.__getitem__)
    expected *= 2 ** -np.clip(dependence, 0.3, 0.75)
    actual = model.compute_log_evidence(np.array([row]))[0]
    assert actual - actual[0] == pytest.approx(expected - expected[0], abs=1e-4)


@pytest.mark.parametrize('exponent', [0, 0.5])
def test_dependence_recovers_the_exponent_that_generated_the_false_labels(exponent):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 6))
    labels = logits.argmax(axis=1)
    posterior = np.eye(6)[labels]
    rivals = (exponent * logits + rng.gumbel(size=logits.shape) - 1e3 * posterior).argmax(axis=1)
    annotations = make_annotations(6, np.column_stack([labels, rivals]))
    dependence = measure_instance_dependence(annotations, posterior, logits.__getitem__)
    assert dependence == pytest.approx(exponent, abs=0.05)


def test_basis_reproduces_kernel_ridge_regression_with_an_intercept():
    features, labels, rng = make_clusters([20] * 3)
    points = normalize_features(features)
    basis = compute_basis(points, 3, rng)
    # A large constant in the kernel is an almost unpenalized intercept.
    kernel = np.exp(points.astype(float) @ points.T - 1) + 1e4
    expected = KernelRidge(alpha=1, kernel='precomputed').fit(kernel, labels).predict(kernel)
    assert basis @ (basis.T @ labels) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize('feature_dim', [20, 100])
def test_held_out_predictions_match_refitting_without_the_group_and_duplicates(feature_dim):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(150, feature_dim)), rng.normal(size=(150, 2))
    factor = np.linalg.cholesky(features.T @ features + 30 * np.eye(feature_dim))
    basis = np.linalg.solve(factor, features.T).T.astype(np.float32)
    group_ids = np.array([0] * 70 + [1] * 5 + list(range(2, 77)))
    duplicates = sparse.csr_array(([True] * 3, ([100, 100, 70], [101, 3, 120])), shape=(150, 150))
    regression = HeldOutRegression(basis, group_ids, duplicates)
    predictions = regression.predict(targets.astype(np.float32))
    for row, omitted in [
        (5, range(70)),
        (72, [*range(70, 75), 120]),
        (100, [100, 101, 3]),
        (101, [101]),
    ]:
        kept = np.setdiff1d(np.arange(150), omitted)
        refitted = Ridge(alpha=30, fit_intercept=False).fit(features[kept], targets[kept])
        assert predictions[row] == pytest.approx(refitted.predict(features[[row]])[0], abs=1e-3)


@pytest.mark.parametrize('class_size', [60, 700])
def test_near_duplicates_are_the_copies_with_the_same_label(class_size):
    features, labels, rng = make_clusters([class_size] * 3, feature_dim=64)
    features = features.repeat(2, axis=0) + 0.05 * rng.normal(size=(2 * len(labels), 64))
    labels = labels.repeat(2)
    labels[1] = (labels[1] + 1) % 3
    votes = sparse.csr_array(np.eye(3)[labels])
    rows, others = find_near_duplicates(normalize_features(features), votes, rng).nonzero()
    assert (others == rows ^ 1).all() and rows.min() > 1 and len(rows) > 0.98 * (len(labels) - 2)


def test_compact_classes_are_not_near_duplicates():
    features, labels, rng = make_clusters([8] * 30, spread=0.1)
    votes = sparse.csr_array(np.eye(30)[labels])
    assert find_near_duplicates(normalize_features(features), votes, rng).nnz == 0


def test_confidence_bound_depends_on_the_smaller_anchor_count():
    sets = [{0, 1}] * 4 + [{0}] * 5 + [{2, 3}] + [{2}] * 3 + [{3}] * 8
    posterior = np.array([np.eye(4)[min(labels)] + 0.1 for labels in sets])
    result = assess_identifiability(posterior, make_annotations(4, sets))
    assert result.max_confidence == pytest.approx([0.75] * 4 + [1] * 5 + [1 - 0.25 / 8] + [1] * 11)
    assert [group.tolist() for group in result.class_groups] == [[0, 1]]
    assert sorted(result.rows_to_verify) == [0, 1, 2, 3]


def test_calibration_matches_worked_values():
    calibrated = Calibration(0.5, -np.log(1.5)).apply(np.array([0.2, 0.6, 0.9, 81 / 82]))
    assert calibrated == pytest.approx([0.2, 0.5, 2 / 3, 6 / 7], abs=1e-3)
