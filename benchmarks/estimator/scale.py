"""The estimator's time and memory on large synthetic inputs."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mmpll
from benchmarks.harness import Harness
from benchmarks.markdown import Row, format_gibibytes

_SHAPES = (3000, 1000), (3000, 10_000), (200_000, 1000)
_FEATURE_DIM, _SET_SIZE = 384, 3


def measure_scaling(work_dir: Path) -> Iterator[Row]:
    """Yield one row per input shape, each measured in a new process."""
    for shape in _SHAPES:
        (seconds, accuracy), memory = Harness(work_dir, tiny=False).run_isolated(
            _fit_clusters, *shape
        )
        yield {
            'Rows': f'{shape[0]:,}',
            'Classes': f'{shape[1]:,}',
            'Seconds': f'{seconds:.0f}',
            'Peak GiB': format_gibibytes(memory),
            'Labels': f'{100 * accuracy:.1f}',
        }


def _fit_clusters(row_count: int, class_count: int) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    sets = rng.integers(class_count, size=(row_count, _SET_SIZE))
    centers = 0.5 * rng.standard_normal((class_count, _FEATURE_DIM), np.float32)
    features = rng.standard_normal((row_count, _FEATURE_DIM), np.float32)
    features += centers[sets[:, 0]]
    start = time.perf_counter()
    model = mmpll.PartialLabelClassifier(random_state=0).fit(features, sets)
    return time.perf_counter() - start, float((model.labels_ == sets[:, 0]).mean())
