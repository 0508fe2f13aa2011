"""Other methods on the same features. Each returns None for annotations that it cannot use."""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mmpll
from benchmarks.estimator.cases import Case
from mmpll.labels import read_csv, write_csv

_DAWID_SKENE_ROUNDS = 30


class Outcome(NamedTuple):
    """The class ids that a method assigns to the training rows and to the test rows."""

    labels: np.ndarray
    predictions: np.ndarray


def run_peer(name: str, case: Case, seed: int) -> Outcome | None:
    """Run 'cleanlab', 'dawid-skene', or the method of ``mmpll.fit`` that has this name."""
    if name not in ('cleanlab', 'dawid-skene'):
        return _run_engine_method(name, case, seed)
    dataset, votes = case.dataset, case.votes
    if case.candidates is not None and (case.candidates.sum(axis=1) == 1).all():
        votes = case.candidates.argmax(axis=1)[:, None].astype(float)
    # With one vote per row, Dawid-Skene has no agreement to estimate its matrices from.
    if votes is None or (name == 'dawid-skene' and (~np.isnan(votes)).sum() <= len(votes)):
        return None
    if name == 'cleanlab':
        labels = resolve_with_cleanlab(dataset.features, votes, seed)
    else:
        labels = resolve_with_dawid_skene(votes, len(dataset.classes))
    if len(np.unique(labels)) == 1:
        return Outcome(labels, np.full(len(dataset.test_targets), labels[0]))
    model = _build_logistic_regression().fit(dataset.features, labels)
    return Outcome(labels, model.predict(dataset.test_features))


def resolve_with_cleanlab(features: np.ndarray, votes: np.ndarray, seed: int) -> np.ndarray:
    """Return the labels of CROWDLAB or, with one vote per row, of confident learning."""
    import pandas as pd
    from cleanlab import filter, multiannotator

    is_single = ((~np.isnan(votes)).sum(axis=1) == 1).all()
    table = pd.DataFrame(votes).dropna(axis='columns', how='all')
    if is_single:
        labels = np.nanmax(votes, axis=1).astype(int)
    else:
        labels = multiannotator.get_majority_vote_label(table)
    folds = KFold(5, shuffle=True, random_state=seed)
    probabilities = cross_val_predict(
        _build_logistic_regression(), features, labels, cv=folds, method='predict_proba'
    )
    if is_single:
        is_error = filter.find_label_issues(labels, probabilities, n_jobs=1)
        return np.where(is_error, probabilities.argmax(axis=1), labels)
    result = multiannotator.get_label_quality_multiannotator(
        table,
        probabilities,
        return_detailed_quality=False,
        return_annotator_stats=False,
        verbose=False,
    )
    return result['label_quality'].consensus_label.to_numpy(int)


def resolve_with_dawid_skene(votes: np.ndarray, class_count: int) -> np.ndarray:
    """Return the labels of EM over one confusion matrix per annotator, without features."""
    rows, annotators = np.nonzero(~np.isnan(votes))
    voted = votes[rows, annotators].astype(int)
    posterior = np.zeros((len(votes), class_count))
    np.add.at(posterior, (rows, voted), 1)
    posterior /= posterior.sum(axis=1, keepdims=True)
    for _ in range(_DAWID_SKENE_ROUNDS):
        confusion = np.full((votes.shape[1], class_count, class_count), 0.1 / class_count)
        confusion += np.eye(class_count)
        np.add.at(confusion, (annotators, voted), posterior[rows])
        confusion /= confusion.sum(axis=1, keepdims=True)
        logits = np.tile(np.log(posterior.mean(axis=0) + 1e-9), (len(votes), 1))
        np.add.at(logits, rows, np.log(confusion[annotators, voted]))
        posterior = softmax(logits, axis=1)
    return posterior.argmax(axis=1)


def _build_logistic_regression() -> Any:
    # A weaker penalty memorizes noisy labels.
    return make_pipeline(StandardScaler(), LogisticRegression(alpha=333, max_iter=200, tol=1e-3))


def _run_engine_method(method: str, case: Case, seed: int) -> Outcome:
    dataset, classes = case.dataset, [f'c{index}' for index in range(len(case.dataset.classes))]
    with tempfile.TemporaryDirectory() as name, redirect_stdout(io.StringIO()):
        label_path, run = Path(name, 'labels.csv'), Path(name, 'run')
        _write_label_file(label_path, case, classes)
        np.save(train_path := Path(name, 'train.npy'), dataset.features)
        np.save(test_path := Path(name, 'test.npy'), dataset.test_features)
        mmpll.fit(
            label_path, out=run, features=train_path, method=method, classes=classes, seed=seed
        )
        labels = [classes.index(row['label']) for row in read_csv(run / 'labels.csv')]
        predictions = [classes.index(str(row.label)) for row in mmpll.predict(run, test_path)]
    return Outcome(np.array(labels), np.array(predictions))


def _write_label_file(path: Path, case: Case, classes: list[str]) -> None:
    if case.votes is not None:
        entries = np.argwhere(~np.isnan(case.votes)).tolist()
        votes = [
            (row, f'a{column}', classes[int(case.votes[row, column])]) for row, column in entries
        ]
        write_csv(path, ['index', 'annotator', 'label'], votes)
    elif case.candidates is not None:
        cells = ('|'.join(np.array(classes)[row]) for row in case.candidates)
        write_csv(path, ['index', 'candidates'], enumerate(cells))
