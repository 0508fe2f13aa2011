"""The settings that ``fit`` selects, and the mmengine config built from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mmengine import Config
from mmpretrain.registry import MODELS

from mmpll.compat.configs import get_registered_class
from mmpll.engine.config.methods import apply_method, load_method_config
from mmpll.errors import InputError, check_integer
from mmpll.estimator.network import HIDDEN_CHANNELS
from mmpll.fitting.backbones import Backbone
from mmpll.models import Method
from mmpll.resources import count_cpus
from mmpll.runs import RunDirectory

# The value of `method` for `mmpll.estimator`. Every other method trains through the engine.
ESTIMATOR = 'estimator'
DEFAULT_METHOD = ESTIMATOR
_DEFAULT_ENGINE_METHOD = 'rivals'


@dataclass(frozen=True)
class Recipe:
    """The complete settings of a ``fit``. A run's manifest stores the fields by name.

    Attributes:
        method: 'estimator', the name of a built-in method, or the path of a method config.
        backbone: The backbone's config and properties.
        freeze: Whether to train on cached features of a frozen backbone.
        image_size: The height and width of the input, in pixels. 1 for feature vectors.
        cached_views: The number of views per image to cache if ``freeze`` is true.
        epochs: The maximum number of epochs.
        batch_size: The global batch size.
        folds: The number of cross-validation folds. 0 for the estimator, which needs none.
        seed: The seed of the fold assignment and of training.
        decoding: The arguments of ``DecodeImage``. None for feature vectors, and for a run that an
            earlier release began with mmcv's ``LoadImageFromFile``.
    """

    method: str
    backbone: Backbone
    freeze: bool
    image_size: int
    cached_views: int
    epochs: int
    batch_size: int
    folds: int
    seed: int
    decoding: dict[str, Any] | None = None

    @property
    def engine_method(self) -> str:
        """The method of the run's config."""
        return _DEFAULT_ENGINE_METHOD if self.method == ESTIMATOR else self.method

    @property
    def hidden_channels(self) -> int | None:
        """The size of the hidden layer on frozen features, or None for no hidden layer."""
        if self.method == ESTIMATOR:
            return HIDDEN_CHANNELS
        return self.method_class.fit_defaults.hidden_channels

    @cached_property
    def method_class(self) -> type[Method]:
        """The class that declares the method's use of votes and its ``fit`` defaults."""
        method_cfg = load_method_config(self.engine_method).get('model', {}).get('method') or {}
        cls = get_registered_class(method_cfg, MODELS)
        # Building the model reports a type that is not a method.
        return cls if isinstance(cls, type) and issubclass(cls, Method) else Method

    def describe(self) -> dict[str, str]:
        """Return the settings as display strings, keyed by their titles."""
        if self.method == ESTIMATOR:
            training = 'frozen' if self.freeze else 'trained from scratch'
        elif self.freeze:
            training = f'frozen, with an adapter over {self.cached_views} cached view(s) an image'
        else:
            training = 'fine-tuned' if self.backbone.is_pretrained else 'trained from scratch'
        epochs = f'up to {self.epochs}, in batches of {self.batch_size}'
        held_out = f'each of {self.folds} folds in turn'
        if self.method == ESTIMATOR:
            epochs, held_out = str(self.epochs), 'each sample, with its group and near-duplicates'
        return {
            'Method': self.method,
            'Backbone': f'{self.backbone.name}, {training}',
            'Image size': f'{self.image_size} px',
            'Epochs': epochs,
            'Held out': held_out,
            'Seed': str(self.seed),
        }

    def optim_wrapper(self) -> dict[str, Any]:
        optimizer = {'type': 'AdamW', 'lr': 1e-3, 'weight_decay': 0.05}
        defaults = self.method_class.fit_defaults
        if defaults.small_cnn_optimizer and self.backbone.name == 'small-cnn':
            return {'optimizer': dict(defaults.small_cnn_optimizer)}
        if not self.backbone.is_pretrained:
            return {'optimizer': optimizer | {'lr': 3e-3}}
        if self.freeze:
            return {'optimizer': optimizer | {'lr': defaults.frozen_lr}}
        # Transformers forget their pretraining at rates that convolutions need.
        is_transformer = self.backbone.needs_size or 'Transformer' in self.backbone.config['type']
        rates = {'backbone.': {'lr_mult': 0.01 if is_transformer else 0.2}}
        return {'optimizer': optimizer, 'paramwise_cfg': {'custom_keys': rates}}


