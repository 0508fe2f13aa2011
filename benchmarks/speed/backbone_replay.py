"""CPU baselines: the backbone alone, and a large matrix product (sgemm)."""

import copy
import statistics
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import measure_seconds, read_clock
from benchmarks.markdown import Row
from mmpll.models import Network

_MATRIX_SIZE = 2048
_SGEMM_INTERVAL_SECONDS = 2


class Timing(NamedTuple):
    """Duration of a workload, with its baselines if they were measured.

    Attributes:
        seconds: Duration of the workload.
        backbone_seconds: Duration of the same passes through the backbone alone.
        sgemm_fraction: The backbone's FLOPs per second of the workload, relative to sgemm's rate.
    """

    seconds: float
    backbone_seconds: float = 0
    sgemm_fraction: float = 0

    def format_baselines(self) -> Row:
        """Return the baseline columns, or no columns if the baselines were not measured."""
        if not self.backbone_seconds:
            return {}
        return {
            'Time / backbone time': f'{self.seconds / self.backbone_seconds:.2f}',
            'Fraction of sgemm': f'{self.sgemm_fraction:.0%}',
        }


class _BackbonePass(NamedTuple):
    shape: torch.Size
    is_training: bool
    has_backward: bool
    uses_autocast: bool


class BackboneReplay:
    """Records the passes through a model's backbones, and replays them on in-memory tensors.

    Replaying immediately after each step exposes both measurements to the same drift in machine
    speed. FLOP counts treat every convolution as a direct convolution.
    """

    def __init__(self, model: Network) -> None:
        self._backbone = copy.deepcopy(model.backbone)
        self._meta_backbone = copy.deepcopy(model.backbone).to('meta')
        self._flops_cache: dict[tuple[Any, ...], float] = {}
        self._pending_passes: list[_BackbonePass] = []
        self._matrix, self._last_sgemm_time = torch.randn(_MATRIX_SIZE, _MATRIX_SIZE), 0.0
        self._seconds = self._flops = 0.0
        self._sgemm_rates: list[float] = []
        networks = (module for module in model.modules() if isinstance(module, Network))
        for backbone in {network.backbone for network in networks}:
            backbone.register_forward_hook(self._record_pass)

    def __deepcopy__(self, memo: dict[int, Any]) -> 'BackboneReplay':
        """Return this object, so that the hook of a backbone's optimized copy records here."""
        return self

    def replay_passes(self) -> None:
        """Time the recorded passes, and sample the sgemm rate if its interval has elapsed."""
        for backbone_pass in self._pending_passes:
            images = torch.rand(backbone_pass.shape).to(memory_format=torch.channels_last)
            self._backbone.train(backbone_pass.is_training)
            self._seconds += measure_seconds(_run_pass, self._backbone, images, backbone_pass)
            self._flops += len(images) * self._count_flops_per_image(backbone_pass)
        self._pending_passes.clear()
        if read_clock() > self._last_sgemm_time + _SGEMM_INTERVAL_SECONDS:
            seconds = measure_seconds(torch.mm, self._matrix, self._matrix)
            self._sgemm_rates.append(2 * _MATRIX_SIZE**3 / seconds)
            self._last_sgemm_time = read_clock()

    def collect_timing(self, seconds: float) -> Timing:
        """Return the baselines of a workload that took ``seconds``, and reset the totals."""
        self.replay_passes()
        sgemm_fraction = self._flops / seconds / statistics.median(self._sgemm_rates)
        timing = Timing(seconds, self._seconds, sgemm_fraction)
        self._seconds = self._flops = 0.0
        return timing

    def _record_pass(self, backbone: nn.Module, inputs: Any, outputs: Any) -> None:
        self._pending_passes.append(
            _BackbonePass(
                inputs[0].shape,
                backbone.training,
                outputs[-1].requires_grad,
                torch.is_autocast_enabled('cpu'),
            )
        )

    def _count_flops_per_image(self, backbone_pass: _BackbonePass) -> float:
        key = backbone_pass.shape[1:], backbone_pass.has_backward
        if key not in self._flops_cache:
            images = torch.empty(2, *backbone_pass.shape[1:], device='meta')
            with FlopCounterMode(display=False) as counter:
                _run_pass(self._meta_backbone, images, backbone_pass)
            self._flops_cache[key] = counter.get_total_flops() / 2
        return self._flops_cache[key]


def _run_pass(backbone: nn.Module, images: Tensor, backbone_pass: _BackbonePass) -> None:
    autocast = torch.autocast('cpu', torch.bfloat16, enabled=backbone_pass.uses_autocast)
    with torch.set_grad_enabled(backbone_pass.has_backward), autocast:
        features = backbone(images)[-1]
    if backbone_pass.has_backward:
        features.backward(features.detach())
        backbone.zero_grad()
