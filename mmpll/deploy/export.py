"""Export of a run's first network to ``export/config.py`` and ``export/model.pth``."""

import copy
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmpretrain.models import GlobalAveragePooling, TimmClassifier
from mmpretrain.models.peft import LoRAModel
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mmpll.compat.configs import RunConfig, iterate_sections
from mmpll.datasets.views import View
from mmpll.deploy.preprocessing import build_preprocessing, get_decoding
from mmpll.errors import InputError
from mmpll.models import PLLClassifier, PooledTimm
from mmpll.ownership import write_output
from mmpll.runs import ExportDirectory
from mmpll.runs.migrations import get_stored_input_type

_PRETRAINED_WEIGHT_KEYS = ('pretrained', 'checkpoint_path', 'init_cfg')
_UPSTREAM_PACKAGES = ('mmcv', 'mmengine', 'mmpretrain', 'timm', 'torch')


@torch.no_grad()
def write_export(
    model: PLLClassifier,
    training_cfg: Config,
    metadata: dict[str, Any],
    temperature: float,
    export: ExportDirectory,
) -> None:
    """Write the config and the checkpoint of the model's first network, for inference.

    The adapter and the temperature are folded into the linear classifier and, if the adapter has
    one, the hidden layer. A file that the user has modified is not overwritten.

    Args:
        model: The trained model. It is moved to the CPU and set to eval mode.
        training_cfg: Its config, whose training data loader determines the preprocessing.
        metadata: The dataset's ``classes``, ``input_shape``, ``input_type`` and ``preprocessing``.
        temperature: The divisor of the exported model's logits.
        export: The output paths.

    Raises:
        InputError: If the exported model does not reproduce the trained model's logits.
    """
    model, train_dataloader = model.cpu().eval(), training_cfg.train_dataloader
    pipeline, data_preprocessor, input_shape = build_preprocessing(train_dataloader, metadata)
    decoding = get_decoding(train_dataloader)
    dummy_input = torch.randn(2, *input_shape, generator=torch.Generator().manual_seed(0))
    expected_logits = model(dummy_input) / temperature

    config = _build_export_config(model, training_cfg.model, dummy_input)
    exported = MODELS.build(copy.deepcopy(config)).eval()
    _copy_state_dict(model, exported, temperature)
    tolerance = 1e-3 * float(expected_logits.abs().max())
    if not torch.allclose(exported(dummy_input), expected_logits, atol=tolerance):
        raise InputError(
            f'{type(model.head).__name__} and {type(model.method).__name__} cannot be exported: '
            'the logits must be an affine function of the features.'
        )

    cfg = RunConfig({'default_scope': 'mmpretrain', 'model': config})
    cfg.data_preprocessor = data_preprocessor
    cfg.test_dataloader = {'dataset': {'type': 'CustomDataset', 'pipeline': pipeline}}
    if decoding is not None:
        cfg.image_decoding = decoding
    if imports := _list_custom_imports(exported, pipeline):
        cfg.custom_imports = {'imports': imports}
    with write_output(export.config, 'run', skip_conflict=True) as temporary_path:
        temporary_path.write_text(cfg.pretty_text, encoding='utf-8')
    meta = {
        'dataset_meta': {'classes': metadata['classes']},
        'input_shape': input_shape,
        'input_type': get_stored_input_type(metadata),
    }
    # As a backbone, TimmClassifier saves its keys with 'model.', and adds that again on loading.
    has_timm_backbone = config.get('backbone', {}).get('type') == 'TimmClassifier'
    state_dict = {
        name.replace('backbone.model.', 'backbone.', has_timm_backbone): value.contiguous()
        for name, value in exported.state_dict().items()
    }
    write_checkpoint(export.checkpoint, meta, state_dict)


def write_checkpoint(path: Path, meta: dict[str, Any], state_dict: dict[str, Any]) -> None:
    """Write a checkpoint of a run, unless the user has modified the file at ``path``."""
    # torch.save reports a failed write as a RuntimeError without an errno, so it writes to memory.
    buffer = io.BytesIO()
    torch.save({'meta': meta, 'state_dict': state_dict}, buffer)
    with write_output(path, 'run', skip_conflict=True) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def _list_custom_imports(exported: nn.Module, pipeline: list[dict[str, Any]]) -> list[str]:
    """Return the modules that ``custom_imports`` needs to register the non-upstream components."""
    components = [exported, *exported.children(), *View(pipeline).transforms]
    modules = {type(component).__module__ for component in components}
    modules = {'mmpll' if name.startswith('mmpll.') else name for name in modules}
    return sorted(name for name in modules if name.partition('.')[0] not in _UPSTREAM_PACKAGES)


def _extract_linear_parameters(
    affine_function: Callable[[Tensor], Tensor], input_dim: int
) -> dict[str, Tensor]:
    """Return the equivalent ``nn.Linear`` state dict, from the outputs at 0 and unit vectors."""
    outputs = affine_function(torch.cat([torch.zeros(1, input_dim), torch.eye(input_dim)]))
    return {'weight': (outputs[1:] - outputs[0]).T, 'bias': outputs[0]}


