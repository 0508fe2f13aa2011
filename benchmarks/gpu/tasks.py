"""The commands of the ``gpu`` benchmark."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmpll.comparison.digests import compute_file_digest
from mmpll.compat.configs import read_config
from mmpll.files import resolve_config_path

_DATASET_KEY = 'train_dataloader.dataset'
_TINY_OVERRIDES = {
    'train_cfg.max_epochs': 3,
    'train_dataloader.batch_size': 8,
    f'{_DATASET_KEY}.dataset.name': 'demo',
    f'{_DATASET_KEY}.dataset.indices': 32,
    f'{_DATASET_KEY}.candidates.teacher.epochs': 1,
    'test_dataloader.dataset.name': 'demo',
    'test_dataloader.dataset.indices': 32,
    'model.backbone.base_channels': 8,
    'model.backbone.stem_channels': 8,
}


@dataclass(frozen=True)
class Task:
    """A Python command that runs in the repository root.

    Attributes:
        name: Its key in ``results.json``.
        arguments: The arguments of the interpreter.
        is_training: Whether the command is ``mmpll train``, which can stop and resume.
        settings: What determines its result, without paths. It must not change between calls.
    """

    name: str
    arguments: list[str]
    is_training: bool = False
    settings: dict[str, Any] = field(default_factory=dict)


def list_tasks(candidates: Path | None, schedule_fraction: float, tiny: bool) -> list[Task]:
    """Return all tasks in order of priority. The arguments are those of ``run_benchmark``."""
    pytest = ['-m', 'pytest', '-q', '-p', 'no:cacheprovider', *['--numprocesses=0'] * tiny]
    speed = ['-m', 'benchmarks', 'speed', *['--tiny'] * tiny, '--only']
    published_methods = 'nepll', 'able', 'proden', 'cc'
    return [
        Task('tests', [*pytest, 'tests/engine/runners/test_cuda.py'], settings={'tiny': tiny}),
        Task('throughput', [*speed, 'papers', 'one-rank'], settings={'tiny': tiny}),
        *(
            _make_training_task(name, candidates, schedule_fraction, tiny)
            for name in published_methods
        ),
        _make_training_task('rivals', candidates, 1, tiny),
        Task('pipelines', [*speed, 'accuracy'], settings={'tiny': tiny}),
    ]


def _make_training_task(
    method: str, candidates: Path | None, schedule_fraction: float, tiny: bool
) -> Task:
    config = f'mmpll::{method}/{method}_resnet18_cifar10-id.py'
    full_epoch_count = read_config(resolve_config_path(config)).train_cfg.max_epochs
    overrides = {'train_cfg.max_epochs': max(1, round(schedule_fraction * full_epoch_count))}
    overrides |= _TINY_OVERRIDES if tiny else {}
    arguments = ['-m', 'mmpll', 'train', config, '--cfg-options']
    arguments += [f'{key}={value}' for key, value in overrides.items()]
    if candidates:
        arguments += ['--candidates', str(candidates.absolute())]
    settings = {'config': config, **overrides, 'candidates': compute_file_digest(candidates)}
    return Task(method, arguments, is_training=True, settings=settings)
