"""The ``estimator`` benchmark, on synthetic stand-ins for its data sets."""

import json
from pathlib import Path

import numpy as np

from benchmarks.cli import main
from benchmarks.estimator import cases
from benchmarks.estimator.datasets import Dataset
from benchmarks.estimator.peers import resolve_with_dawid_skene

from estimator_data import make_clusters, sample_votes


def test_benchmark_scores_the_validation_rows_and_resumes(monkeypatch, capsys):
    features, labels, _ = make_clusters([25] * 10)
    # The test rows are unusable, so any use of them would fail.
    dataset = Dataset(features, labels, np.arange(250), None, None, list('abcdefghij'))
    monkeypatch.setattr(cases, 'load_dataset', lambda *_: dataset)
    command = 'estimator work --cases constant-annotator missing --seeds 0 --validation'
    main([*command.split(), '--peers', 'dawid-skene'])
    metrics = json.loads(Path('work/validation/constant-annotator.estimator.0.json').read_text())
    assert metrics['test'] > 90 and metrics['labels'] > 90
    monkeypatch.setattr(cases, 'load_dataset', None)
    capsys.readouterr()
    main(command.split())
    names = [line.split('|')[1].strip() for line in capsys.readouterr().out.splitlines()[2:]]
    assert names == ['constant-annotator', 'missing', 'Mean']


def test_dawid_skene_follows_the_reliable_annotators():
    _, labels, rng = make_clusters([200] * 4)
    votes = sample_votes(labels, [0.95, 0.9, 0.25, 0.25, 0.25], rng).astype(float)
    assert (resolve_with_dawid_skene(votes, 4) == labels).mean() > 0.9