def _get_hidden_channels(model: PLLClassifier) -> int | None:
    return model.adapter.hidden_channels if model.adapter else None


def _has_linear_classifier(
    timm_cfg: dict[str, Any], backbone: PooledTimm, feature_dim: int
) -> bool:
    """Return whether a timm classifier differs from ``backbone`` only by one linear layer."""
    with torch.device('meta'):
        timm_model = MODELS.build(copy.deepcopy(timm_cfg)).model
    classifier = timm_model.get_classifier()
    added_keys = timm_model.state_dict().keys() - backbone.timm_model.state_dict().keys()
    is_linear = isinstance(classifier, nn.Linear) and classifier.in_features == feature_dim
    return is_linear and len(added_keys) == 2  # its weight and bias


def _build_export_config(
    model: PLLClassifier, training_model_cfg: dict[str, Any], dummy_input: Tensor
) -> dict[str, Any]:
    """Return the model's config in mmpretrain components if possible, and otherwise in mmpll's."""
    backbone = copy.deepcopy(training_model_cfg['backbone'])
    for section in list(iterate_sections(backbone)):
        for key in _PRETRAINED_WEIGHT_KEYS:
            section.pop(key, None)
        (section.get('pretrained_cfg_overlay') or {}).pop('file', None)
    hidden_channels = _get_hidden_channels(model)
    head_sizes = {'num_classes': model.head.num_classes, 'in_channels': model.head.in_channels}
    mmpll_cfg = {
        'type': 'PLLClassifier',
        'backbone': backbone,
        'neck': training_model_cfg['neck'] if model.with_neck else None,
        'head': {**head_sizes, 'normalize_feat': model.head.normalize_feat},
        'frozen': {'hidden_channels': hidden_channels} if model.adapter else None,
        'input_shape': tuple(dummy_input.shape[1:]),
        'channels_last': model.channels_last,
    }
    has_other_neck = model.with_neck and type(model.neck) is not GlobalAveragePooling
    is_adapted = model.resized_input_size or isinstance(model.backbone, LoRAModel)
    needs_mmpll = model.head.normalize_feat or dummy_input.shape[1] == 1 or not model.channels_last
    if has_other_neck or is_adapted or needs_mmpll:
        return mmpll_cfg
    if isinstance(model.backbone, PooledTimm):
        backbone = {**backbone, 'type': 'TimmClassifier', 'num_classes': 0}
        if not hidden_channels:
            timm_cfg = {**backbone, 'num_classes': head_sizes['num_classes']}
            is_linear = _has_linear_classifier(timm_cfg, model.backbone, model.feature_dim)
            return timm_cfg if is_linear else mmpll_cfg
        is_feature_map = False
    else:
        features = model.extract_feat(dummy_input, stage='backbone')[-1]
        is_mmpretrain_backbone = type(model.backbone).__module__.startswith('mmpretrain.')
        is_supported = is_mmpretrain_backbone and isinstance(features, Tensor)
        if not is_supported or features.ndim == 3 or features.shape[1] != model.feature_dim:
            return mmpll_cfg
        is_feature_map = features.ndim == 4
    neck: dict[str, Any] | None = {'type': 'GlobalAveragePooling'} if is_feature_map else None
    if hidden_channels:
        neck = {
            'type': 'LinearNeck',
            'in_channels': model.feature_dim,
            'out_channels': hidden_channels,
            'gap_dim': 2 if is_feature_map else 0,
            'norm_cfg': None,
            'act_cfg': {'type': 'ReLU'},
        }
    head = {'type': 'LinearClsHead', **head_sizes}
    return {'type': 'ImageClassifier', 'backbone': backbone, 'neck': neck, 'head': head}


def _copy_state_dict(model: PLLClassifier, exported: Any, temperature: float) -> None:
    backbone = getattr(exported, 'backbone', exported)
    if isinstance(backbone, TimmClassifier):
        backbone.model.load_state_dict(model.backbone.timm_model.state_dict(), strict=False)
    else:
        backbone.load_state_dict(model.backbone.state_dict())
    is_pll_classifier = isinstance(exported, PLLClassifier)
    if is_pll_classifier:
        for name in ('neck', 'adapter'):
            if (module := getattr(model, name, None)) is not None:
                getattr(exported, name).load_state_dict(module.state_dict())
    elif model.adapter and _get_hidden_channels(model):
        hidden_parameters = _extract_linear_parameters(model.adapter.project, model.feature_dim)
        exported.neck.fc.load_state_dict(hidden_parameters)

    def compute_logits(inputs: Tensor) -> Tensor:
        if model.adapter and not (is_pll_classifier or _get_hidden_channels(model)):
            inputs = model.adapter(inputs)
        return model.classify((inputs,)) / temperature

    classifier = backbone.model.get_classifier() if backbone is exported else exported.head.fc
    classifier.load_state_dict(_extract_linear_parameters(compute_logits, model.head.in_channels))
