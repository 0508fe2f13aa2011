"""The data sets of the ``estimator`` benchmark, as feature vectors with true labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

import mmpll
from mmpll.files import get_data_directory, write_atomically
from mmpll.labels import read_csv, read_labels
from mmpll.labels.formats.matlab import read_true_labels

_IMAGE_SIZES = {'labelme': 168, 'cifar100_part': 126, 'flowers102': 140}
_CIFAR10_SIZES = {'train': 8000, 'test': 2000}
_FLOWERS_PER_CLASS = 100


@dataclass(frozen=True)
class Dataset:
    """N training rows, and test rows.

    Attributes:
        features: (N, D) feature vectors.
        targets: (N,) true class ids.
        source_rows: (N,) index of each row among the source's training rows.
        test_features: The test rows' feature vectors.
        test_targets: The test rows' true class ids.
        classes: The class names.
    """

    features: np.ndarray
    targets: np.ndarray
    source_rows: np.ndarray
    test_features: np.ndarray
    test_targets: np.ndarray
    classes: list[str]

    def select_rows(self, rows: np.ndarray | slice) -> 'Dataset':
        """Return a copy with only these training rows."""
        return replace(
            self,
            features=self.features[rows],
            targets=self.targets[rows],
            source_rows=self.source_rows[rows],
        )

    def hold_out_rows(self, is_held_out: np.ndarray) -> 'Dataset':
        """Return a copy whose test rows are replaced with the masked training rows."""
        return replace(
            self.select_rows(~is_held_out),
            test_features=self.features[is_held_out],
            test_targets=self.targets[is_held_out],
        )


def load_dataset(name: str, work_dir: Path) -> Dataset:
    """Load a data set from ``$MMPLL_DATA``. Features of images are stored in ``work_dir``."""
    if name in _IMAGE_SIZES:
        return _load_image_directory(name, work_dir)
    if name == 'cifar10':
        return _load_cifar10(work_dir)
    return _load_flowers(work_dir) if name == 'flowers' else _load_tabular(name)


def _load_image_directory(name: str, work_dir: Path) -> Dataset:
    directory = get_data_directory() / name
    rows = read_csv(directory / 'truth.csv')
    paths = [directory / row['split'] / row['image'] for row in rows]
    features = _load_features(work_dir / f'{name}.npy', lambda: paths, _IMAGE_SIZES[name])
    classes, targets = np.unique([row['label'] for row in rows], return_inverse=True)
    is_test = np.array([row['split'] == 'test' for row in rows])
    return _split_dataset(features, targets, classes.tolist(), is_test)


def _load_cifar10(work_dir: Path) -> Dataset:
    path = work_dir / 'cifar10-targets.npz'
    if not path.exists():
        from mmpll.datasets import Benchmark

        (work_dir / 'cifar10').mkdir(exist_ok=True)
        targets: list[int] = []
        for split, count in _CIFAR10_SIZES.items():
            source = Benchmark('cifar10', split)
            for sample in map(source.get_data_info, range(count)):
                Image.fromarray(sample['img']).save(work_dir / f'cifar10/{len(targets):05}.png')
                targets.append(sample['gt_label'])
        np.savez(path, targets=targets, classes=source.CLASSES)
    stored = np.load(path)
    features = _load_features(
        work_dir / 'cifar10.npy', lambda: sorted(work_dir.glob('cifar10/*.png')), 126
    )
    is_test = np.arange(len(features)) >= _CIFAR10_SIZES['train']
    return _split_dataset(features, stored['targets'], stored['classes'].tolist(), is_test)


def _load_flowers(work_dir: Path) -> Dataset:
    classes, directory = ['daisy', 'roses', 'tulips'], get_data_directory() / 'flowers'
    paths = [
        path
        for name in classes
        for path in sorted((directory / name).glob('*.jpg'))[::5][:_FLOWERS_PER_CLASS]
    ]
    features = _load_features(work_dir / 'flowers.npy', lambda: paths, 140)
    indices = np.arange(len(paths))
    return _split_dataset(features, indices // _FLOWERS_PER_CLASS, classes, indices % 2 == 1)


def _load_tabular(name: str) -> Dataset:
    path = get_data_directory() / f'tabular/{name}.mat'
    labels = read_labels(path)
    targets = read_true_labels(path, len(labels), len(labels.classes))
    assert labels.features is not None and targets is not None
    is_test = np.random.default_rng(0).permutation(len(labels)) % 5 == 0
    return _split_dataset(labels.features, np.asarray(targets), labels.classes, is_test)


def _split_dataset(
    features: np.ndarray, targets: np.ndarray, classes: list[str], is_test: np.ndarray
) -> Dataset:
    rows = np.arange(len(targets))
    return Dataset(features, targets, rows, features, targets, classes).hold_out_rows(is_test)


def _load_features(
    path: Path, list_images: Callable[[], list[Path]], image_size: int
) -> np.ndarray:
    if not path.exists():
        features = mmpll.extract_features(list_images(), image_size=image_size)
        with write_atomically(path) as temporary_path, temporary_path.open('wb') as file:
            np.save(file, features)
    return np.load(path)
