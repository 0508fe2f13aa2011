"""Caches the features of a frozen backbone on disk, so that training skips the backbone."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, override

import numpy as np
import torch
from mmengine.hooks import Hook
from mmpretrain.registry import HOOKS
from torch import Tensor

from mmpll.datasets.images import PipelineImages
from mmpll.datasets.views import get_view_type
from mmpll.engine.clean_pass import get_classifier
from mmpll.engine.feature_extraction import FeatureExtractor
from mmpll.errors import InputError, check_integer
from mmpll.seeding import derive_seed


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Train on cached features of a fixed number of views of each image.

    The model's backbone must be frozen. Each image's features are cached by its content, the
    pipelines, the preprocessing and the backbone, and are reused across runs and data sets.

    Args:
        views: The number of views to cache per image. The first is the clean view, and the others
            alternate between strong and weak. Defaults to 3.

    Raises:
        InputError: If ``views`` is not a positive integer.

    Example:
        >>> custom_hooks = [dict(type='FeatureCacheHook', views=4)]
        >>> HOOKS.build(custom_hooks[0]).view_types
        ['clean', 'strong', 'weak', 'strong']
    """

    def __init__(self, views: int = 3) -> None:
        check_integer('views', views, 1)
        self.view_types = ['clean', *(('weak', 'strong')[index % 2] for index in range(1, views))]

    @override
    def before_train(self, runner: Any) -> None:
        dataset = runner.train_dataloader.dataset
        extractor = self._create_extractor(runner)
        # The folds of `fit` share a dataset, and would otherwise hash all its files again.
        if getattr(dataset.images, 'view_keys', None) != extractor.view_keys:
            features = self._map_features(runner, extractor)
            dataset.images = CachedFeatures(dataset.images, features, self.view_types)
            dataset.images.view_keys = extractor.view_keys

    def load_features(self, runner: Any) -> np.ndarray:
        """Load the training set's features, computing them first on a cache miss.

        Args:
            runner: Provides the model and the training set.

        Returns:
            A read-only memory map of shape (N, views, feature_dim).

        Raises:
            InputError: If the backbone is not frozen.
        """
        return self._map_features(runner, self._create_extractor(runner))

    def _map_features(self, runner: Any, extractor: FeatureExtractor) -> np.ndarray:
        sample_count = len(runner.train_dataloader.dataset)
        shape = sample_count, len(self.view_types), get_classifier(runner).feature_dim
        with tempfile.TemporaryFile() as file:  # The memory map outlives the file object.
            file.writelines(block.tobytes() for block in extractor.iterate_blocks())
            file.flush()
            return np.memmap(file, np.float32, 'r', shape=shape)

    def _create_extractor(self, runner: Any) -> FeatureExtractor:
        model, dataset = get_classifier(runner), runner.train_dataloader.dataset
        if not model.adapter:
            raise InputError('FeatureCacheHook needs a frozen backbone: set model.frozen=dict().')
        images = PipelineImages(dataset.samples, dataset.images.views)
        preprocessing = runner.dataset_metadata['preprocessing']
        return FeatureExtractor(model, preprocessing, images, self.view_types)


class CachedFeatures(PipelineImages):
    """A batch source that samples each requested view from the cached views of its type.

    The clean view also counts as a weak view, and as the strong view if none is cached.

    Args:
        source: The batch source to replace, which provides the samples and the views.
        features: (N, V, feature_dim) cached features.
        view_types: The type of each of the V views: 'clean' first, then 'weak' or 'strong'.

    Attributes:
        view_keys: Those of the ``FeatureExtractor`` that computed the features, if known.
    """

    view_keys: dict[str, bytes] | None = None

    def __init__(
        self, source: PipelineImages, features: np.ndarray, view_types: Sequence[str]
    ) -> None:
        super().__init__(source.samples, source.views)
        self.input_type = 'feature'
        self._features = features
        cached_types = np.array(view_types)
        self._view_indices = {
            'clean': [0],
            'weak': np.flatnonzero(cached_types != 'strong').tolist(),
            'strong': np.flatnonzero(cached_types == 'strong').tolist() or [0],
        }

    @override
    def iterate_batches(
        self,
        id_batches: Sequence[Tensor],
        views: Sequence[str],
        seed: int,
        device: torch.device,
        start_batch: int = 0,
    ) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        rngs = {name: np.random.default_rng(derive_seed(seed, name)) for name in views}
        for step, ids in enumerate(id_batches):
            batch = {}
            for name, rng in rngs.items():
                indices = rng.choice(self._view_indices[get_view_type(name)], len(ids))
                if step >= start_batch:
                    batch[name] = torch.tensor(self._features[ids.numpy(), indices], device=device)
            if batch:
                yield ids.to(device), batch
