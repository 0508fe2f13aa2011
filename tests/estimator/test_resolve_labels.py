"""``resolve_labels`` on held-out probabilities with known true labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from mmpll import InputError, resolve_labels
from mmpll.estimator.inputs import parse_supervision
from mmpll.estimator.resolution import resolve_annotations

from estimator_data import compute_calibration_error, sample_votes

ROW_COUNT, CLASS_COUNT = 6000, 5


def sample_predictions(temperature=1.0):
    """Return probabilities that are calibrated at ``temperature``, true labels and a generator."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(ROW_COUNT, CLASS_COUNT))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(temperature * logits, axis=1), labels, rng


def sample_pairs(labels, rng, noise_rate=0.0):
    rank = rng.random((len(labels), CLASS_COUNT))
    rank[np.arange(len(labels)), labels] = np.where(rng.random(len(labels)) < noise_rate, 2, -1)
    return rank.argsort(axis=1).argsort(axis=1) < 2


@pytest.mark.parametrize(('temperature', 'noise_rate'), [(2, 0), (0.5, 0), (1.5, 0.2)])
def test_temperature_and_confidence_are_recovered_without_true_labels(temperature, noise_rate):
    probabilities, labels, rng = sample_predictions(temperature)
    mask = sample_pairs(labels, rng, noise_rate)
    result = resolve_labels(probabilities, mask)
    assert result.temperature == pytest.approx(temperature, rel=0.2)
    assert compute_calibration_error(result.confidence, result.labels == labels) < 0.03
    assert result.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert mask[np.arange(ROW_COUNT), result.labels].all()
    most_probable = result.probabilities.argmax(axis=1)
    is_outside = ~mask[np.arange(ROW_COUNT), most_probable]
    if noise_rate:
        assert is_outside.sum() > 100 and (most_probable == labels)[is_outside].mean() > 0.5
    else:
        assert is_outside.mean() < 0.005


def test_votes_are_weighted_by_annotator_reliability():
    probabilities, labels, rng = sample_predictions(2)
    votes = sample_votes(labels, [0.98, 0.8, 0.5], rng)
    result = resolve_labels(probabilities, votes=pd.DataFrame(votes, columns=['a', 'b', 'c']))
    assert result.annotators == ['a', 'b', 'c']
    assert result.reliability == pytest.approx([0.98, 0.8, 0.5], abs=0.05)
    from_unions = resolve_labels(probabilities, votes.tolist())
    assert (result.labels != labels).mean() < 0.5 * (from_unions.labels != labels).mean()


def make_shared_errors():
    """Return predictions and votes that share an error on a fifth of the rows."""
    _, labels, rng = sample_predictions()
    apparent = sample_votes(labels, [0.8], rng)[:, 0]
    logits = 4 * np.eye(CLASS_COUNT)[apparent] + rng.normal(size=(ROW_COUNT, CLASS_COUNT))
    return softmax(logits, axis=1), sample_votes(apparent, [0.8], rng), labels, rng


@pytest.mark.parametrize(('selection', 'max_gap'), [('random', 0.05), ('lowest confidence', 0.12)])
def test_verified_labels_correct_undetectable_overconfidence(selection, max_gap):
    probabilities, votes, labels, rng = make_shared_errors()
    before = resolve_labels(probabilities, votes=votes)
    keys = rng.random(ROW_COUNT) if selection == 'random' else before.confidence
    is_verified = keys.argsort().argsort() < (200 if selection == 'random' else 1500)
    after = resolve_labels(probabilities, np.where(is_verified, labels, None), votes, is_verified)
    gaps = [(r.confidence - (r.labels == labels))[~is_verified].mean() for r in (before, after)]
    assert gaps[0] > 0.15 and abs(gaps[1]) < max_gap


