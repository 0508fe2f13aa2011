"""Runs tasks until a deadline, and records their results so that a later call can continue."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu.checkpoints import compact_checkpoint, expand_checkpoint
from benchmarks.gpu.tasks import Task
from mmpll.devices import describe_device
from mmpll.files import write_atomically
from mmpll.runs import RunDirectory, lock_directory

# The end of the budget is reserved for saving and compacting a checkpoint.
SHUTDOWN_SECONDS = 20
_REPOSITORY_ROOT = Path(__file__).parents[2]
_MAX_OUTPUT_LENGTH = 8000


def run_tasks(tasks: Sequence[Task], directory: Path, deadline: float) -> dict[str, Any]:
    """Run each unfinished task in turn. A failed task does not stop the later ones.

    Args:
        tasks: The tasks, in order of priority.
        directory: The absolute path of the output directory.
        deadline: The value of ``time.monotonic`` by which to return. SIGINT and SIGTERM also
            stop the current task.

    Returns:
        The content of ``results.json``: the result of each task that has been started, by name.
    """
    results_path = directory / 'results.json'
    with lock_directory(directory, f'Another benchmark is running in {directory}.'):
        results = json.loads(results_path.read_text()) if results_path.exists() else {}
        for task in tasks:
            if task.name in results and results[task.name]['settings'] != task.settings:
                sys.exit(
                    f'{results_path} has the task {task.name} with the settings '
                    f'{results[task.name]["settings"]}. Pass the same options, or another OUT.'
                )

        def is_restarted(task: Task) -> bool:
            status = results.get(task.name, {}).get('status')
            return status == 'interrupted' and not task.is_training

        # A task that cannot resume may exceed every budget, and must not block the others.
        for task in sorted(tasks, key=is_restarted):
            result = results.get(task.name, {'settings': task.settings, 'status': 'pending'})
            if result['status'] == 'finished':
                continue
            if time.monotonic() >= deadline - SHUTDOWN_SECONDS:
                break
            print(f'Running {task.name}.', flush=True)
            results[task.name] = _run_task(task, result, directory, deadline)
            with write_atomically(results_path) as temporary_path:
                temporary_path.write_text(json.dumps(results, indent=2) + '\n')
            if results[task.name]['status'] == 'interrupted':
                break
    return results


def _run_task(
    task: Task, previous: dict[str, Any], directory: Path, deadline: float
) -> dict[str, Any]:
    result = {**previous, 'device': describe_device(), 'torch': torch.__version__}
    run, compact_path = RunDirectory(directory / task.name), directory / f'{task.name}.compact.pth'
    expanded_path = directory / f'{task.name}.expanded.pth'
    arguments = list(task.arguments)
    if task.is_training:
        arguments += ['--work-dir', str(run.path), '--resume']
        if compact_path.exists() and not run.has_checkpoints():
            expand_checkpoint(compact_path, expanded_path)
            arguments.append(str(expanded_path))
            result['compact_resume_count'] = previous.get('compact_resume_count', 0) + 1

    log_path, start = directory / f'{task.name}.log', time.monotonic()
    result['status'] = _run_process(arguments, log_path, deadline)
    previous_seconds = previous.get('seconds', 0) if task.is_training else 0
    result['seconds'] = round(previous_seconds + time.monotonic() - start, 1)
    result['output'] = log_path.read_text(errors='replace')[-_MAX_OUTPUT_LENGTH:]

    if task.is_training:
        expanded_path.unlink(missing_ok=True)
        if result['status'] == 'finished':
            result['metrics'] = json.loads(run.metrics.read_text())
            del result['output']
            compact_path.unlink(missing_ok=True)
        elif checkpoint := run.read_checkpoint_pointer():
            compact_checkpoint(run.path / checkpoint.name, compact_path)
    return result


def _run_process(arguments: Sequence[str], log_path: Path, deadline: float) -> str:
    """Run the interpreter, and return 'finished', 'failed' or 'interrupted'."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with log_path.open('w') as log:
        # In its own session, so that the signals below reach its child processes too.
        process = subprocess.Popen(
            [sys.executable, '-u', *arguments],
            cwd=_REPOSITORY_ROOT,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        return (
            'failed' if process.wait(deadline - SHUTDOWN_SECONDS - time.monotonic()) else 'finished'
        )
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.75 * SHUTDOWN_SECONDS)
        return 'interrupted'
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        signal.signal(signal.SIGTERM, previous_handler)
