"""``PartialLabelClassifier`` as a scikit-learn estimator, and the forms of its arguments."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from mmpll import InputError, PartialLabelClassifier, SparseVotes

from estimator_data import make_clusters, sample_sets, sample_votes
from support import run_command

X, TRUE_LABELS, RNG = make_clusters([30] * 3)
MASK, VOTES = sample_sets(TRUE_LABELS, 0.3, RNG), sample_votes(TRUE_LABELS, [0.9, 0.7], RNG)
NAMES = np.array(['fox', 'owl', 'wolf'])
SETS = [set(NAMES[row].tolist()) for row in MASK]


def make_model(**options):
    return PartialLabelClassifier(
        **{'hidden_channels': 32, 'epochs': 5, 'random_state': 0} | options
    )


def test_estimator_passes_scikit_learn_checks():
    results = check_estimator(make_model(epochs=15), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(r['check_name'], r['exception']) for r in results if r['status'] == 'failed'] == []


@pytest.mark.parametrize(
    'y',
    [
        SETS,
        [sorted(labels) for labels in SETS],
        pd.Series(SETS, index=np.arange(90)[::-1]),
        pd.DataFrame(MASK[:, ::-1], columns=NAMES[::-1]),
    ],
)
def test_named_candidates_in_any_form_equal_the_mask(y):
    expected, model = make_model().fit(X, MASK), make_model().fit(pd.DataFrame(X), y)
    assert model.classes_.tolist() == NAMES.tolist() and expected.classes_.tolist() == [0, 1, 2]
    assert model.labels_.tolist() == NAMES[expected.labels_].tolist()
    assert model.confidence_ == pytest.approx(expected.confidence_, abs=1e-4)
    assert (expected.labels_ == TRUE_LABELS).mean() > 0.95


def test_votes_in_any_form_give_the_same_result():
    votes = np.where(np.arange(90)[:, None] % 3 == [0, 1], np.nan, VOTES)
    rows, columns = np.nonzero(~np.isnan(votes))
    expected = make_model().fit(X, votes=votes)
    for other in [
        pd.DataFrame(votes).astype('Int64'),
        [[None if np.isnan(vote) else {int(vote)} for vote in row] for row in votes],
        SparseVotes.from_long_table(rows, columns, VOTES[rows, columns], 90),
    ]:
        model = make_model().fit(X, votes=other)
        assert model.classes_.tolist() == [0, 1, 2]
        assert model.confidence_ == pytest.approx(expected.confidence_, abs=1e-4)
        assert model.annotator_reliability_ == pytest.approx(expected.annotator_reliability_)


def test_missing_labels_beside_strings_are_unlabelled_rows():
    y = NAMES[TRUE_LABELS].tolist()
    y[:4] = [None, np.nan, set(), pd.NA]
    model = make_model().fit(X, y)
    assert model.classes_.tolist() == NAMES.tolist()
    assert model.labels_[:4].tolist() == NAMES[TRUE_LABELS[:4]].tolist()


def test_grid_search_over_a_pipeline_selects_without_true_labels():
    pipeline = make_pipeline(StandardScaler(), make_model())
    grid = {'partiallabelclassifier__epochs': np.array([1, 8])}
    for y in (MASK, SETS):
        search = GridSearchCV(pipeline, grid, cv=2, error_score='raise').fit(X, y)
        assert search.best_score_ > 0.9
    restored = pickle.loads(pickle.dumps(search))
    assert (restored.predict(X) == NAMES[TRUE_LABELS]).mean() > 0.95


def test_cross_validation_slices_sparse_votes_groups_and_verified():
    rows, columns = np.indices(VOTES.shape).reshape(2, -1)
    is_verified = np.arange(90) < 9
    params = {
        'votes': SparseVotes.from_long_table(rows, columns, VOTES.ravel(), 90),
        'groups': np.arange(90) // 2,
        'verified': is_verified,
    }
    y = [{label} if known else set() for label, known in zip(TRUE_LABELS, is_verified, strict=True)]
    predictions = cross_val_predict(make_model(epochs=20), X, y, cv=3, params=params)
    assert (predictions == TRUE_LABELS).mean() > 0.9


def test_cross_validation_scores_votes_with_metadata_routing():
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(make_model(epochs=20), X, cv=2, params={'votes': VOTES})
    assert scores.min() > 0.85
    with pytest.raises(InputError, match='enable_metadata_routing'):
        cross_val_score(make_model(), X, cv=2, params={'votes': VOTES}, error_score='raise')


def test_linear_classifier_fits_few_features():
    features, labels = load_iris(return_X_y=True)
    model = PartialLabelClassifier(hidden_channels=0, random_state=0)
    assert model.fit(features[::2], labels[::2]).score(features[1::2], labels[1::2]) > 0.92


def test_fit_warns_if_the_labels_are_unrelated_to_the_features():
    with pytest.warns(UserWarning, match='learnt little.*in the order of `X`'):
        make_model().fit(X, np.arange(90) % 3)


def test_predict_with_candidates_renormalizes_within_them():
    model = make_model().fit(X, SETS)
    free = model.predict_proba(X[:3])
    mask = np.array([[0, 1, 1], [1, 0, 0], [1, 1, 1]], bool)
    expected = free * mask / (free * mask).sum(axis=1, keepdims=True)
    for candidates in (mask, sparse.csr_array(mask), [{'owl', 'wolf'}, 'fox', None]):
        assert model.predict_proba(X[:3], candidates) == pytest.approx(expected)
    with pytest.raises(InputError, match="not classes: 'cat'"):
        model.predict(X[:1], ['cat'])


def test_score_is_the_covering_rate_of_the_labelled_rows():
    model = make_model().fit(X, SETS)
    first, second, third, fourth = model.predict(X[:4]).tolist()
    others = [set(NAMES.tolist()) - {label} for label in (first, second)]
    assert model.score(X[:4], [first, others[1], None, set(NAMES.tolist())]) == 0.5
    assert model.score(X[:4], [first, 'cat', third, fourth], sample_weight=[1, 5, 1, 1]) == 3 / 8
    assert model.score(X[:2], votes=[[first, first, 'cat'], [second, 'cat', 'cat']]) == 0.5
    with pytest.raises(InputError, match='None of the labels is one of the classes'):
        model.score(X[:2], [0, 1])


def test_fit_is_reproducible_and_leaves_the_global_generators_unchanged():
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    with torch.no_grad():
        first, second = (make_model().fit(X, MASK).predict_proba(X) for _ in range(2))
    assert np.array_equal(first, second)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert np.array_equal(np.random.get_state()[1], numpy_state)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({}, 'Give `y` or `votes`'),
        ({'y': MASK.astype(int)}, r'astype\(bool\)'),
        ({'y': MASK[:80]}, '`y` has 80 rows, but 90'),
        ({'y': np.ones((90, 3), bool)}, 'Every row is unlabelled'),
        ({'y': ['fox', 'fox|owl'] * 45}, 'looks like a candidate set'),
        ({'y': ['fox', 1] * 45}, 'mix the types int and str'),
        ({'y': np.full((90, 2), 0.5)}, 'not continuous values'),
        ({'votes': VOTES - 1}, 'Use NaN or None'),
        ({'y': ["['fox', 'owl']", "['owl']"] * 45}, 'text of a collection'),
        ({'votes': np.eye(3, dtype=int)[VOTES].sum(axis=1)}, 'seems to contain vote counts'),
        ({'votes': np.column_stack([range(90), VOTES])}, 'seems to be a row index'),
        ({'votes': TRUE_LABELS}, r'\(rows, annotators\) table'),
        ({'votes': VOTES, 'verified': np.arange(90) == 7}, 'no label in `y`: 7'),
        ({'y': MASK, 'verified': np.arange(90)}, 'must be a boolean mask'),
        ({'y': MASK, 'groups': ['a'] * 90}, 'all rows in one group'),
    ],
)
def test_fit_with_invalid_argument_names_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        make_model().fit(X, **arguments)


@pytest.mark.parametrize(
    ('rows', 'message'), [([0, 0], "'al' has several votes on row 0"), ([0, 2], 'from 0 to 1')]
)
def test_sparse_votes_with_invalid_rows_are_rejected(rows, message):
    with pytest.raises(InputError, match=message):
        SparseVotes.from_long_table(rows, ['al', 'al'], ['fox', 'owl'], 2)


def test_estimator_imports_no_mm_package():
    code = """
import sys, mmpll
mmpll.resolve_labels([[0.9, 0.1], [0.2, 0.8]], [0, 1])
assert 'torch' not in sys.modules
mmpll.PartialLabelClassifier(epochs=1).fit([[0], [1], [5], [6]], [0, 0, 1, 1])
assert not {'mmcv', 'mmengine', 'mmpretrain'} & set(sys.modules)
"""
    result = run_command(sys.executable, '-c', code)
    assert result.returncode == 0, result.stderr
