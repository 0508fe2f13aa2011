"""Run time of each command as a function of input size, and its startup time."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mmengine import Config

import mmpll
from benchmarks.harness import Harness, measure_seconds
from benchmarks.markdown import Row, format_gibibytes
from benchmarks.speed.inputs import (
    build_config,
    prepare_fitted_run,
    prepare_images,
    write_labels,
    write_vectors,
)
from mmpll.engine.config.loading import build_runner

TimedCall = Callable[[], Any]


def _build_train_config(sample_count: int) -> Config:
    overrides = {
        'work_dir': f'train-{sample_count}',
        'train_cfg.max_epochs': 1,
        'train_dataloader.batch_size': min(256, sample_count),
        'test_dataloader.dataset.indices': sample_count // 6,
    }
    return build_config('rivals', 'small-cnn', sample_count, overrides)


def _prepare_image_fit(sample_count: int) -> TimedCall:
    labels = prepare_images(sample_count, image_size=32) / 'labels.csv'
    return partial(mmpll.fit, labels, out=f'images-{sample_count}', backbone='small-cnn', epochs=1)


def _prepare_checkpoint_save(sample_count: int) -> TimedCall:
    cfg = build_config('nepll', 'small-cnn', sample_count, {'train_dataloader.batch_size': 16})
    cfg.train_cfg = {'by_epoch': False, 'max_iters': 1}
    cfg.param_scheduler = cfg.test_dataloader = cfg.test_cfg = cfg.test_evaluator = None
    runner = build_runner(cfg)
    runner.saves_results = False
    runner.train()
    return partial(runner.save_checkpoint, cfg.work_dir, 'timed.pth', save_param_scheduler=False)


def _prepare_comparison(sample_count: int) -> TimedCall:
    cfg, config_path = _build_train_config(sample_count), f'compared-{sample_count}.py'
    cfg.pop('work_dir')
    cfg.dump(config_path)
    options: dict[str, Any] = {'methods': ['cc'], 'seeds': [0], 'supervised': False, 'jobs': 1}
    return partial(mmpll.compare, config_path, f'compare-{sample_count}', **options)


def _find_vector_run() -> Path:
    return min(Path().glob('vectors-*/export')).parent


# Each command's base sample count, and a function that prepares the timed call for n samples.
# The order matters: later commands read the run directories of earlier ones.
_COMMANDS: dict[str, tuple[int, Callable[[int], TimedCall]]] = {
    'check, labels alone': (
        30_000,
        lambda n: partial(mmpll.check, write_labels(n, num_classes=100), open_images=False),
    ),
    'check, with images': (
        1000,
        lambda n: partial(mmpll.check, prepare_images(n, 32) / 'labels.csv'),
    ),
    'fit, images': (1000, _prepare_image_fit),
    'fit, vectors, Rivals': (
        3000,
        lambda n: partial(
            mmpll.fit, write_vectors(n), out=f'vectors-{n}', method='rivals', epochs=2
        ),
    ),
    'predict, images': (
        1000,
        lambda n: partial(mmpll.predict, f'images-{n}', prepare_images(n, 32)),
    ),
    'predict, vectors': (
        30_000,
        lambda n: partial(mmpll.predict, _find_vector_run(), write_vectors(n)),
    ),
    'report': (1000, lambda n: partial(mmpll.report, f'images-{n}')),
    'export': (1000, lambda n: partial(mmpll.export, f'images-{n}')),
    'train': (6000, lambda n: partial(mmpll.train, _build_train_config(n), dynamics=True)),
    'test': (6000, lambda n: partial(mmpll.test, _build_train_config(n), f'train-{n}/epoch_1.pth')),
    'plot': (6000, lambda n: partial(mmpll.plot, f'train-{n}')),
    'compare': (6000, _prepare_comparison),
    'saving a checkpoint': (6000, _prepare_checkpoint_save),
}
# These take several seconds at any input size.
_SKIPPED_IN_SMOKE_TEST = ('export', 'plot', 'compare')


def time_command(name: str, sample_count: int) -> float:
    """Return the duration of a command, excluding the preparation of its inputs."""
    _, prepare_call = _COMMANDS[name]
    return measure_seconds(prepare_call(sample_count))


def measure_scaling(harness: Harness) -> Iterator[Row]:
    """Time each command from Python, excluding imports, at a base size and at 10 times that."""
    for name, (sample_count, _) in _COMMANDS.items():
        if harness.tiny and name in _SKIPPED_IN_SMOKE_TEST:
            continue
        sample_count = harness.select_size(sample_count, 16)
        base_seconds, _ = harness.run_isolated(time_command, name, sample_count)
        scaled_seconds, peak_memory = harness.run_isolated(time_command, name, 10 * sample_count)
        yield {
            'Command': name,
            'Samples': f'{sample_count:,}',
            'Seconds': f'{base_seconds:.2f}',
            'Seconds at 10× samples': f'{scaled_seconds:.2f}',
            'Ratio': f'{scaled_seconds / base_seconds:.1f}',
            'Peak GiB': format_gibibytes(peak_memory),
        }


def _prepare_command_lines() -> dict[str, list[Any]]:
    """Return the interpreter arguments of each command. ``{}`` stands for the repetition index."""
    run_directory, image_directory = prepare_fitted_run('small-cnn', 32), prepare_images(12)
    _build_train_config(16).dump('one-step.py')
    return {
        'mmpll --help': ['-m', 'mmpll', '--help'],
        'mmpll check': ['-m', 'mmpll', 'check', image_directory / 'labels.csv'],
        'mmpll report': ['-m', 'mmpll', 'report', run_directory],
        'mmpll predict': ['-m', 'mmpll', 'predict', run_directory, image_directory],
        'mmpll train': ['-m', 'mmpll', 'train', 'one-step.py', '--work-dir', 'one-step-{}'],
        'For comparison, importing mmpretrain': ['-c', 'import mmpretrain.models'],
    }


def measure_startup(harness: Harness) -> Iterator[Row]:
    """Time each command in a new interpreter on 12 images, as the minimum of three runs."""
    command_lines, _ = harness.run_isolated(_prepare_command_lines)
    run_process = partial(subprocess.run, cwd=harness.work_dir, check=True, capture_output=True)
    for name, arguments in list(command_lines.items())[: harness.select_size(None, 2)]:
        commands = (
            [sys.executable, *(str(argument).format(index) for argument in arguments)]
            for index in range(3)
        )
        seconds = min(measure_seconds(run_process, command) for command in commands)
        yield {'Command': name, 'Seconds': f'{seconds:.2f}'}
