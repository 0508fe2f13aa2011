"""Argument parser and dispatch for all benchmarks.

Each subcommand is a module of this package whose ``run_benchmark`` takes the parsed options as
keyword arguments. Only that module is imported, because imports affect the measured time and
peak memory.
"""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

SPEED_SECTIONS = (
    'papers',
    'one-rank',
    'methods',
    'loading',
    'features',
    'extraction',
    'extraction-growth',
    'predict',
    'growth',
    'start-up',
    'accuracy',
)
GPU_TASKS = ('tests', 'throughput', 'nepll', 'able', 'proden', 'cc', 'rivals', 'pipelines')
SUITE_CASES = ('a', 'b', 'c', 'd', 'e', 'f', 'g', 'Lost', 'MSRCv2', 'BirdSong', 'labels')

_FIT_DETAILS = """\
flowers   SOURCE is TensorFlow's flower_photos directory. Coarse and ambiguous labels are
          sampled at random, and 20% of the images are held out for testing.
cifar10n  SOURCE is a CSV file of CIFAR-10N's votes: `index`, then a class name from each of
          three annotators. CIFAR-10 is read from $MMPLL_DATA.
crowd     SOURCE is a directory with train/, test/, votes.csv (image, annotator, label) and
          truth.csv (image, label, split).
vectors   SOURCE is a .mat file with the true labels in `target`, such as Lost.mat."""
_SUITE_DETAILS = """\
$MMPLL_DATA must contain fashion_mnist, cifar10, cifar10n, flowers and tabular. The case `labels`
resolves CIFAR-10N's votes with `mmpll fit` and with cleanlab, which must be installed.
Repeating the command resumes it. docs/rivals.md describes the cases."""


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of ``python -m benchmarks``."""
    parser = argparse.ArgumentParser(prog='python -m benchmarks', description='Benchmark mmpll.')
    subparsers = parser.add_subparsers(dest='subcommand', metavar='SUBCOMMAND', required=True)

    def add_subcommand(name: str, summary: str, details: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(
            name,
            help=summary,
            description=f'{summary}\n\n{details}',
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    speed = add_subcommand(
        'speed',
        'Measure the throughput and peak memory of training, loading and the commands.',
        'docs/speed.md describes the sections and the columns.',
    )
    speed.add_argument(
        '--only',
        dest='sections',
        nargs='+',
        choices=SPEED_SECTIONS,
        default=SPEED_SECTIONS,
        metavar='PART',
        help='sections to run, from %(choices)s (default: all)',
    )
    speed.add_argument('--tiny', action='store_true', help='smoke test with minimal sizes')

    gpu = add_subcommand(
        'gpu',
        'Run the CUDA tests, the throughput benchmark and CIFAR-10 training within a time budget.',
        'Repeating the command continues it. docs/speed.md describes the tasks.',
    )
    gpu.add_argument('output_directory', type=Path, metavar='OUT', help='directory for the results')
    gpu.add_argument('--minutes', type=float, default=9, help='time budget (default: %(default)s)')
    gpu.add_argument(
        '--only',
        dest='task_names',
        nargs='+',
        choices=GPU_TASKS,
        default=GPU_TASKS,
        metavar='TASK',
        help='tasks to run, from %(choices)s (default: all)',
    )
    gpu.add_argument('--candidates', type=Path, metavar='FILE', help='label file for CIFAR-10')
    gpu.add_argument(
        '--schedule-fraction',
        type=float,
        default=0.1,
        help="fraction of each paper's epochs to train for (default: %(default)s)",
    )
    gpu.add_argument('--tiny', action='store_true', help='smoke test with minimal sizes')

    fit = add_subcommand(
        'fit', 'Time `mmpll fit` on public data, and score it against true labels.', _FIT_DETAILS
    )
    fit.add_argument('case', choices=('flowers', 'cifar10n', 'crowd', 'vectors'))
    fit.add_argument('source', type=Path, metavar='SOURCE', help='input data, as described above')
    fit.add_argument('work_dir', type=Path, metavar='WORK', help='directory for inputs and runs')
    fit.add_argument('--seeds', type=int, nargs='+', default=[0], help='default: %(default)s')
    fit.add_argument('--method', help='passed to `mmpll fit`')
    fit.add_argument('--image-size', type=int, help='passed to `mmpll fit`')
    fit.add_argument(
        '--crowdlab', action='store_true', help='also resolve the votes of cifar10n with cleanlab'
    )
    fit.add_argument(
        '--resume', action='store_true', help='resume existing runs, and time only the remainder'
    )

    probe = add_subcommand(
        'probe',
        'Measure the accuracy of a linear classifier on extracted features.',
        'Each DIRECTORY contains train/ and truth.csv, with the columns image, label and split.',
    )
    probe.add_argument('comparison', choices=('precision', 'encoding'))
    probe.add_argument('directories', type=Path, nargs='+', metavar='DIRECTORY')
    probe.add_argument('--backbone', help='passed to `mmpll extract-features`')
    probe.add_argument('--image-size', type=int, default=168, help='default: %(default)s')
    probe.add_argument('--max-images', type=int, help='default: all')

    scale = add_subcommand(
        'scale',
        'Measure per-sample state and the communication between ranks at ImageNet size.',
        'docs/distributed.md describes the results.',
    )
    for flag, name, default, description in [
        ('--samples', 'sample_count', 1_281_167, 'number of samples'),
        ('--classes', 'num_classes', 1000, 'number of classes'),
        ('--candidates', 'set_size', 10, 'candidates per sample'),
        ('--batch-size', 'batch_size', 64, 'batch size per rank'),
    ]:
        description += ' (default: %(default)s)'
        scale.add_argument(flag, dest=name, type=int, default=default, help=description)
    scale.add_argument(
        '--ranks',
        dest='rank_counts',
        type=int,
        nargs='*',
        default=[2, 4],
        help='numbers of ranks for which to measure communication (default: %(default)s)',
    )

    suite = add_subcommand(
        'suite', 'Compare Rivals with the published methods at equal training time.', _SUITE_DETAILS
    )
    suite.add_argument(
        'work_dir', type=Path, metavar='WORK', help='directory for features and runs'
    )
    suite.add_argument(
        '--cases',
        dest='case_names',
        nargs='+',
        choices=SUITE_CASES,
        default=SUITE_CASES,
        metavar='CASE',
        help='cases to run, from %(choices)s (default: all)',
    )
    suite.add_argument(
        '--seeds', type=int, nargs='+', default=[0, 1, 2], help='default: %(default)s'
    )
    suite.add_argument('--jobs', type=int, help='number of concurrent runs')
    suite.add_argument(
        '--sets',
        dest='sets_directory',
        type=Path,
        metavar='SETS',
        help='directory that contains fashion_mnist_id.csv and cifar10_id.csv',
    )
    suite.add_argument(
        '--ablate',
        action='store_true',
        help='disable each component of Rivals in turn, and score on validation data only',
    )

    estimator = add_subcommand(
        'estimator',
        'Compare the estimator with supervised training and other methods on fixed features.',
        'Repeating the command resumes it. docs/estimator.md describes the cases and the data.',
    )
    estimator.add_argument(
        'work_dir', type=Path, metavar='WORK', help='directory for features and results'
    )
    estimator.add_argument(
        '--cases',
        dest='case_names',
        nargs='+',
        metavar='CASE',
        help="default: all; 'scale' measures the time and memory of large inputs",
    )
    estimator.add_argument(
        '--seeds', type=int, nargs='+', default=[0, 1, 2], help='default: %(default)s'
    )
    estimator.add_argument(
        '--peers',
        nargs='+',
        default=[],
        metavar='NAME',
        help='cleanlab, dawid-skene, or methods of `mmpll fit`, run with the first seed',
    )
    estimator.add_argument(
        '--validation',
        dest='use_validation',
        action='store_true',
        help='score a fifth of the training rows instead of the test rows',
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand given in ``arguments``, which defaults to ``sys.argv[1:]``."""
    options = vars(build_parser().parse_args(arguments))
    import_module(f'benchmarks.{options.pop("subcommand")}').run_benchmark(**options)
