"""The cases of the ``estimator`` benchmark: data sets with real or simulated annotations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.estimator.datasets import Dataset, load_dataset
from mmpll.files import get_data_directory
from mmpll.labels import read_csv, read_labels
from mmpll.labels.generators import compute_uniform_probabilities, sample_candidates

Generator = np.random.Generator
# Truck to automobile, bird to airplane, deer to horse, and cat and dog to each other.
_CIFAR10_FLIPS = np.array([0, 1, 0, 5, 7, 3, 6, 7, 8, 1])
_BURST_LENGTH = 5


@dataclass(frozen=True)
class Case:
    """A data set with either candidate sets or votes.

    Attributes:
        dataset: The feature vectors and the true labels of N training rows.
        candidates: (N, C) candidate mask.
        votes: (N, annotators) class ids, with NaN where there is no vote.
    """

    dataset: Dataset
    candidates: np.ndarray | None = None
    votes: np.ndarray | None = None


def _read_crowd_votes(name: str, dataset: Dataset, rng: Generator) -> Case:
    rows = read_csv(get_data_directory() / name / 'votes.csv')
    annotators, columns = np.unique([row['annotator'] for row in rows], return_inverse=True)
    images = [int(Path(row['image']).stem) for row in rows]
    votes = np.full((max(images) + 1, len(annotators)), np.nan)
    votes[images, columns] = [dataset.classes.index(row['label']) for row in rows]
    return Case(dataset, votes=votes[dataset.source_rows])


def _read_cifar10n(dataset: Dataset, rng: Generator) -> Case:
    rows = read_csv(get_data_directory() / 'cifar10n/votes.csv')
    names = ([*rows[row].values()][1:] for row in dataset.source_rows)
    return Case(
        dataset, votes=np.array([[*map(dataset.classes.index, row)] for row in names], float)
    )


def _read_frozen_sets(file_name: str, dataset: Dataset, rng: Generator) -> Case:
    mask = read_labels(get_data_directory() / file_name).mask()
    return Case(dataset, mask[dataset.source_rows])


def _get_exact_sets(dataset: Dataset, labels: np.ndarray | None = None) -> np.ndarray:
    labels = dataset.targets if labels is None else labels
    return labels[:, None] == np.arange(len(dataset.classes))


def _sample_uniform_sets(q: float, dataset: Dataset, rng: Generator, miss: float = 0) -> Case:
    probabilities = compute_uniform_probabilities(dataset.targets, len(dataset.classes), q)
    return Case(dataset, sample_candidates(dataset.targets, probabilities, rng, miss))


def _sample_similar_classes(rate: float, dataset: Dataset, rng: Generator) -> Case:
    """Sample false candidates from a linear discriminant on a random projection."""
    projected = dataset.features @ rng.normal(size=(dataset.features.shape[1], 48))
    teacher = LinearDiscriminantAnalysis().fit(projected, dataset.targets)
    logits = np.where(_get_exact_sets(dataset), -np.inf, teacher.decision_function(projected))
    probabilities = np.minimum(1, rate * softmax(logits, axis=1))
    return Case(dataset, sample_candidates(dataset.targets, probabilities, rng))


def _flip_labels(dataset: Dataset, rng: Generator) -> Case:
    targets = dataset.targets
    labels = np.where(rng.random(len(targets)) < 0.3, _CIFAR10_FLIPS[targets], targets)
    return Case(dataset, _get_exact_sets(dataset, labels))


def _sample_labels(dataset: Dataset, accuracy: float, rng: Generator) -> np.ndarray:
    targets, class_count = dataset.targets, len(dataset.classes)
    wrong_labels = (targets + rng.integers(1, class_count, len(targets))) % class_count
    return np.where(rng.random(len(targets)) < accuracy, targets, wrong_labels)


def _sample_mostly_wrong_labels(dataset: Dataset, rng: Generator) -> Case:
    return Case(dataset, _get_exact_sets(dataset, _sample_labels(dataset, 0.4, rng)))


def _add_constant_annotator(dataset: Dataset, rng: Generator) -> Case:
    votes = _sample_labels(dataset, 0.95, rng)
    return Case(dataset, votes=np.stack([votes, np.full(len(votes), 3.0)], axis=1))


def _sample_family_labels(dataset: Dataset, rng: Generator) -> Case:
    rows = read_csv(get_data_directory() / 'cifar100_part/truth.csv')
    family_by_class = {row['label']: row['family'] for row in rows}
    families = np.array([family_by_class[name] for name in dataset.classes])
    is_exact = rng.random((len(dataset.targets), 1)) < 0.05
    family_sets = families[dataset.targets, None] == families
    return Case(dataset, np.where(is_exact, _get_exact_sets(dataset), family_sets))


def _merge_roses_and_tulips(dataset: Dataset, rng: Generator) -> Case:
    candidates, targets = _get_exact_sets(dataset), dataset.targets
    candidates[(targets == 1) | (targets == 2) & (rng.random(len(targets)) < 0.5), 1:] = True
    return Case(dataset, candidates)


def _simulate_bursts(dataset: Dataset, rng: Generator) -> Case:
    """Repeat each row with a small perturbation. All copies have one label, which may be wrong."""
    rows = np.arange(len(dataset.targets)).repeat(_BURST_LENGTH)
    labels, bursts = _sample_labels(dataset, 0.8, rng)[rows], dataset.select_rows(rows)
    noise = rng.standard_normal(bursts.features.shape, np.float32) * dataset.features.std(axis=0)
    bursts = replace(bursts, features=bursts.features + 0.2 * noise)
    return Case(bursts, _get_exact_sets(bursts, labels))


def _sample_complementary_labels(dataset: Dataset, rng: Generator) -> Case:
    return Case(dataset, ~_get_exact_sets(dataset, _sample_labels(dataset, 0, rng)))


def _remove_most_labels(dataset: Dataset, rng: Generator) -> Case:
    is_unlabelled = rng.random((len(dataset.targets), 1)) < 0.9
    return Case(dataset, _get_exact_sets(dataset) | is_unlabelled)


def _keep_first_rows(count: int, dataset: Dataset, rng: Generator) -> Dataset:
    return dataset.select_rows(slice(count))


def _make_imbalanced(ratio: float, dataset: Dataset, rng: Generator) -> Dataset:
    """Subsample the training rows, so that the largest class has ``ratio`` times the smallest."""
    fractions = rng.permutation(np.geomspace(1, 1 / ratio, len(dataset.classes)))
    return dataset.select_rows(rng.random(len(dataset.targets)) < fractions[dataset.targets])


def _weaken_features(dataset: Dataset, rng: Generator) -> Dataset:
    """Project the features to 24 random directions."""
    projection = rng.standard_normal((dataset.features.shape[1], 24), np.float32)
    return replace(
        dataset,
        features=dataset.features @ projection,
        test_features=dataset.test_features @ projection,
    )


_make_long_tail = partial(_make_imbalanced, 20)
_teacher_sets = partial(_read_frozen_sets, 'candidates/cifar10_id_nepll.csv')
_Annotate = Callable[[Dataset, Generator], Case]
_Transform = Callable[[Dataset, Generator], Dataset]
# Each case's data set, the transforms that are applied to it, and the source of its annotations.
CASES: dict[str, tuple[str, list[_Transform], _Annotate]] = {
    'labelme': ('labelme', [], partial(_read_crowd_votes, 'labelme')),
    'cifar10n': ('cifar10', [], _read_cifar10n),
    'cifar100n': ('cifar100_part', [], partial(_read_crowd_votes, 'cifar100_part')),
    'cifar10-resnet-sets': ('cifar10', [], _teacher_sets),
    'cifar10-cnn-sets': ('cifar10', [], partial(_read_frozen_sets, 'candidates/cifar10_id.csv')),
    'cifar10-flips': ('cifar10', [partial(_keep_first_rows, 2000)], _flip_labels),
    'constant-annotator': ('cifar10', [partial(_keep_first_rows, 1000)], _add_constant_annotator),
    'cifar100-families': ('cifar100_part', [], _sample_family_labels),
    'cifar100-uniform': ('cifar100_part', [], partial(_sample_uniform_sets, 0.2)),
    'cifar100-similar': ('cifar100_part', [], partial(_sample_similar_classes, 2.5)),
    'cifar100-tail': ('cifar100_part', [_make_long_tail], partial(_sample_uniform_sets, 0.05)),
    'flowers102-uniform': ('flowers102', [], partial(_sample_uniform_sets, 0.3)),
    'flowers102-similar': ('flowers102', [], partial(_sample_similar_classes, 2.5)),
    **{
        name: (name, [], partial(_read_frozen_sets, f'tabular/{name}.mat'))
        for name in ('Lost', 'MSRCv2', 'BirdSong')
    },
    'never-alone': ('flowers', [], _merge_roses_and_tulips),
    'bursts': ('cifar10', [partial(_keep_first_rows, 600)], _simulate_bursts),
    'tail-resnet-sets': ('cifar10', [_make_long_tail], _teacher_sets),
    'tail-votes': ('cifar10', [_make_long_tail], _read_cifar10n),
    'weak-tail': (
        'cifar10',
        [_make_long_tail, _weaken_features],
        partial(_sample_uniform_sets, 0.2),
    ),
    'weak-votes': ('cifar10', [partial(_make_imbalanced, 2.5), _weaken_features], _read_cifar10n),
    'exact': ('cifar100_part', [partial(_keep_first_rows, 3000)], partial(_sample_uniform_sets, 0)),
    'weak-exact': ('BirdSong', [], partial(_sample_uniform_sets, 0)),
    'mostly-wrong': ('cifar10', [partial(_keep_first_rows, 4000)], _sample_mostly_wrong_labels),
    'missing': (
        'cifar10',
        [partial(_keep_first_rows, 2000)],
        partial(_sample_uniform_sets, 0.3, miss=0.2),
    ),
    'complementary': ('cifar10', [partial(_keep_first_rows, 4000)], _sample_complementary_labels),
    'few-labels': ('cifar10', [partial(_keep_first_rows, 2000)], _remove_most_labels),
}


def build_case(name: str, seed: int, work_dir: Path, use_validation: bool) -> Case:
    """Build a case.

    Args:
        name: A key of ``CASES``.
        seed: The seed of the subsampling and of the simulated annotations.
        work_dir: The directory of the stored features.
        use_validation: Whether a fifth of the training rows replaces the test rows.
    """
    dataset_name, transforms, annotate = CASES[name]
    dataset, rng = load_dataset(dataset_name, work_dir), np.random.default_rng(seed)
    if use_validation:
        dataset = dataset.hold_out_rows(np.arange(len(dataset.targets)) % 5 == 4)
    for transform in transforms:
        dataset = transform(dataset, rng)
    return annotate(dataset, rng)
