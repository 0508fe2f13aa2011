"""``fit`` on feature vectors."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from mmpll.datasets.overlap import find_shared_samples
from mmpll.errors import InputError
from mmpll.estimator.network import choose_epoch_count
from mmpll.fitting.backbones import find_vector_backbone
from mmpll.fitting.features import PreparedModel
from mmpll.fitting.recipe import ESTIMATOR, EpochBudget, Options, Recipe, choose_batch_size
from mmpll.fitting.samples import LabelledSamples
from mmpll.labels import Audit, Labels
from mmpll.runs import RunDirectory

_LENGTH = EpochBudget(steps=1250, fewest=20, most=100)


class VectorRecipe(Recipe):
    """The engine sees each vector as an image of one pixel."""

    def describe(self) -> dict[str, str]:
        return {name: text for name, text in super().describe().items() if name != 'Image size'}

    @property
    def hidden_channels(self) -> int | None:
        return next(iter(self.backbone.config['channels']), None)

    def optim_wrapper(self) -> dict[str, Any]:
        return {'optimizer': {'type': 'AdamW', 'lr': 1e-2, 'weight_decay': 0.3}}


class LabelledVectors(LabelledSamples):
    """Training samples that are feature vectors."""

    noun, input_type = 'sample', 'vector'

    def get_samples_path(self, run: RunDirectory) -> Path:
        return run.input_vectors

    def choose_recipe(self, options: Options) -> Recipe:
        for flag, value in [
            ('`images`', options.images if self.labels.by_index else None),
            ('`image_size`', options.image_size),
            (f'`freeze={options.freeze}`', options.freeze),
        ]:
            if value is not None:
                raise InputError(
                    f'{flag} is for images, but the samples of {self.labels.path} are feature '
                    'vectors. Omit it.'
                )
        batch_size = choose_batch_size(len(self.labels), largest=128)
        method = options.select_method(can_use_estimator=True)
        epochs = _LENGTH.epochs(len(self.labels), batch_size)
        if method == ESTIMATOR:
            epochs = choose_epoch_count(len(self.labels))
        return VectorRecipe(
            method=method,
            backbone=find_vector_backbone(str(options.backbone or 'mlp')),
            freeze=False,
            image_size=1,
            cached_views=0,
            epochs=options.epochs or epochs,
            batch_size=batch_size,
            folds=0 if method == ESTIMATOR else 5,
            seed=options.seed,
        )

    def file_content(self) -> bytes:
        content = io.BytesIO()
        np.save(content, self._stack_vectors())
        return content.getvalue()

    def build_dataset_config(self, recipe: Recipe, run: RunDirectory) -> dict[str, Any]:
        """Every view is the vector itself."""
        stored = {'ann_file': str(run.input_vectors), 'classes': self.labels.classes}
        return {'dataset': {'type': 'StoredVectors', **stored}, 'clean_pipeline': []}

    def get_input_shape(self, recipe: Recipe) -> tuple[int, int, int]:
        return _vectors_of(self.labels).shape[1], 1, 1

    def load_features(self, recipe: Recipe, prepared: PreparedModel, nproc: int) -> np.ndarray:
        return self._stack_vectors()

    def _stack_vectors(self) -> np.ndarray:
        vectors = _vectors_of(self.labels)
        return (
            np.concatenate([vectors, _vectors_of(self.validation)]) if self.validation else vectors
        )

    def _require_like_training(self, validation: Labels) -> None:
        width = _vectors_of(self.labels).shape[1]
        if validation.features is None or validation.features.shape[1] != width:
            raise InputError(
                f'{validation.path} does not contain vectors of dimension {width}, as '
                f'{self.labels.path} does. Give `validation` a .mat file with the same features.'
            )

    def _also_in_training(self, validation: Audit) -> list[str]:
        vectors = (list(_vectors_of(labels)) for labels in (self.labels, validation.labels))
        return [f'sample {row}' for row in find_shared_samples(*vectors)]


def _vectors_of(labels: Labels) -> np.ndarray:
    assert labels.features is not None
    return labels.features
