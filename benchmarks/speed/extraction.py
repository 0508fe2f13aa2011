"""Throughput of ``extract_features``, against plain use of timm, ONNX Runtime and OpenVINO."""

import shutil
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from mmengine import Config
from PIL import Image

import mmpll
from benchmarks.harness import Harness, measure_seconds
from benchmarks.markdown import Row, format_gibibytes, format_rate
from benchmarks.speed.inputs import prepare_images
from mmpll.compat.timm_models import create_timm_model
from mmpll.fitting.backbones import DEFAULT_BACKBONE

_BATCH_SIZE = 32
_IMAGE_SIZE = 168
_SMALL_MODEL, _SMALL_IMAGE_SIZE = 'test_resnet', 32
_CAMERA_SIDE = 3464  # 12 megapixels


def prepare_small_backbone() -> str:
    """Return the config of a backbone that is faster than decoding, and needs no download."""
    weights = Path('small-backbone.pth').absolute()
    torch.save(timm.create_model(_SMALL_MODEL).state_dict(), weights)
    backbone = {'type': 'PooledTimm', 'model_name': _SMALL_MODEL, 'checkpoint_path': str(weights)}
    Config({'model': {'backbone': backbone}}).dump('small_backbone.py')
    return 'small_backbone.py'


def _select_backbone(is_small: bool) -> tuple[str, int]:
    if is_small:
        return prepare_small_backbone(), _SMALL_IMAGE_SIZE
    return DEFAULT_BACKBONE, _IMAGE_SIZE


def _create_timm_model(is_small: bool) -> tuple[torch.nn.Module, int]:
    if is_small:
        return timm.create_model(_SMALL_MODEL, num_classes=0).eval(), _SMALL_IMAGE_SIZE
    name = DEFAULT_BACKBONE.removeprefix('timm/')
    return create_timm_model(name, pretrained=True, img_size=_IMAGE_SIZE).eval(), _IMAGE_SIZE


def _load_runtime(runtime: str, is_small: bool) -> Callable[[np.ndarray], Any]:
    if runtime == 'timm':
        model, _ = _create_timm_model(is_small)
        return lambda images: model(torch.from_numpy(images))
    if runtime == 'openvino':
        import openvino

        return openvino.Core().compile_model('backbone.onnx', 'CPU')
    import onnxruntime

    session = onnxruntime.InferenceSession('backbone.onnx')
    return lambda images: session.run(None, {session.get_inputs()[0].name: images})


def export_backbone(is_small: bool) -> None:
    """Write the ONNX model that the other runtimes load."""
    model, side = _create_timm_model(is_small)
    torch.onnx.export(model, (torch.zeros(_BATCH_SIZE, 3, side, side),), 'backbone.onnx')


@torch.no_grad()
def time_runtime(runtime: str, sample_count: int, is_small: bool) -> float:
    """Return the duration of loading the model, and of decoding and embedding JPEG files."""
    directory, (backbone, side) = prepare_images(sample_count), _select_backbone(is_small)
    paths = sorted(directory.glob('*.jpg'))
    if runtime == 'mmpll':
        return measure_seconds(mmpll.extract_features, paths, backbone, side)

    def embed_images() -> None:
        run = _load_runtime(runtime, is_small)
        for batch in batched(paths, _BATCH_SIZE, strict=True):
            pixels = np.stack([np.array(Image.open(path).resize((side, side))) for path in batch])
            run(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 64 - 2)

    return measure_seconds(embed_images)


def measure_extraction(harness: Harness) -> Iterator[Row]:
    """Time DINOv2-small at 168 pixels from JPEG files to vectors, with each installed runtime."""
    sample_count = harness.select_size(12, 1) * _BATCH_SIZE
    other_runtimes = [name for name in ('onnxruntime', 'openvino') if find_spec(name)]
    if other_runtimes:
        harness.run_isolated(export_backbone, harness.tiny)
    baseline_seconds = None
    for runtime in ('timm', *other_runtimes, 'mmpll'):
        seconds, memory = harness.run_isolated(time_runtime, runtime, sample_count, harness.tiny)
        baseline_seconds = baseline_seconds or seconds
        yield {
            'Runtime': runtime,
            'Images per second': format_rate(sample_count / seconds),
            'Ratio': f'{baseline_seconds / seconds:.2f}',
            'Peak GiB': format_gibibytes(memory),
        }


def time_extraction(
    sample_count: int, file_side: int | None, is_small: bool
) -> tuple[float, float]:
    """Return the durations of a first call, and of one on moved images and 5% new ones."""
    directory = prepare_images(sample_count * 21 // 20, file_side)
    paths = [f'{directory}/{index}.jpg' for index in range(sample_count)]
    arguments = _select_backbone(is_small)
    first_seconds = measure_seconds(mmpll.extract_features, paths, *arguments)
    directory = Path(shutil.move(directory, f'{directory}-moved'))
    return first_seconds, measure_seconds(mmpll.extract_features, directory, *arguments)


def measure_extraction_scaling(harness: Harness) -> Iterator[Row]:
    """Time a first extraction, and a second after renaming the directory and adding 5%."""
    cases: list[tuple[str, int, int | None, bool]] = [
        ('DINOv2-small, 400 images', 400, None, False),
        ('Small backbone, 40 images of 12 megapixels', 40, _CAMERA_SIDE, True),
        ('Small backbone, 10,000 images of 32 px', 10_000, 32, True),
        ('Small backbone, 100,000 images of 32 px', 100_000, 32, True),
    ]
    cases = harness.select_size(cases, [('Small backbone', 20, 32, True)])
    for name, *arguments in cases:
        (first_seconds, second_seconds), memory = harness.run_isolated(time_extraction, *arguments)
        yield {
            'Seconds': name,
            'First call': f'{first_seconds:.1f}',
            'Second call': f'{second_seconds:.1f}',
            'Peak GiB': f'{memory / 2**30:.2f}',
        }
