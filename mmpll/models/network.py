"""A backbone, neck and head, with the feature dimension inferred from a dummy input."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import product
from typing import Any, NamedTuple, Protocol, override

import torch
import torch.nn.functional as F
from mmengine.logging import print_log
from mmpretrain.models import GlobalAveragePooling, ImageClassifier
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mmpll.compat.configs import get_registered_class, get_type_name, iterate_sections
from mmpll.compat.lora import replace_lora_hooks
from mmpll.compat.timm_models import find_timm_model, patch_timm_factory
from mmpll.compat.upstream_errors import is_upstream_rejection, report_invalid_setting
from mmpll.datasets.sources import InputType
from mmpll.devices import gains_from_cpu_bfloat16, has_bfloat16
from mmpll.errors import InputError
from mmpll.models.adapter import Adapter
from mmpll.models.backbones.mlp import VectorMLP
from mmpll.models.backbones.small_cnn import SmallCNN
from mmpll.models.backbones.strides import replace_strides_with_subsampling
from mmpll.models.backbones.winograd import convert_to_winograd
from mmpll.state import State


class Output(NamedTuple):
    """The result of a forward pass.

    Attributes:
        features: (n, D) inputs of the head.
        logits: (n, C) outputs of the head.
    """

    features: Tensor
    logits: Tensor


class LogitAdjuster(Protocol):
    """The interface of ``Method`` that a network uses."""

    def at_test(self, logits: Tensor, network: 'Network') -> Tensor:
        """Return the adjusted (n, C) logits in eval mode."""


class Network(ImageClassifier):
    """A backbone, an optional neck and adapter, and a head.

    The arguments from ``backbone`` to ``channels_last`` are those of ``PLLClassifier``.

    Args:
        build_head: Builds a head from its config.
        **options: Passed to ``ImageClassifier``.

    Attributes:
        method: The method that trains the network, or None for a replica.
        state: The per-sample tables, which are empty until training starts.
        input_type: The type of the inputs. ``PLLClassifier.use_input_type`` changes it.
        feature_dim: The dimension D of the features that ``embed`` returns.
        adapter: The trainable layer on a frozen backbone, or None if the backbone is trained.
        channels_last: The configured value, or False if the backbone needs contiguous tensors.
        resized_input_size: The (height, width) to which images are resized, if the backbone is a
            timm model that does not accept their size.
    """

    backbone: Any
    neck: nn.Module | None
    head: Any

    def __init__(
        self,
        build_head: Callable[[dict[str, Any]], nn.Module],
        backbone: dict[str, Any],
        neck: dict[str, Any] | None,
        head: dict[str, Any],
        frozen: dict[str, Any] | None,
        input_shape: Sequence[int] | None,
        mixed_precision: bool,
        channels_last: bool,
        **options: Any,
    ) -> None:
        arguments = backbone, neck, head, frozen, input_shape, mixed_precision, channels_last
        backbone = copy.deepcopy(backbone)
        if input_shape and get_registered_class(backbone, MODELS) in (SmallCNN, VectorMLP):
            backbone.setdefault('in_channels', input_shape[0])
        uses_timm = 'TIMMBackbone' in map(get_type_name, iterate_sections(backbone))
        with (
            report_invalid_setting('model.backbone, model.neck or model.data_preprocessor'),
            patch_timm_factory() if uses_timm else nullcontext(),
        ):
            super().__init__(backbone, copy.deepcopy(neck), **options)
        replace_lora_hooks(self.backbone)
        timm_model = find_timm_model(self.backbone)
        self._has_nhwc_output = getattr(timm_model, 'output_fmt', None) == 'NHWC'
        self.resized_input_size: tuple[int, int] | None = None
        self._build_head, self._arguments = build_head, arguments
        self.input_shape = input_shape
        self.input_type: InputType = getattr(self.backbone, 'input_type', 'image')
        self.mixed_precision = mixed_precision
        self.method: LogitAdjuster | None = None
        self.state: State = {}
        self.channels_last = channels_last
        convolutions = (layer for layer in self.backbone.modules() if isinstance(layer, nn.Conv2d))
        input_channels = input_shape[0] if input_shape else 1
        self._image_channels = getattr(next(convolutions, None), 'in_channels', input_channels)
        self.adapter: Adapter | None = None
        self.feature_dim: int = head.get('in_channels', 0)
        # input_shape takes precedence over in_channels, which may be inherited from a config
        # for another backbone.
        if input_shape or not self.feature_dim:
            self.feature_dim = self._infer_feature_dim(input_shape or (1, 224, 224))
        in_channels = (frozen or {}).get('hidden_channels') or self.feature_dim
        self.head = build_head({**head, 'in_channels': in_channels})
        if frozen is not None:
            self.adapter = Adapter(self.feature_dim, **frozen)
            for module in self.trunk:
                module.requires_grad_(False).eval()
        self._gains_from_cpu_bfloat16 = (
            frozen is None and self.input_type == 'image' and gains_from_cpu_bfloat16(self.backbone)
        )
        self.to(memory_format=self._memory_format)
        replace_strides_with_subsampling(self)
        if self.channels_last:
            convert_to_winograd(self.backbone)

    @property
    def _memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.preserve_format

    @property
    def trunk(self) -> list[nn.Module]:
        """The backbone, followed by the neck if there is one."""
        return [module for module in (self.backbone, self.neck) if module is not None]

    @property
    def trunk_configs(self) -> tuple[Any, ...]:
        """The configs of the backbone and the neck."""
        return self._arguments[:2]

    def build_sibling(self) -> 'Network':
        """Build an independently initialized network from the same config."""
        # A whole-model checkpoint is applied to siblings when the classifier loads it.
        init_cfgs = [cfg for cfg in list_init_configs(self) if 'checkpoint' not in cfg]
        return Network(self._build_head, *self._arguments, init_cfg=init_cfgs or None)

    def replica(self, trainable: bool) -> 'Network':
        """Build a network of the same architecture, such as a method's teacher.

        The replica is initialized independently, but shares a frozen backbone and neck.

        Args:
            trainable: Whether the replica's parameters require gradients. Within its head, this
                applies only to the linear classifier, and the other parameters are frozen.

        Returns:
            A network without a method or per-sample tables.
        """
        replica = self.build_sibling()
        if not trainable:
            replica.requires_grad_(False)
        # A replica's head.loss is never called, so only the head's fc can receive gradients.
        replica.head.requires_grad_(False).fc.requires_grad_(trainable)
        if self.adapter:
            replica.backbone, replica.neck = self.backbone, self.neck
        return replica

    def train(self, mode: bool = True) -> 'Network':
        """Set the training mode. A frozen backbone and neck stay in eval mode."""
        super().train(mode)
        for module in self.trunk if self.adapter else ():
            module.eval()
        return self

    def embed(self, images: Tensor) -> Tensor:
        """Return the backbone's and neck's output for ``images``, pooled to (n, D) in float32."""
        feats = super().extract_feat(self.prepare_backbone_input(images))
        return self._pool_features(feats).float()

    def extract_feat(self, inputs: Tensor, stage: str = 'neck') -> Any:
        """Extract features up to a stage of the network.

        Args:
            inputs: Normalized images, or results of ``embed`` if ``input_type`` is 'feature'.
            stage: 'backbone', 'neck' or 'pre_logits'. Defaults to 'neck'.

        Returns:
            For 'backbone', its unpooled output. For 'neck', a tuple of one (n, D) tensor, after
            pooling and the adapter. For 'pre_logits', the input of the linear classifier.
        """
        if stage == 'backbone':
            return self.backbone(self.prepare_backbone_input(inputs))
        features = inputs if self.input_type == 'feature' else self.embed(inputs)
        feats = (self.adapter(features).float() if self.adapter else features,)
        return feats if stage == 'neck' else self.head.pre_logits(feats)

    def run(self, images: Tensor) -> Output:
        """Compute features and logits, with the head in float32.

        With ``mixed_precision``, the backbone runs in bfloat16 where that is faster, unless the
        caller has already enabled autocast.

        Args:
            images: Normalized images, or results of ``embed`` if ``input_type`` is 'feature'.

        Returns:
            The (n, D) features and (n, C) logits.
        """
        device_type = images.device.type
        if self._should_autocast(device_type):
            # The cache of cast weights would become stale inside a CUDA graph.
            with torch.autocast(device_type, torch.bfloat16, cache_enabled=False):
                feats = self.extract_feat(images)
        else:
            feats = self.extract_feat(images)
        return Output(feats[-1], self.classify(feats))

    def _should_autocast(self, device_type: str) -> bool:
        if not self.mixed_precision or device_type not in ('cpu', 'cuda'):
            return False
        is_faster = self._gains_from_cpu_bfloat16 if device_type == 'cpu' else has_bfloat16('cuda')
        return is_faster and not torch.is_autocast_enabled(device_type)

    def classify(self, feats: tuple[Tensor, ...]) -> Tensor:
        """Return the (n, C) logits of ``feats``, adjusted by ``Method.at_test`` in eval mode."""
        with torch.autocast(feats[-1].device.type, enabled=False):
            logits = self.head(feats)
            method = None if self.training else self.method
            return method.at_test(logits, self) if method else logits

    @override
    def forward(self, inputs: Any, data_samples: Any = None, mode: str = 'tensor') -> Any:
        if mode == 'tensor':
            return self.classify(self.extract_feat(inputs))
        return super().forward(inputs, data_samples, mode)

    def prepare_backbone_input(self, images: Tensor) -> Tensor:
        """Return ``images`` with the channels, size and memory format that the backbone takes."""
        if images.shape[1] == 1:
            images = images.expand(-1, self._image_channels, -1, -1)
        if self.resized_input_size:
            images = F.interpolate(images, self.resized_input_size, mode='bilinear')
        return images.to(memory_format=self._memory_format)

    def _pool_features(self, feats: Any) -> Tensor:
        feature = feats if isinstance(feats, Tensor) else feats[-1]
        if not isinstance(feature, Tensor):  # DeiT's two tokens, or Conformer's two branches
            return torch.cat([self._pool_features(branch) for branch in feature], dim=1)
        timm_model = getattr(self.backbone, 'timm_model', None)
        if feature.ndim == 4:
            return feature.mean(dim=(1, 2) if self._has_nhwc_output else (2, 3))
        if feature.ndim == 3:
            offset = getattr(timm_model, 'num_prefix_tokens', 0)
            # timm's ViTs that were trained on averaged patches have a non-identity fc_norm.
            has_norm = not isinstance(getattr(timm_model, 'fc_norm', None), nn.Identity | None)
            return feature[:, offset:].mean(dim=1) if has_norm or not offset else feature[:, 0]
        return feature

    def _infer_feature_dim(self, input_shape: Sequence[int]) -> int:
        """Return the feature dimension, and keep the first accepted image size and layout."""
        timm_cfg = getattr(find_timm_model(self.backbone), 'pretrained_cfg', {})
        has_img_size = any('img_size' in cfg for cfg in iterate_sections(self._arguments[0]))
        sizes = [None]
        if 'input_size' in timm_cfg and not has_img_size:
            sizes.append(timm_cfg['input_size'][1:])
        errors = []
        self.eval()
        for size, channels_last in product(sizes, dict.fromkeys([self.channels_last, False])):
            self.resized_input_size, self.channels_last = size, channels_last
            try:
                feature_dim = self._run_dummy_input(input_shape)
            except Exception as error:
                if not is_upstream_rejection(error):
                    raise
                errors.append(error)
                continue
            if size:
                print_log(
                    f'{timm_cfg["architecture"]} has a fixed input size, so images are resized to '
                    f"{size}. Set the backbone's img_size to use another size.",
                    'current',
                )
            self.train()
            return feature_dim
        raise InputError(
            f'{type(self.backbone).__name__} cannot take images of the shape {tuple(input_shape)}: '
            f"{errors[0]} Set the backbone's img_size, or resize the images."
        ) from errors[0]

    @torch.no_grad()
    def _run_dummy_input(self, input_shape: Sequence[int]) -> int:
        images = torch.zeros(2, self._image_channels, *input_shape[1:])
        # On tokens, 2D pooling fails or silently returns one value per image. With dim=1, the
        # neck is intended for tokens, and its backbone returns (n, channels, tokens).
        is_pooling = type(self.neck) is GlobalAveragePooling
        if is_pooling and isinstance(self.get_submodule('neck.gap'), nn.AdaptiveAvgPool2d):
            feats = self.backbone(self.prepare_backbone_input(images))
            last = feats if isinstance(feats, Tensor) else feats[-1]
            if not isinstance(last, Tensor) or last.ndim != 4 or self._has_nhwc_output:
                print_log('GlobalAveragePooling is removed: it needs a C×H×W map.', 'current')
                self.neck = None
        return self.embed(images).shape[1]


def list_init_configs(module: nn.Module) -> list[dict[str, Any]]:
    """Return the non-empty entries of ``module.init_cfg``, which may be a dict or a list."""
    init_cfg = getattr(module, 'init_cfg', None)
    return [cfg for cfg in (init_cfg if isinstance(init_cfg, list) else [init_cfg]) if cfg]