def test_verifying_only_the_errors_does_not_lower_the_other_confidences():
    probabilities, labels, rng = sample_predictions()
    votes = sample_votes(labels, [0.9], rng)
    before = resolve_labels(probabilities, votes=votes)
    is_verified = (before.labels != labels) & (rng.random(ROW_COUNT) < 0.3)
    after = resolve_labels(probabilities, np.where(is_verified, labels, None), votes, is_verified)
    assert after.confidence[~is_verified].mean() == pytest.approx(
        before.confidence.mean(), abs=0.03
    )


def test_verified_set_is_certain_regardless_of_the_prediction():
    probabilities, labels, rng = sample_predictions()
    mask = sample_pairs(labels, rng)
    probabilities[:2], mask[:2] = [1, 0, 0, 0, 0], [[0, 0, 0, 1, 0], [0, 0, 0, 1, 1]]
    result = resolve_labels(probabilities, mask, verified=np.arange(ROW_COUNT) < 2)
    assert (result.labels[0], result.confidence[0]) == (3, 1)
    assert result.probabilities[1, 3:].sum() == pytest.approx(1)


def test_predictions_are_ignored_between_classes_that_the_model_never_saw_apart():
    labels = np.arange(200) % 2
    votes = np.stack([labels, labels, 1 - labels], axis=1)
    votes[:10] = 1 - votes[:10]
    votes = np.random.default_rng(0).permuted(votes, axis=1)
    annotations = parse_supervision(200, None, votes, None).to_annotations([0, 1])
    logits = 8 * np.eye(2)[labels]
    assert (resolve_annotations(logits, annotations).labels == labels).all()
    unions = np.ones((200, 2), bool)
    assert (resolve_annotations(logits, annotations, unions).labels == labels).sum() == 190


def test_columns_in_the_wrong_order_overrule_nothing_and_warn():
    labels = np.arange(150) % 3
    with pytest.warns(UserWarning, match='columns of `pred_probs` are 0, 1, 2'):
        result = resolve_labels((0.97 * np.eye(3) + 0.01)[labels, ::-1], labels)
    assert (result.labels == labels).all()


def test_one_contradicting_verified_label_barely_changes_the_other_confidences():
    probabilities, labels, rng = sample_predictions()
    probabilities, labels, votes = (
        probabilities[:150],
        labels[:150],
        sample_votes(labels[:150], [0.9, 0.9], rng),
    )
    before = resolve_labels(probabilities, votes=votes)
    first, *others = before.confidence.argsort()[-3:]
    y = np.full(150, None)
    y[others], y[first] = labels[others], (labels[first] + 1) % CLASS_COUNT
    after = resolve_labels(probabilities, y, votes, np.isin(np.arange(150), [first, *others]))
    assert after.confidence.mean() == pytest.approx(before.confidence.mean(), abs=0.02)


def test_columns_are_named_by_classes_a_data_frame_or_the_sorted_labels():
    probabilities, y = np.array([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]), [{'a', 'b'}, {'b', 'c'}]
    assert resolve_labels(probabilities, y).labels.tolist() == ['a', 'c']
    assert resolve_labels(probabilities[:, ::-1], y, classes=list('cba')).labels.tolist() == [
        'a',
        'c',
    ]
    frame = pd.DataFrame(probabilities[:, ::-1], columns=['c', 'b', 'a'])
    assert resolve_labels(frame, y).labels.tolist() == ['a', 'c']


@pytest.mark.parametrize(
    ('probabilities', 'y', 'message'),
    [
        ([[2.0, -1.0], [0.5, 0.5]], [0, 1], 'these do not: 0. Apply softmax'),
        ([[0.5, 0.5], [np.nan, 0.5]], [0, 1], 'these do not: 1'),
        ([0.5, 0.5], [0, 1], r'has the shape \(2,\)'),
        ([[0.5, 0.3, 0.2]] * 2, ['a', 'b'], 'Name the columns with `classes`'),
    ],
)
def test_invalid_probabilities_are_rejected(probabilities, y, message):
    with pytest.raises(InputError, match=message):
        resolve_labels(probabilities, y)
