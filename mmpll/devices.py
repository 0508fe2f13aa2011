"""Device selection. No other module queries torch or mmengine for the available devices."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from mmpll.errors import InputError
from mmpll.resources import count_cpus

# An environment variable, so that child processes inherit the selection.
DEVICE_VARIABLE = 'MMPLL_DEVICE'
PRECISION_VARIABLE = 'MMPLL_CPU_PRECISION'
# Smaller backbones spend much of a step outside the matrix products that bfloat16 accelerates.
_MIN_CPU_BFLOAT16_PARAMETERS = 10**6


def get_device() -> torch.device:
    """Return the selected device. The default is CUDA if it is usable, and otherwise the CPU.

    Raises:
        InputError: If the selected device is unsupported or unavailable.
    """
    name = os.environ.get(DEVICE_VARIABLE) or 'auto'
    if not re.fullmatch(r'auto|cpu|cuda(:(0|[1-9][0-9]?))?', name):
        raise InputError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}. Other accelerators, "
            'such as MPS, are untested and lack operations that mmpll needs.'
        )
    if name == 'auto':
        return torch.device('cuda' if torch.cuda.is_available() else 'cpu')
    device = torch.device(name)
    if device.type == 'cuda' and (device.index or 0) >= (gpu_count := _count_usable_gpus()):
        raise InputError(
            f"`device` is {name!r}, but torch has {gpu_count} usable GPU(s). Use 'cpu', or check "
            'the driver and CUDA_VISIBLE_DEVICES.'
        )
    return device


def uses_cuda() -> bool:
    """Return whether the selected device is a GPU."""
    return get_device().type == 'cuda'


def has_bfloat16(device_type: str) -> bool:
    """Return whether the current 'cuda' or 'cpu' device has bfloat16 instructions."""
    if device_type == 'cuda':
        return torch.cuda.get_device_capability()[0] >= 8  # Ampere or later
    # CPUs with AMX also have AVX512-BF16. Without it, oneDNN emulates bfloat16, which is slower.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def allows_reduced_precision() -> bool:
    """Return whether backbones may compute in bfloat16 or int8 on a CPU.

    Raises:
        InputError: If ``MMPLL_CPU_PRECISION`` is neither 'auto' nor 'float32'.
    """
    name = os.environ.get(PRECISION_VARIABLE) or 'auto'
    if name not in ('auto', 'float32'):
        raise InputError(f"{PRECISION_VARIABLE} must be 'auto' or 'float32', not {name!r}.")
    return name == 'auto'


def gains_from_cpu_bfloat16(backbone: torch.nn.Module) -> bool:
    """Return whether bfloat16 is allowed, and is faster for an image backbone on this CPU."""
    is_large = sum(map(torch.numel, backbone.parameters())) >= _MIN_CPU_BFLOAT16_PARAMETERS
    return allows_reduced_precision() and has_bfloat16('cpu') and is_large


def list_gpus() -> list[int]:
    """Return the indices of the selected GPUs, or an empty list if the CPU is selected."""
    device = get_device()
    if device.type != 'cuda':
        return []
    return list(range(_count_usable_gpus())) if device.index is None else [device.index]


def describe_device() -> str:
    """Return the name of the selected GPU, or the number of CPU threads."""
    if uses_cuda():
        return torch.cuda.get_device_name(get_device())
    return f'{torch.get_num_threads()} CPU threads'


@contextmanager
def use_device(name: str | torch.device | None) -> Iterator[None]:
    """Select a device within the block, and limit torch's threads to the usable CPUs.

    Args:
        name: 'auto', 'cpu', 'cuda' or 'cuda:N'. None keeps the current selection.

    Raises:
        InputError: If the device is unsupported or unavailable.
    """
    with ExitStack() as stack:
        if name is not None:
            if (previous_name := os.environ.get(DEVICE_VARIABLE)) is None:
                stack.callback(os.environ.pop, DEVICE_VARIABLE)
            else:
                stack.callback(os.environ.update, {DEVICE_VARIABLE: previous_name})
            os.environ[DEVICE_VARIABLE] = str(name)
        if (device := get_device()).index is not None:
            stack.enter_context(torch.cuda.device(device))
        # torch starts one thread per host core, regardless of a container's CPU quota.
        if 'OMP_NUM_THREADS' not in os.environ and torch.get_num_threads() > count_cpus():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count_cpus())
        yield


def _count_usable_gpus() -> int:
    # device_count queries NVML, and is positive even if the driver is too old for this torch.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
