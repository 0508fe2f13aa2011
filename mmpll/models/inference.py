"""Faster equivalents of a model in eval mode, for feature extraction and prediction."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

import torch
import torch.nn.functional as F
from mmcv.cnn import fuse_conv_bn
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from mmpll.compat.timm_models import find_timm_model
from mmpll.devices import allows_reduced_precision, gains_from_cpu_bfloat16, has_bfloat16, uses_cuda
from mmpll.features.transformer import has_transformer, quantize_transformers, skip_unused_tokens
from mmpll.models.backbones.winograd import convert_to_winograd

type Precision = Literal['float32', 'bfloat16', 'int8']
type _ErrorTest = Callable[[Tensor, Tensor], bool]

# Relative to the distance between the outputs of two synthetic images. DINOv2-small has about 0.09.
_MAX_INT8_ERROR = 0.15
_MAX_ROUNDING_ERROR = 1e-5


def select_precision(network: nn.Module, allow_int8: bool) -> Precision:
    """Return the fastest precision for an image model on the selected device."""
    if uses_cuda() or not allows_reduced_precision():
        return 'float32'
    if has_bfloat16('cpu'):
        return 'bfloat16' if gains_from_cpu_bfloat16(network) else 'float32'
    is_x86 = torch.backends.cpu.get_cpu_capability() in ('AVX2', 'AVX512')
    return 'int8' if allow_int8 and is_x86 and has_transformer(network) else 'float32'


@torch.no_grad()
def optimize_for_inference(
    network: nn.Module, input_shape: Sequence[int], precision: Precision = 'float32'
) -> nn.Module:
    """Return a faster copy of a model. In float32, its outputs differ only by rounding error.

    Args:
        network: A backbone or classifier on the CPU, in eval mode. It is not modified.
        input_shape: The (channels, height, width) of one input, used to validate the copy.
        precision: The precision of the backbone's matrix products. If 'int8' changes the outputs
            too much, float32 is used. Defaults to 'float32'.
    """
    network = _copy_modules(network)
    conversions: list[tuple[Callable[[nn.Module], object], _ErrorTest]] = []
    # mmcv fuses each BatchNorm into the convolution that is registered before it, whose output
    # may not be that BatchNorm's input. Likewise, a custom backbone may read the skipped tokens.
    if any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()):
        conversions.append((fuse_conv_bn, _is_rounding_error))
    if has_transformer(network):
        conversions.append((skip_unused_tokens, _is_rounding_error))
    if precision == 'int8':
        conversions.append((quantize_transformers, _is_acceptable_int8_error))
    expected = _run_probe(network, input_shape) if conversions else torch.empty(0)
    for convert, is_acceptable in conversions:
        converted_network = _copy_modules(network)
        with suppress(RuntimeError):  # An invalid conversion can cause a shape mismatch.
            convert(converted_network)
            if is_acceptable(_run_probe(converted_network, input_shape) - expected, expected):
                network = converted_network
    convert_to_winograd(network)
    if precision == 'bfloat16':
        _enable_bfloat16(getattr(network, 'backbone', network))
    return network


def _copy_modules(network: nn.Module) -> nn.Module:
    """Return a deep copy that shares the parameters' memory."""
    parameters = {id(old): nn.Parameter(old.data, False) for old in network.parameters()}
    return copy.deepcopy(network, parameters)


def _run_probe(network: nn.Module, input_shape: Sequence[int]) -> Tensor:
    """Return the (2, D) flattened outputs for one coarse and one fine random image."""
    generator = torch.Generator().manual_seed(0)
    grids = [torch.randn(1, input_shape[0], side, side, generator=generator) for side in (4, 32)]
    images = [F.interpolate(grid, tuple(input_shape[1:]), mode='bicubic') for grid in grids]
    outputs = tree_leaves(network(torch.cat(images)))
    return torch.cat([output.flatten(1) for output in outputs if output is not None], dim=1)


def _is_rounding_error(errors: Tensor, expected: Tensor) -> bool:
    return bool(errors.abs().max() <= _MAX_ROUNDING_ERROR * expected.abs().max())


def _is_acceptable_int8_error(errors: Tensor, expected: Tensor) -> bool:
    return bool(errors.norm(dim=1).mean() <= _MAX_INT8_ERROR * torch.dist(*expected))


def _enable_bfloat16(backbone: nn.Module) -> None:
    """Run ``backbone`` under autocast. A timm model's pooling and classifier stay in float32."""
    for module in backbone.modules():
        if hasattr(module, 'fused_attn'):  # In bfloat16, two matrix products are faster on a CPU.
            module.fused_attn = False  # type: ignore[assignment]
    owner, name = find_timm_model(backbone), 'forward_features'
    if not hasattr(owner, name):
        owner, name = backbone, 'forward'
    forward = torch.autocast('cpu', torch.bfloat16)(getattr(owner, name))

    def run_in_bfloat16(*args: Any, **kwargs: Any) -> Any:
        return tree_map_only(Tensor, Tensor.float, forward(*args, **kwargs))

    setattr(owner, name, run_in_bfloat16)
