"""Training throughput and accuracy of the batched and the per-sample pipeline."""

import os
import statistics
from collections.abc import Iterator
from typing import Any, override

import torch
from mmengine.hooks import Hook

from benchmarks.harness import Harness, measure_seconds, read_clock
from benchmarks.markdown import Row, format_gibibytes, format_mean, format_rate
from benchmarks.speed.backbone_replay import BackboneReplay, Timing
from benchmarks.speed.inputs import DATASET_KEY, build_config
from mmpll.engine.clean_pass import clean_pass, get_classifier
from mmpll.engine.config.loading import build_runner
from mmpll.engine.config.methods import list_method_configs
from mmpll.resources import count_cpus

WORKER_COUNT = min(count_cpus(), 16)
_PER_SAMPLE_OVERRIDES = {
    f'{DATASET_KEY}.fast': False,
    'model.mixed_precision': False,
    'model.channels_last': False,
    'train_dataloader.num_workers': WORKER_COUNT,
}
_CPU_SAMPLE_COUNTS = {'able': 256, 'nepll': 128}
# One epoch of stage 0, two of stage 1, of which the first is a warm-up, and one of stage 2.
_NEPLL_SCHEDULE = {
    'train_cfg.max_epochs': 4,
    'custom_hooks.0.selection_start': 0.25,
    'custom_hooks.0.thresholding_start': 0.75,
}


class EpochTimerHook(Hook):
    """Times each epoch up to the start of the next one, excluding the backbone replays."""

    priority = 'HIGHEST'

    def __init__(self, replay: BackboneReplay | None) -> None:
        self.timings: list[Timing] = []
        self._replay, self._start = replay, 0.0

    @override
    def before_train_epoch(self, runner: Any) -> None:
        if self._start:
            self.timings.append(self.collect_timing())
        self._start = read_clock()

    after_train = before_train_epoch

    @override
    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if self._replay:
            self._start += measure_seconds(self._replay.replay_passes)

    def collect_timing(self) -> Timing:
        """Return the timing since the last epoch boundary."""
        seconds = read_clock() - self._start
        return self._replay.collect_timing(seconds) if self._replay else Timing(seconds)


def time_epochs(
    method: str, backbone: str, sample_count: int, overrides: dict[str, Any], with_baselines: bool
) -> dict[str, Timing]:
    """Train without saving, and return the timings after the warm-up, by row-name suffix."""
    schedule = _NEPLL_SCHEDULE if method == 'nepll' else {'train_cfg.max_epochs': 2}
    cfg = build_config(method, backbone, sample_count, schedule | overrides)
    cfg.default_hooks.checkpoint = cfg.test_dataloader = cfg.test_cfg = cfg.test_evaluator = None
    runner = build_runner(cfg)
    runner.saves_results = False
    model = get_classifier(runner)
    runner.register_hook(timer := EpochTimerHook(BackboneReplay(model) if with_baselines else None))
    runner.train()
    if method != 'nepll':
        return {'': timer.timings[-1]}
    stages = {', stage 1': timer.timings[2], ', stage 2': timer.timings[3]}
    clean_pass(model, runner.train_dataloader.dataset, runner.train_dataloader.batch_size)
    return stages | {', clean pass alone': timer.collect_timing()}


def _compare_pipelines(
    harness: Harness, method: str, backbone: str, sample_count: int, overrides: dict[str, Any]
) -> Iterator[Row]:
    on_cpu = not torch.cuda.is_available()
    reference_count = sample_count
    if backbone == 'resnet18':  # The per-sample pipeline would dominate the total run time.
        reference_count //= 2 if on_cpu or harness.tiny else 4
    reference_timings, _ = harness.run_isolated(
        time_epochs, method, backbone, reference_count, overrides | _PER_SAMPLE_OVERRIDES, False
    )
    timings, peak_memory = harness.run_isolated(
        time_epochs, method, backbone, sample_count, overrides, on_cpu
    )
    for suffix, timing in timings.items():
        reference_rate = reference_count / reference_timings[suffix].seconds
        rate = sample_count / timing.seconds
        yield {
            'Images per second': f'{method}, {backbone}{suffix}',
            'Per-sample': format_rate(reference_rate),
            'mmpll': format_rate(rate),
            'Ratio': f'{rate / reference_rate:.1f}',
            **timing.format_baselines(),
            'Peak GiB': format_gibibytes(peak_memory),
        }