@dataclass(frozen=True)
class Options:
    """The user's options for ``fit``. A field that is None is selected automatically.

    Attributes:
        method: 'estimator', the name of a built-in method, or the path of a method config.
        backbone: The name of a backbone, or the path of a config.
        images: The image directory.
        freeze: Whether to freeze the backbone.
        image_size: The height and width of the input, in pixels.
        epochs: The maximum number of epochs.
        seed: The random seed.
        uses_native_size: Whether to use the pretraining image size, for timm weights that
            cannot be adapted to another size.

    Raises:
        InputError: If ``method``, ``epochs`` or ``seed`` is invalid.
    """

    method: str | None = None
    backbone: str | Path | None = None
    images: str | Path | None = None
    freeze: bool | None = None
    image_size: int | None = None
    epochs: int | None = None
    seed: int = 0
    uses_native_size: bool = False

    def __post_init__(self) -> None:
        if self.method not in (None, ESTIMATOR):
            load_method_config(self.method)
        if self.epochs is not None:
            check_integer('`epochs`', self.epochs, 1)
        check_integer('`seed`', self.seed, 0, 2**32 - 1)

    def select_method(self, can_use_estimator: bool) -> str:
        """Return ``method``, or the default: the estimator if the features are fixed.

        Raises:
            InputError: If ``method`` is the estimator, but the backbone must be trained.
        """
        if self.method == ESTIMATOR and not can_use_estimator:
            raise InputError(
                f'`method={ESTIMATOR!r}` requires a frozen, pretrained backbone. Omit `method` to '
                'train the backbone.'
            )
        return self.method or (ESTIMATOR if can_use_estimator else _DEFAULT_ENGINE_METHOD)


class EpochBudget(NamedTuple):
    """How long to train: the steps to aim for, within a range of epochs."""

    steps: int
    fewest: int
    most: int

    def epochs(self, count: int, batch_size: int) -> int:
        return min(self.most, max(self.fewest, round(self.steps * batch_size / count)))


def choose_batch_size(count: int, largest: int) -> int:
    """A fold trains on as little as half of the samples, and should still take several steps."""
    return max(2, min(largest, 2 ** int(math.log2(max(1, count / 16)))))


def build_config(recipe: Recipe, dataset: dict[str, Any], run: RunDirectory) -> Config:
    """Build the training config of a ``fit``.

    Args:
        recipe: The settings.
        dataset: The options of ``PartialLabelDataset``.
        run: The run directory that stores the candidate sets and folds.

    Returns:
        The config, with the method applied and without ``work_dir``.
    """
    hooks = []
    model = {
        'type': 'PLLClassifier',
        'backbone': recipe.backbone.at_size(recipe.image_size),
        'data_preprocessor': recipe.backbone.statistics,
    }
    if recipe.freeze:
        hidden = {'hidden_channels': recipe.hidden_channels} if recipe.hidden_channels else {}
        model['frozen'] = {'dropout': 0.2, **hidden}
        hooks.append({'type': 'FeatureCacheHook', 'views': recipe.cached_views})
    dataloader = {
        'batch_size': recipe.batch_size,
        'split_batch': True,
        # On two cores, a worker would stall one of the network's two threads.
        'num_workers': min(8, cores // 2) if (cores := count_cpus()) > 2 else 0,
        'sampler': {'type': 'FoldSampler', 'folds': str(run.fold_assignment)},
        'dataset': {
            'type': 'PartialLabelDataset',
            'candidates': str(run.input_candidates),
            **dataset,
        },
    }
    cfg = Config(
        {
            'model': model,
            'custom_hooks': hooks,
            'train_dataloader': dataloader,
            'train_cfg': {'by_epoch': True, 'max_epochs': recipe.epochs},
            'optim_wrapper': recipe.optim_wrapper(),
            'param_scheduler': [
                {'type': 'LinearLR', 'start_factor': 0.02, 'by_epoch': False, 'end': 50},
                {'type': 'CosineAnnealingLR', 'convert_to_iter_based': True},
            ],
            'default_hooks': {
                'logger': {'type': 'LoggerHook', 'interval': 100, 'ignore_last': False},
                'checkpoint': {
                    'type': 'CheckpointHook',
                    'interval': -1 if recipe.freeze else 1,
                    'max_keep_ckpts': 2,
                },
            },
            'env_cfg': {'cudnn_benchmark': True},
            'randomness': {'seed': recipe.seed},
        }
    )
    return apply_method(cfg, recipe.engine_method)
