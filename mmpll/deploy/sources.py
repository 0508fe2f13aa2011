"""Batched inference on an image file, an image directory or a feature vector file."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from mmpll.compat.allocator import retain_freed_memory
from mmpll.decoding import suppress_decoder_logs
from mmpll.deploy.predictor import Predictor
from mmpll.deploy.vector_files import VECTOR_SUFFIXES, read_vectors
from mmpll.devices import get_device
from mmpll.errors import InputError
from mmpll.labels.image_files import log_image_warnings
from mmpll.labels.listing import find_images
from mmpll.models.inference import optimize_for_inference, select_precision
from mmpll.progress import create_progress_bar
from mmpll.threads import map_in_threads

_MAX_BATCH_ELEMENTS = 32 * 3 * 224**2
_MAX_BATCH_SIZE = 512


def predict_batches(
    predictor: Predictor, source: Path
) -> Iterator[tuple[Sequence[str], list[bool], Tensor]]:
    """Run inference in batches on the current device.

    Args:
        predictor: The model. It is moved to the device, and its network may be replaced with
            an optimized one.
        source: An image file, a directory to search recursively, or a feature vector file.

    Yields:
        For each batch, the sample names (relative paths or row indices), whether each sample is
        readable, and the (readable_count, C) probabilities of the readable ones, on the CPU.

    Raises:
        InputError: If ``source`` does not exist, contains no images or has invalid vectors.
    """
    samples: Iterator[Tensor | None]
    if predictor.takes_vectors:
        table = read_vectors(source, feature_dim=predictor.input_shape[0])
        vectors = torch.from_numpy(table.vectors)
        names, unit = table.names or [str(row) for row in range(len(vectors))], 'rows'
        samples = (vector for block in vectors[..., None, None].split(1024) for vector in block)
    elif source.suffix.lower() in VECTOR_SUFFIXES and source.is_file():
        raise InputError(f'This model takes images, but {source} is a file of feature vectors.')
    else:
        (root, names), unit = find_images(source), 'images'
        samples = _load_images(predictor, root, names)
    sample_elements = math.prod(predictor.input_shape)
    batch_size = max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_ELEMENTS // sample_elements))
    # int8 is excluded, because predictions must agree with the float32 export.
    precision = (
        'float32'
        if predictor.takes_vectors
        else select_precision(predictor.network, allow_int8=False)
    )
    # For one batch in float32, optimization costs more than it saves.
    if len(names) > batch_size or precision != 'float32':
        retain_freed_memory()
        predictor.network = optimize_for_inference(
            predictor.network, predictor.input_shape, precision
        )
    predictor.to(get_device()).to(memory_format=predictor.memory_format)
    with suppress_decoder_logs(), create_progress_bar('Predicting', len(names), unit) as progress:
        for offset in range(0, len(names), batch_size):
            batch_samples = list(islice(samples, batch_size))
            is_readable = [sample is not None for sample in batch_samples]
            readable_samples = [sample for sample in batch_samples if sample is not None]
            probabilities = _compute_probabilities(predictor, readable_samples)
            yield names[offset : offset + batch_size], is_readable, probabilities
            progress.update(len(batch_samples))


@torch.no_grad()
def _compute_probabilities(predictor: Predictor, samples: list[Tensor]) -> Tensor:
    if not samples:
        return torch.empty(0, len(predictor.classes))
    batch = torch.stack(samples).to(get_device())
    return predictor(batch.to(torch.float, memory_format=predictor.memory_format)).cpu()


def _load_images(predictor: Predictor, root: Path, names: list[str]) -> Iterator[Tensor | None]:
    """Yield each image, and log one line per distinct warning before the last one."""
    warnings = []
    images = map_in_threads(lambda name: predictor.load_image(root / name), names)
    for index, (name, image) in enumerate(zip(names, images, strict=True), start=1):
        if image.warning:
            warnings.append((image.warning, name))
        if index == len(names):
            log_image_warnings(warnings)
        yield image.pixels
