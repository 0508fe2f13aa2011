"""The ``speed`` benchmark: throughput and peak memory of training, loading and the commands.

The baselines are mmpretrain's per-sample pipeline and the backbone alone. Each measurement runs
in a separate process. ``docs/speed.md`` describes the columns.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

import mmpll.engine  # noqa: F401 (must import mmpretrain first, to suppress its warnings)
from benchmarks.harness import Harness
from benchmarks.markdown import stream_table
from benchmarks.speed import commands, extraction, images, training
from mmpll.devices import describe_device
from mmpll.files import get_data_directory

# Each function's docstring is printed as the caption of its table.
_SECTIONS = {
    'papers': training.measure_paper_methods,
    'one-rank': training.measure_distributed_overhead,
    'methods': training.measure_other_methods,
    'loading': images.measure_loading,
    'features': images.measure_feature_caching,
    'extraction': extraction.measure_extraction,
    'extraction-growth': extraction.measure_extraction_scaling,
    'predict': images.measure_prediction,
    'growth': commands.measure_scaling,
    'start-up': commands.measure_startup,
    'accuracy': training.measure_accuracy,
}


def run_benchmark(sections: Sequence[str], tiny: bool) -> None:
    """Print one table per section.

    Args:
        sections: Names of the sections to run, in order.
        tiny: Whether to use the sizes of a smoke test.
    """
    # The child processes have a different working directory.
    os.environ['MMPLL_DATA'] = str(get_data_directory().absolute())
    print(f'torch {torch.__version__} on {describe_device()}.')
    if tiny:
        print('Smoke test: the sizes differ from the captions, and the results are not meaningful.')
    with tempfile.TemporaryDirectory() as directory:
        for name in sections:
            print(f'\n## {name}\n\n{_SECTIONS[name].__doc__}\n', flush=True)
            stream_table(_SECTIONS[name](Harness(Path(directory), tiny)))
