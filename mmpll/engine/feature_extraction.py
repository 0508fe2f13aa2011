"""The features of a frozen backbone, for ``FeatureCacheHook`` and ``extract_features``."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import get_dist_info
from torch import nn

from mmpll.compat.patching import override_attributes
from mmpll.datasets.images import IMAGE_SIZE_MISMATCH_MESSAGE, PipelineImages, SampleRequest
from mmpll.datasets.samples import Samples
from mmpll.decoding import DecodingError, read_image_file
from mmpll.errors import InputError
from mmpll.features import FeatureCache
from mmpll.models import PLLClassifier
from mmpll.models.inference import Precision, optimize_for_inference, select_precision
from mmpll.progress import create_progress_bar
from mmpll.seeding import derive_seed
from mmpll.state import gather_rows
from mmpll.threads import map_in_threads

_BATCH_SIZE = 32
# Per thread. Quantization is bound by memory bandwidth unless the activations fit in the CPU cache.
_INT8_CHUNK_ELEMENTS = 2 * 3 * 168**2
# The samples of one rank between two exchanges of results. It bounds the memory use.
_BLOCK_SIZE = 1024
# Increment it if the same image, weights and pipeline produce other features.
_FEATURE_VERSION = 1


class FeatureExtractor:
    """Computes the features of image views, unless the ``FeatureCache`` contains them.

    An entry is keyed by the image's content, the view's pipeline, the normalization, the
    precision and the backbone's config and weights. The content also seeds the augmentation, so
    features do not depend on an image's name or on the other images.

    Args:
        model: A classifier with a frozen backbone.
        preprocessing: The arguments of its data preprocessor.
        images: The samples and their views.
        view_types: The type of each view to compute. Repeated types are augmented independently.

    Attributes:
        view_keys: By view name, everything except the image that determines a feature vector.
    """

    def __init__(
        self,
        model: PLLClassifier,
        preprocessing: dict[str, Any],
        images: PipelineImages,
        view_types: Sequence[str],
    ) -> None:
        self._model, self._images, self._cache = model, images, FeatureCache()
        self._device = torch.device(model.data_preprocessor.device)
        self._precision = select_precision(model.backbone, allow_int8=True)
        self._backbone: nn.Module | None = None
        model_digest = _compute_model_digest(model, preprocessing, self._precision)
        self.view_keys, pipelines = {}, []
        for index, view_type in enumerate(view_types):
            view = images.views[view_type]
            # A view's random numbers depend on how many the preceding views consumed.
            pipelines.append((view.prefix_key, repr(view.random_suffix)))
            self.view_keys[f'{view_type}{index}'] = model_digest + repr(pipelines).encode()

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield the (n, views, feature_dim) features of consecutive samples, on every rank.

        All ranks must call it, and each computes a shard.

        Raises:
            InputError: If an image cannot be read, or its features are not finite.
        """
        sample_count, (rank, world_size) = len(self._images.samples), get_dist_info()
        # The delay hides the bar if all features are cached.
        with create_progress_bar('Computing features', sample_count, 'images', delay=2) as progress:
            for ids in torch.arange(sample_count).split(_BLOCK_SIZE * world_size):
                # Shards have equal sizes, so the last block is padded with sample 0.
                shard = F.pad(ids, (0, -len(ids) % world_size)).chunk(world_size)[rank]
                block = torch.from_numpy(self._load_block(shard.tolist(), progress))
                if world_size > 1:
                    block = gather_rows(block.to(self._device)).cpu()
                yield block[: len(ids)].numpy()

    def _load_block(self, sample_ids: list[int], progress: Any) -> np.ndarray:
        samples, world_size = self._images.samples, get_dist_info()[1]
        digests = list(map_in_threads(lambda index: _hash_sample(samples, index), sample_ids))
        keys = {
            (digest, view): hashlib.sha256(view_key + digest).digest()
            for digest in digests
            for view, view_key in self.view_keys.items()
        }
        vectors = self._cache.read(keys.values())
        ids_by_digest = dict(zip(digests, sample_ids, strict=True))
        missing = list(dict.fromkeys(pair[0] for pair, key in keys.items() if key not in vectors))
        progress.update(world_size * (len(sample_ids) - len(missing)))
        requests = [
            SampleRequest(ids_by_digest[digest], list(self.view_keys), derive_seed(digest.hex()))
            for digest in missing
        ]
        for batch in batched(
            zip(missing, self._images.iterate_samples(requests), strict=True), _BATCH_SIZE
        ):
            computed = {}
            for view in self.view_keys:
                rows = [row for row in batch if keys[row[0], view] not in vectors]
                features = self._embed([views[view] for _, views in rows]) if rows else ()
                for (digest, _), vector in zip(rows, features, strict=True):
                    if not np.isfinite(vector).all():
                        name = samples.describe_sample(ids_by_digest[digest])
                        raise InputError(
                            f"The features of {name} are not finite. Check the backbone's weights."
                        )
                    computed[keys[digest, view]] = vector
            self._cache.write(computed)
            vectors |= computed
            progress.update(world_size * len(batch))
        return np.array(
            [[vectors[keys[digest, view]] for view in self.view_keys] for digest in digests]
        )

    @torch.no_grad()
    def _embed(self, images: list[torch.Tensor]) -> np.ndarray:
        if len({image.shape for image in images}) > 1:
            raise InputError(IMAGE_SIZE_MISMATCH_MESSAGE)
        inputs = self._model.data_preprocessor.normalize(torch.stack(images))
        if not inputs.is_cpu:
            return self._model.embed(inputs).cpu().numpy()
        if self._backbone is None:  # Deferred, because all features may be cached.
            shape = self._model.prepare_backbone_input(inputs[:1]).shape[1:]
            self._backbone = optimize_for_inference(self._model.backbone, shape, self._precision)
        chunk_size = len(inputs)
        if self._precision == 'int8':
            chunk_size = math.ceil(
                _INT8_CHUNK_ELEMENTS * torch.get_num_threads() / inputs[0].numel()
            )
        submodules = self._model._modules | {'backbone': self._backbone}
        with override_attributes(self._model, _modules=submodules):
            return torch.cat(
                [self._model.embed(chunk) for chunk in inputs.split(chunk_size)]
            ).numpy()


def _compute_model_digest(
    model: PLLClassifier, preprocessing: dict[str, Any], precision: Precision
) -> bytes:
    # Settings such as the pooling type appear in neither a module's repr nor its state dict.
    settings = _FEATURE_VERSION, precision, preprocessing, repr(model.trunk), model.trunk_configs
    digest = hashlib.sha256(repr(settings).encode())
    for module in model.trunk:
        for tensor in module.state_dict().values():
            digest.update(tensor.float().cpu().contiguous().numpy())
    return digest.digest()


def _hash_sample(samples: Samples, sample_id: int) -> bytes:
    """Hash a sample's image, and any annotation that a transform may read, such as a box."""
    sample = samples[sample_id]
    sample.pop('sample_idx', None)
    digest = hashlib.sha256()
    if '://' not in str(sample.get('img_path', '://')):
        path = Path(sample.pop('img_path'))
        try:
            digest.update(read_image_file(path))
        except DecodingError as error:
            raise InputError(f'Cannot read the image {path}: {error}.') from error
    for name, value in sorted(sample.items()):
        is_array = isinstance(value, np.ndarray)
        digest.update(repr((name, (value.shape, value.dtype) if is_array else value)).encode())
        digest.update(value.tobytes() if is_array else b'')
    return digest.digest()
