"""The resumable GPU benchmark, on a CPU."""

import json
import re
import shutil
import sys
import time
from pathlib import Path

import pytest
import torch

from benchmarks.cli import GPU_TASKS
from benchmarks.gpu import execution
from benchmarks.gpu.checkpoints import compact_checkpoint
from benchmarks.gpu.tasks import Task, list_tasks
from mmpll.errors import Interrupted

from support import (
    NEPLL,
    ROOT,
    assert_identical,
    load_last_checkpoint,
    make_signal_hook,
    run_command,
    train_runner,
)


def run_tasks(tasks, seconds=120):
    deadline = time.monotonic() + execution.SHUTDOWN_SECONDS + seconds
    results = execution.run_tasks(tasks, Path('out').absolute(), deadline)
    assert results == json.loads(Path('out/results.json').read_text())
    return {name: result['status'] for name, result in results.items()}


@pytest.mark.slow
def test_tiny_benchmark_records_tests_throughput_and_accuracy():
    command = sys.executable, '-m', 'benchmarks', 'gpu', Path('out').absolute(), '--tiny', '--only'
    process = run_command(
        *command, 'pipelines', 'able', 'throughput', 'tests', PYTHONPATH=str(ROOT)
    )
    assert process.returncode == 0, process.stdout + process.stderr
    results = json.loads(Path('out/results.json').read_text())
    assert list(results) == ['tests', 'throughput', 'able', 'pipelines']
    assert re.search(r'\| nepll, resnet18, stage 2 +\| +\d', results['throughput']['output'])
    assert re.search(r'\| nepll, stage 2 +\| +\d', results['throughput']['output'])
    assert re.search(r'\| able +\| +\d', results['pipelines']['output'])
    assert results['able']['metrics'] == json.loads(Path('out/able/metrics.json').read_text())


def test_schedule_fraction_shortens_only_the_published_methods():
    tasks = list_tasks(None, 0.1, tiny=False)
    assert tuple(task.name for task in tasks) == GPU_TASKS
    epoch_counts = [task.settings['train_cfg.max_epochs'] for task in tasks if task.is_training]
    assert epoch_counts == [45, 50, 45, 45, 180]


def test_second_call_repeats_only_unfinished_tasks():
    def make_task(name, code='pass', **settings):
        counter = Path(name).absolute()
        return Task(
            name, ['-c', f'open({str(counter)!r}, "a").write("x"); {code}'], False, settings
        )

    slow_task = make_task('slow', 'import time; time.sleep(600)')
    tasks = [make_task('first'), make_task('failing', 'exit(3)'), slow_task, make_task('last')]
    assert run_tasks(tasks, 3) == {'first': 'finished', 'failing': 'failed', 'slow': 'interrupted'}
    assert run_tasks(tasks[2:], 2)['last'] == 'finished'
    names = ['first', 'failing', 'slow', 'last']
    assert run_tasks(list(map(make_task, names))) == dict.fromkeys(names, 'finished')
    assert [len(Path(name).read_text()) for name in names] == [1, 2, 3, 1]
    with pytest.raises(SystemExit, match='Pass the same options'):
        run_tasks([make_task('first', epochs=2)])


def test_training_continues_from_a_compact_checkpoint_without_its_run_directory():
    with pytest.raises(Interrupted):
        train_runner(NEPLL, {'work_dir': 'run'}, hooks=[make_signal_hook(9)])
    source = Path(Path('run/last_checkpoint').read_text())
    compact_checkpoint(source, compact_path := Path('out/nepll.compact.pth'))
    assert compact_path.stat().st_size < 0.35 * source.stat().st_size
    assert_identical(*(torch.load(path)['mmpll']['states'] for path in (source, compact_path)))

    config = Path(shutil.copy('run/config.py', 'stored.py')).absolute()
    task = Task('nepll', ['-m', 'mmpll', 'train', str(config)], is_training=True)
    assert run_tasks([task]) == {'nepll': 'finished'}
    log = Path('out/nepll.log').read_text()
    assert 'Epoch 3 is in' in log and 'Epoch 2 is in' not in log
    assert load_last_checkpoint('out/nepll')['meta']['iter'] == 12
    assert not list(Path('out').glob('*.pth'))
