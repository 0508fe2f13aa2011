"""The ``fit`` benchmark: time and label quality of ``mmpll fit`` on public data."""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import mmpll
from benchmarks.flowers import PARENT_BY_CLASS, sample_partial_label
from benchmarks.harness import measure_seconds
from benchmarks.markdown import format_table
from mmpll.labels import read_csv, read_labels, write_csv
from mmpll.labels.formats.matlab import read_true_labels


class FitInputs(NamedTuple):
    """A prepared case.

    Attributes:
        options: Keyword arguments for ``mmpll.fit``.
        train_labels: True class name of each training sample, by sample name.
        test_labels: True class name of each held-out image, by its path in ``work_dir/unseen``.
    """

    options: dict[str, Any]
    train_labels: dict[str, str]
    test_labels: dict[str, str]


def prepare_flowers(source: Path, work_dir: Path) -> FitInputs:
    """Hold out 20% of the images in ``source``, and write simulated labels for the others."""
    rng, paths = random.Random(0), sorted(source.glob('*/*.jpg'))
    train_labels = {f'{path.parent.name}/{path.name}': path.parent.name for path in paths}
    test_images = rng.sample(list(train_labels), len(train_labels) // 5)
    test_labels = {image: train_labels.pop(image) for image in test_images}
    label_path, hierarchy_path = work_dir / 'labels.csv', work_dir / 'families.csv'
    rows = [(image, sample_partial_label(label, rng)) for image, label in train_labels.items()]
    write_csv(label_path, ['image', 'candidates'], rows)
    write_csv(hierarchy_path, ['class', 'parent'], PARENT_BY_CLASS.items())
    for image in test_labels:
        destination = work_dir / 'unseen' / image
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_bytes((source / image).read_bytes())
    options = {'labels': label_path, 'images': source, 'hierarchy': hierarchy_path}
    return FitInputs(options, train_labels, test_labels)


def prepare_cifar10n(source: Path, work_dir: Path) -> FitInputs:
    """Write CIFAR-10's images as PNG files, and the votes in ``source`` as a label file."""
    from mmpll.datasets import Benchmark

    dataset, train_labels, votes = Benchmark('cifar10'), {}, []
    label_path, image_directory = work_dir / 'labels.csv', work_dir / 'images'
    image_directory.mkdir(parents=True, exist_ok=True)
    for row in read_csv(source):
        index = int(row.pop('index'))
        sample, image = dataset.get_data_info(index), f'{index:05}.png'
        if not (image_directory / image).exists():
            Image.fromarray(sample['img']).save(image_directory / image)
        train_labels[image] = dataset.CLASSES[sample['gt_label']]
        votes += [(image, annotator, label) for annotator, label in row.items()]
    write_csv(label_path, ['image', 'annotator', 'label'], votes)
    return FitInputs({'labels': label_path, 'images': image_directory}, train_labels, {})


def prepare_crowd(source: Path, work_dir: Path) -> FitInputs:
    """Read a directory with ``train/``, ``test/``, ``votes.csv`` and ``truth.csv``."""
    labels: dict[str, dict[str, str]] = {'train': {}, 'test': {}}
    for row in read_csv(source / 'truth.csv'):
        labels[row['split']][row['image']] = row['label']
    shutil.copytree(source / 'test', work_dir / 'unseen', dirs_exist_ok=True)
    options = {'labels': source / 'votes.csv', 'images': source / 'train'}
    return FitInputs(options, labels['train'], labels['test'])


def prepare_vectors(source: Path, work_dir: Path) -> FitInputs:
    """Read the true labels of the .mat file ``source``."""
    labels = read_labels(source)
    targets = read_true_labels(source, len(labels), len(labels.classes))
    if targets is None:
        raise SystemExit(f'{source} has no variable "target", which must contain the true labels.')
    train_labels = {str(index): labels.classes[target] for index, target in enumerate(targets)}
    return FitInputs({'labels': source}, train_labels, {})


_PREPARE_FUNCTIONS = {
    'flowers': prepare_flowers,
    'cifar10n': prepare_cifar10n,
    'crowd': prepare_crowd,
    'vectors': prepare_vectors,
}


def compute_calibration_error(
    confidence: np.ndarray, is_correct: np.ndarray, bin_count: int = 15
) -> float:
    """Return the expected calibration error over ``bin_count`` bins of equal width."""
    bin_indices = (confidence * bin_count).astype(int).clip(max=bin_count - 1)
    gaps = np.bincount(bin_indices, confidence - is_correct)
    return float(np.abs(gaps).sum() / len(is_correct))


def score_labels(run_directory: Path, train_labels: dict[str, str]) -> dict[str, float]:
    """Return the metrics of a run's ``review.csv`` against the true labels, as fractions."""
    review = [row for row in read_csv(run_directory / 'review.csv') if row['image'] in train_labels]
    is_correct = np.array([row['label'] == train_labels[row['image']] for row in review])
    confidence = np.array([float(row['confidence']) for row in review])
    is_error = ~is_correct
    return {
        'Label error rate': 1 - is_correct.mean(),
        'Calibration error': compute_calibration_error(confidence, is_correct),
        'Errors in the first 10% of review.csv': is_error[: len(review) // 10].sum()
        / is_error.sum(),
    }


def compute_crowdlab_error_rate(
    run_directory: Path, train_labels: dict[str, str], seed: int
) -> float:
    """Return the label error rate of cleanlab's CROWDLAB on a run's features and votes."""
    import pandas as pd

    from benchmarks.estimator.peers import resolve_with_cleanlab
    from mmpll.deploy.predictor import Predictor

    predictor = Predictor(run_directory)
    classes = predictor.classes
    table = pd.read_csv(run_directory / 'inputs/votes.csv')
    images = table.image.unique()
    votes = table.pivot(index='image', columns='annotator', values='label').loc[images]
    paths = [run_directory.parent / 'images' / image for image in images]
    features = mmpll.extract_features(paths, image_size=predictor.input_shape[-1])
    labels = resolve_with_cleanlab(features, votes.map(classes.index).to_numpy(float), seed)
    return float((labels != [classes.index(train_labels[image]) for image in images]).mean())


def run_benchmark(
    case: str,
    source: Path,
    work_dir: Path,
    *,
    seeds: Sequence[int],
    method: str | None = None,
    image_size: int | None = None,
    crowdlab: bool = False,
    resume: bool = False,
) -> None:
    """Run ``mmpll.fit`` once per seed, and print its time and metrics.

    Args:
        case: 'flowers', 'cifar10n', 'crowd' or 'vectors'.
        source: The case's image directory, CSV file of votes or .mat file.
        work_dir: Directory for the generated inputs and the runs.
        seeds: Random seeds.
        method: Passed to ``mmpll.fit``.
        image_size: Passed to ``mmpll.fit``.
        crowdlab: Whether to also score CROWDLAB, which requires votes and cleanlab.
        resume: Whether to resume existing runs. The time then covers only the remainder.
    """
    options, train_labels, test_labels = _PREPARE_FUNCTIONS[case](source, work_dir)
    options |= {'method': method, 'image_size': image_size, 'resume': resume}
    rows = []
    for seed in seeds:
        run_directory = work_dir / f'{method or "default"}-{seed}'
        seconds = measure_seconds(mmpll.fit, out=run_directory, seed=seed, **options)
        metrics = score_labels(run_directory, train_labels)
        if crowdlab:
            error_rate = compute_crowdlab_error_rate(run_directory, train_labels, seed)
            metrics['CROWDLAB error rate'] = error_rate
        if test_labels:
            predictions = mmpll.predict(run_directory, work_dir / 'unseen')
            metrics['Test accuracy'] = np.mean(
                [prediction.label == test_labels[prediction.image] for prediction in predictions]
            )
        row = {'Case': case, 'Seed': str(seed), 'Seconds': f'{seconds:.0f}'}
        rows.append(row | {name: f'{value:.2%}' for name, value in metrics.items()})
        # The output of mmpll.fit would split a streamed table, so all rows are printed again.
        print(f'\n{format_table(rows)}\n', flush=True)
