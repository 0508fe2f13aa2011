"""``fit`` on image files."""

import hashlib
import json
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmpll.decoding import load_image
from mmpll.devices import uses_cuda
from mmpll.errors import InputError, check_integer
from mmpll.estimator.network import choose_epoch_count
from mmpll.fitting.backbones import DEFAULT_BACKBONE, find_backbone
from mmpll.fitting.features import (
    PreparedModel,
    build_clean_pipeline,
    compute_features,
    make_decoding,
)
from mmpll.fitting.recipe import ESTIMATOR, EpochBudget, Options, Recipe, choose_batch_size
from mmpll.fitting.samples import LabelledSamples
from mmpll.labels import Audit, Labels
from mmpll.runs import RunDirectory
from mmpll.threads import map_in_threads

# Pixels that the default backbone gets through in about five minutes on two cores.
_CPU_PIXEL_BUDGET = 220e6
_CACHED_VIEWS = 3
# The estimator uses one view, and computes it in reduced precision.
_ESTIMATOR_CPU_PIXEL_BUDGET = 300e6
_FROZEN, _FINE_TUNED, _FROM_SCRATCH = (
    EpochBudget(1000, 10, 40),
    EpochBudget(500, 4, 15),
    EpochBudget(5000, 20, 60),
)


class LabelledImages(LabelledSamples):
    """Training samples that are image files."""

    noun = input_type = 'image'

    def get_samples_path(self, run: RunDirectory) -> Path:
        return run.input_images

    def choose_recipe(self, options: Options) -> Recipe:
        recipe = choose_image_recipe(len(self.labels), self._typical_side(), options)
        return replace(recipe, decoding=make_decoding(recipe.image_size, self.intensity_range))

    def file_content(self) -> bytes:
        listing = [{'img_path': path} for path in self._list_paths()]
        metainfo = {'classes': self.labels.classes}
        return json.dumps({'metainfo': metainfo, 'data_list': listing}).encode()

    def build_dataset_config(self, recipe: Recipe, run: RunDirectory) -> dict[str, Any]:
        """No view flips, turns or recolours an image, as its class may depend on just that."""
        side = recipe.image_size
        clean = build_clean_pipeline(side, recipe.decoding)

        def cropped(least_area: float) -> list[dict[str, Any]]:
            crop = {'scale': side, 'crop_ratio_range': (least_area, 1.0)}
            return [*clean, {'type': 'RandomResizedCrop', **crop}]

        return {
            'dataset': {
                'type': 'BaseDataset',
                'ann_file': str(run.input_images),
                'data_prefix': str(self.labels.root.absolute()),
                'pipeline': cropped(0.7),
            },
            'strong_pipeline': [*cropped(0.4), {'type': 'ClippedCutout', 'side': side // 4}],
            'clean_pipeline': clean,
            # Cached features are computed once, so keeping the images as well would gain nothing.
            'fast': False if recipe.freeze else None,
        }

    def get_input_shape(self, recipe: Recipe) -> tuple[int, int, int]:
        return 3, recipe.image_size, recipe.image_size

    def load_features(self, recipe: Recipe, prepared: PreparedModel, nproc: int) -> np.ndarray:
        paths = [str(self.labels.root.absolute() / path) for path in self._list_paths()]
        return compute_features(
            paths, recipe.backbone, recipe.image_size, self.intensity_range, nproc, prepared
        )

    def _list_paths(self) -> list[str]:
        return self.labels.images + (self._paths_of(self.validation) if self.validation else [])

    def _require_like_training(self, validation: Labels) -> None:
        if validation.by_index:
            raise InputError(
                f'`validation` needs image files, but {validation.path} does not name any. '
                'Name them in an "image" column.'
            )

    def _also_in_training(self, validation: Audit) -> list[str]:
        training_paths = dict(zip(_hash_pixels(self.labels), self.labels.images, strict=True))
        pairs = zip(self._paths_of(validation.labels), _hash_pixels(validation.labels), strict=True)
        return [
            path if path == original else f'{path} (a copy of {original})'
            for path, digest in pairs
            if (original := training_paths.get(digest))
        ]

    def _paths_of(self, other: Labels) -> list[str]:
        """Relative to the training images' folder."""
        paths = (os.path.relpath(other.root / image, self.labels.root) for image in other.images)
        return [Path(path).as_posix() for path in paths]

    def _typical_side(self) -> int:
        """The median longer side of a few evenly spaced images."""
        some = range(0, len(self.labels), max(1, len(self.labels) // 15))
        return int(np.median([max(self.read_image(at).shape[:2]) for at in some]))


def _hash_pixels(labels: Labels) -> list[bytes]:
    """Return each decoded image's digest, which is independent of its file format."""

    def hash_image(name: str) -> bytes:
        return hashlib.sha256(load_image(labels.root / name).tobytes()).digest()

    return list(map_in_threads(hash_image, labels.images))


def choose_image_recipe(count: int, native_side: int, options: Options) -> Recipe:
    """For ``count`` images of a typical ``native_side``."""
    backbone = find_backbone(str(options.backbone or DEFAULT_BACKBONE))
    if options.uses_native_size:
        backbone = backbone.with_native_size()
    on_cpu = not uses_cuda()
    method = options.select_method(
        can_use_estimator=backbone.is_pretrained and options.freeze is not False
    )
    freeze = options.freeze
    if freeze is None:
        freeze = backbone.is_pretrained and (on_cpu or method == ESTIMATOR)
    if freeze and not backbone.is_pretrained:
        raise InputError(f'{backbone.name} has no trained weights to freeze. Omit `freeze`.')
    budget = _ESTIMATOR_CPU_PIXEL_BUDGET if method == ESTIMATOR else _CPU_PIXEL_BUDGET
    budget, side = budget if on_cpu else math.inf, options.image_size
    if side is None:
        # A frozen backbone gains accuracy from upsampling, even for images of 32 pixels.
        max_side = math.sqrt(budget / count)
        if method != ESTIMATOR:
            max_side = min(math.sqrt(budget / (count * _CACHED_VIEWS)), 1.4 * native_side)
        side = next((size for size in backbone.sizes if size <= max_side), backbone.sizes[-1])
    check_integer('`image_size`', side, 8, 2048)
    batch_size = choose_batch_size(count, largest=256 if freeze else 64)
    if method == ESTIMATOR:
        epochs = options.epochs or choose_epoch_count(count)
        return Recipe(method, backbone, freeze, side, 1, epochs, batch_size, 0, options.seed)
    views = int(min(_CACHED_VIEWS, max(1, 2 * budget / (count * side**2))))
    length = _FROZEN if freeze else _FINE_TUNED if backbone.is_pretrained else _FROM_SCRATCH
    epochs = options.epochs or length.epochs(count, batch_size)
    folds = 5 if freeze else 3
    return Recipe(method, backbone, freeze, side, views, epochs, batch_size, folds, options.seed)
