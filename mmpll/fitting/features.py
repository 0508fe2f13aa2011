"""The features of image files, with the backbone and the preprocessing of ``fit``."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.registry import DefaultScope

from mmpll.compat.allocator import retain_freed_memory
from mmpll.compat.devices import start_process_group
from mmpll.compat.logs import disable_logging
from mmpll.datasets.images import PipelineImages
from mmpll.datasets.samples import Samples
from mmpll.datasets.views import View
from mmpll.devices import get_device
from mmpll.engine.config.defaults import get_pretrained_statistics
from mmpll.engine.feature_extraction import FeatureExtractor
from mmpll.fitting.backbones import Backbone
from mmpll.launching import launch_distributed, needs_launching
from mmpll.models import PLLClassifier, PLLDataPreprocessor

_IMAGENET_STATISTICS = {'mean': [123.675, 116.28, 103.53], 'std': [58.395, 57.12, 57.375]}


class _ImageFiles(BaseDataset):
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        super().__init__()

    def load_data_list(self) -> list[dict[str, str]]:
        return [{'img_path': path} for path in self._paths]


def build_clean_pipeline(image_size: int, decoding: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Return the transforms that load a file and resize it. ``decoding`` is as in ``Recipe``."""
    loader = {'type': 'DecodeImage', **decoding} if decoding else {'type': 'LoadImageFromFile'}
    resize = {'scale': (image_size, image_size), 'backend': 'pillow', 'interpolation': 'bicubic'}
    return [loader, {'type': 'Resize', **resize}]


def make_decoding(image_size: int, intensity_range: Sequence[float] | None) -> dict[str, Any]:
    """Return the arguments of ``DecodeImage`` for images that are resized to ``image_size``."""
    # At twice the size, the reduced JPEG decoding does not visibly affect the resized image.
    return {'intensity_range': intensity_range, 'min_side': 2 * image_size}


class PreparedModel(NamedTuple):
    """A classifier in eval mode, and the ``mean``, ``std`` and ``to_rgb`` of its inputs."""

    model: PLLClassifier
    preprocessing: dict[str, Any]


def build_classifier(
    backbone: Backbone, input_shape: Sequence[int], class_count: int, frozen: dict[str, Any] | None
) -> PreparedModel:
    """Build a classifier, and load its backbone's pretrained weights.

    Args:
        backbone: The backbone.
        input_shape: The (channels, height, width) of one input.
        class_count: The number of classes.
        frozen: The arguments of the adapter, or None for no adapter.
    """
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        model = PLLClassifier(
            backbone.at_size(input_shape[-1]),
            head={'num_classes': class_count},
            frozen=frozen,
            input_shape=input_shape,
        )
        with disable_logging(logging.INFO):  # mmengine logs four lines for each parameter.
            model.init_weights()
    # The images' own statistics would make each vector depend on the other images.
    statistics = backbone.statistics or get_pretrained_statistics(model) or _IMAGENET_STATISTICS
    preprocessing: dict[str, Any] = {
        'to_rgb': True,
        **{key: list(statistics[key]) for key in ('mean', 'std')},
    }
    model.data_preprocessor = PLLDataPreprocessor(**preprocessing)
    return PreparedModel(model.eval(), preprocessing)


def compute_features(
    paths: Sequence[str],
    backbone: Backbone,
    image_size: int,
    intensity_range: Sequence[float] | None,
    nproc: int,
    prepared: PreparedModel | None = None,
) -> np.ndarray:
    """Return the (N, D) features of ``paths``, computed by ``nproc`` processes.

    A single process uses ``prepared``, if it is given, instead of loading ``backbone`` again.
    """
    task = partial(_compute_on_rank, paths, backbone, image_size, intensity_range)
    if needs_launching(nproc):
        return launch_distributed(partial(task, 'pytorch', None), nproc)
    return task('none', prepared)


def _compute_on_rank(
    paths: Sequence[str],
    backbone: Backbone,
    image_size: int,
    intensity_range: Sequence[float] | None,
    launcher: str,
    prepared: PreparedModel | None,
) -> np.ndarray:
    start_process_group(launcher, {})
    pipeline = build_clean_pipeline(image_size, make_decoding(image_size, intensity_range))
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        images = PipelineImages(Samples(_ImageFiles(paths)), {'clean': View(pipeline)})
    model, preprocessing = prepared or build_classifier(
        backbone, (3, image_size, image_size), 2, {}
    )
    retain_freed_memory()
    extractor = FeatureExtractor(model.to(get_device()), preprocessing, images, ['clean'])
    features, offset = np.empty((len(paths), model.feature_dim), np.float32), 0
    for block in extractor.iterate_blocks():
        features[offset : offset + len(block)] = block[:, 0]
        offset += len(block)
    return features