def _compare_small_cnn(harness: Harness, method: str, sample_count: int) -> Iterator[Row]:
    overrides = {'train_dataloader.batch_size': harness.select_size(256, 8)}
    sample_count = harness.select_size(sample_count, 16)
    return _compare_pipelines(harness, method, 'small-cnn', sample_count, overrides)


def measure_paper_methods(harness: Harness) -> Iterator[Row]:
    """Time ABLE and NEPLL. ResNet-18 uses the papers' batch sizes on a GPU, and 64 on a CPU."""
    on_gpu = torch.cuda.is_available()
    for method in _CPU_SAMPLE_COUNTS:
        if not on_gpu:
            yield from _compare_small_cnn(harness, method, 5120)
        yield from _compare_pipelines(harness, method, *_select_resnet_workload(harness, method))


def _select_resnet_workload(harness: Harness, method: str) -> tuple[str, int, dict[str, Any]]:
    """Return the backbone name, the sample count and the config overrides."""
    if harness.tiny:
        widths = {'model.backbone.base_channels': 16, 'model.backbone.stem_channels': 16}
        return 'resnet18', 8, {'train_dataloader.batch_size': 4, **widths}
    if torch.cuda.is_available():
        return 'resnet18', 25600, {}
    return 'resnet18', _CPU_SAMPLE_COUNTS[method], {'train_dataloader.batch_size': 64}


def time_single_rank(
    method: str, backbone: str, sample_count: int, overrides: dict[str, Any]
) -> dict[str, Timing]:
    """Call ``time_epochs`` under DDP, in the environment that torchrun gives a single rank."""
    os.environ.update(RANK='0', LOCAL_RANK='0', WORLD_SIZE='1', LOCAL_WORLD_SIZE='1')
    os.environ.update(MASTER_ADDR='127.0.0.1', MASTER_PORT='0')
    return time_epochs(method, backbone, sample_count, overrides | {'launcher': 'pytorch'}, False)


def measure_distributed_overhead(harness: Harness) -> Iterator[Row]:
    """Compare ABLE and NEPLL on ResNet-18 in a single DDP rank with a non-distributed run."""
    for method in _CPU_SAMPLE_COUNTS:
        backbone, sample_count, overrides = _select_resnet_workload(harness, method)
        arguments = method, backbone, sample_count, overrides
        reference_timings, _ = harness.run_isolated(time_epochs, *arguments, False)
        timings, _ = harness.run_isolated(time_single_rank, *arguments)
        for suffix, timing in timings.items():
            reference_seconds = reference_timings[suffix].seconds
            yield {
                'Images per second': f'{method}{suffix}',
                'Non-distributed': format_rate(sample_count / reference_seconds),
                'One rank': format_rate(sample_count / timing.seconds),
                'Ratio': f'{reference_seconds / timing.seconds:.2f}',
            }


def measure_other_methods(harness: Harness) -> Iterator[Row]:
    """Time the second of two epochs of each method other than ABLE and NEPLL."""
    methods = [name for name in list_method_configs() if name not in ('able', 'nepll')]
    for method in harness.select_size(methods, ['pico']):
        yield from _compare_small_cnn(harness, method, 2048)


def compute_accuracies(
    method: str, sample_count: int, overrides: dict[str, Any], seed_count: int
) -> list[float]:
    """Return the test accuracy of small-cnn for each seed in ``range(seed_count)``."""
    accuracies = []
    for seed in range(seed_count):
        cfg = build_config(method, 'small-cnn', sample_count, overrides | {'randomness.seed': seed})
        runner = build_runner(cfg)
        runner.train()
        accuracies.append(runner.metrics['test/accuracy'])
    return accuracies


def measure_accuracy(harness: Harness) -> Iterator[Row]:
    """Compare the pipelines' test accuracy: small-cnn, 3,000 images, 10 epochs and 3 seeds."""
    overrides = {
        'train_cfg.max_epochs': harness.select_size(10, 1),
        'train_dataloader.batch_size': harness.select_size(64, 8),
        'test_dataloader.dataset.indices': harness.select_size(None, 16),
        'default_hooks.checkpoint': None,
    }
    sample_count, seed_count = harness.select_size((3000, 3), (16, 2))
    for method in harness.select_size(['able', 'nepll'], ['able']):
        row = {'Accuracy': method}
        for column, pipeline_overrides in [('Per-sample', _PER_SAMPLE_OVERRIDES), ('mmpll', {})]:
            accuracies, _ = harness.run_isolated(
                compute_accuracies, method, sample_count, overrides | pipeline_overrides, seed_count
            )
            row[column] = format_mean(statistics.mean(accuracies), statistics.stdev(accuracies))
        yield row
