"""The ``probe`` benchmark: the accuracy of a linear classifier on extracted features."""

import csv
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

import mmpll
from benchmarks.markdown import Row, stream_table
from mmpll.devices import PRECISION_VARIABLE

_FOLD_COUNT = 10


def run_benchmark(
    comparison: str,
    directories: Sequence[Path],
    backbone: str | None,
    image_size: int,
    max_images: int | None,
) -> None:
    """Print one row of cross-validated accuracies for each data set.

    Args:
        comparison: 'precision' or 'encoding'.
        directories: Each contains ``train/`` and ``truth.csv``, with the columns ``image``,
            ``label`` and ``split``. Only the training images are used.
        backbone: Passed to ``extract_features``.
        image_size: Passed to ``extract_features``.
        max_images: The number of leading images to use, or None for all.
    """
    compare = _compare_precisions if comparison == 'precision' else _compare_encodings

    def iterate_rows() -> Iterator[Row]:
        for directory in directories:
            with (directory / 'truth.csv').open() as file:
                rows = [row for row in csv.DictReader(file) if row['split'] == 'train'][:max_images]
            paths = [directory / 'train' / row['image'] for row in rows]
            labels = np.array([row['label'] for row in rows])
            name = f'{directory.name}, {len(paths):,} images, {image_size} px'
            yield {'Data set': name, **compare(paths, labels, backbone, image_size)}

    stream_table(iterate_rows())


def _compare_precisions(
    paths: list[Path], labels: np.ndarray, backbone: str | None, image_size: int
) -> Row:
    features = []
    for precision in ('float32', 'auto'):
        with patch.dict(os.environ, {PRECISION_VARIABLE: precision}):
            features.append(normalize(mmpll.extract_features(paths, backbone, image_size)))
    exact, reduced = features
    return {
        'float32': _cross_validate(exact, exact, labels),
        'Default': _cross_validate(reduced, reduced, labels),
        'Default, applied to float32': _cross_validate(reduced, exact, labels),
        'Cosine': f'{(exact * reduced).sum(axis=1).mean():.3f}',
    }


def _compare_encodings(
    paths: list[Path], labels: np.ndarray, backbone: str | None, image_size: int
) -> Row:
    encodings = {
        '8 bits': lambda gray: gray,
        '11 bits': lambda gray: gray.astype(np.uint16) << 3,
        'Alpha on black': lambda gray: np.dstack([np.zeros_like(gray), gray]),
        'Alpha on white': lambda gray: np.dstack([np.full_like(gray, 255), gray]),
    }
    row = {}
    for name, encode in encodings.items():
        with tempfile.TemporaryDirectory() as directory:
            copies = [Path(directory, f'{index}.png') for index in range(len(paths))]
            for path, copy in zip(paths, copies, strict=True):
                Image.fromarray(encode(np.asarray(mmpll.load_image(path).convert('L')))).save(copy)
            features = normalize(mmpll.extract_features(copies, backbone, image_size))
        row[name] = _cross_validate(features, features, labels)
    return row


def _cross_validate(
    training_features: np.ndarray, held_out_features: np.ndarray, labels: np.ndarray
) -> str:
    correct_count = 0
    for train, held_out in KFold(_FOLD_COUNT, shuffle=True, random_state=0).split(labels):
        classifier = RidgeClassifier().fit(training_features[train], labels[train])
        correct_count += (classifier.predict(held_out_features[held_out]) == labels[held_out]).sum()
    return f'{100 * correct_count / len(labels):.1f}'
