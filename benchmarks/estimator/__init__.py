"""The ``estimator`` benchmark: label accuracy, test accuracy and calibration on fixed features."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.estimator.cases import CASES, build_case
from benchmarks.estimator.scale import measure_scaling
from benchmarks.estimator.scoring import score_contender
from benchmarks.markdown import Row, format_mean, stream_table
from mmpll.errors import check_choice

# The contender and the metric of each column.
_COLUMNS = {
    'Supervised': ('supervised', 'test'),
    'Test': ('estimator', 'test'),
    'Labels': ('estimator', 'labels'),
    'Settled': ('estimator', 'settled'),
    'Of those, correct': ('estimator', 'settled_correct'),
    'ECE': ('estimator', 'calibration'),
    'ECE, verified': ('verified', 'calibration'),
    'Seconds': ('estimator', 'seconds'),
}


def run_benchmark(
    work_dir: Path,
    case_names: Sequence[str] | None,
    seeds: Sequence[int],
    peers: Sequence[str],
    use_validation: bool,
) -> None:
    """Run or resume the cases, and print one table row for each, and their mean.

    Args:
        work_dir: Directory for the features and the results.
        case_names: Keys of ``CASES``, or 'scale'. Defaults to all of ``CASES``.
        seeds: Seeds of the simulated annotations and of training.
        peers: Other methods to run, with the first seed.
        use_validation: Whether to score a fifth of the training rows instead of the test rows.
    """
    work_dir, case_names = work_dir.absolute(), case_names or list(CASES)
    for name in case_names:
        check_choice('--cases', name, [*CASES, 'scale'])
    results_directory = work_dir / ('validation' if use_validation else 'test')
    results_directory.mkdir(parents=True, exist_ok=True)

    def load_metrics(case_name: str, contender: str, seed: int) -> dict[str, float]:
        path = results_directory / f'{case_name}.{contender}.{seed}.json'
        if not path.exists():
            case = build_case(case_name, seed, work_dir, use_validation)
            path.write_text(json.dumps(score_contender(contender, case, seed)))
        return json.loads(path.read_text())

    def iterate_rows() -> Iterator[Row]:
        tables = []
        for name in (name for name in case_names if name != 'scale'):
            tables.append(
                [
                    [load_metrics(name, contender, seed)[metric] for seed in seeds]
                    for contender, metric in _COLUMNS.values()
                ]
            )
            peer_metrics = {peer: load_metrics(name, peer, seeds[0]) for peer in peers}
            yield _format_row(name, np.array(tables[-1]), peer_metrics)
        if tables:
            yield _format_row('Mean', np.mean(tables, axis=0), {peer: {} for peer in peers})

    stream_table(iterate_rows())
    if 'scale' in case_names:
        stream_table(measure_scaling(work_dir))


def _format_row(name: str, table: np.ndarray, peer_metrics: dict[str, dict[str, float]]) -> Row:
    """Format a (columns, seeds) ``table``, and each peer's test accuracy and label accuracy."""
    row = {'Case': name}
    for column, values in zip(_COLUMNS, table, strict=True):
        has_spread = column in ('Test', 'Labels') and len(values) > 1
        row[column] = format_mean(values.mean(), values.std(ddof=1) if has_spread else None)
    for peer, metrics in peer_metrics.items():
        row[peer] = f'{metrics["test"]:.1f}, {metrics["labels"]:.1f}' if metrics else ''
    return row
