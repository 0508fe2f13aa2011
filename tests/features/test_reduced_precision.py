"""Feature extraction and prediction in int8 and bfloat16, against float32."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from mmengine import Config
from torch import nn
from torch.testing import assert_close

import mmpll
from mmpll.features.int8 import Int8Linear, quantize_after_norm
from mmpll.labels import write_csv
from mmpll.models import inference
from mmpll.models.inference import optimize_for_inference

from support import write_image_directory

requires_x86 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ('AVX2', 'AVX512'), reason='int8 requires AVX2'
)
TRANSFORMER_OPTIONS = {'img_size': 32, 'patch_size': 8, 'depth': 3}


@pytest.fixture(autouse=True)
def _use_cpu_without_gradients(monkeypatch):
    monkeypatch.setenv('MMPLL_DEVICE', 'cpu')
    with torch.no_grad():
        yield


def build_transformer(**options):
    model = timm.create_model('vit_tiny_patch16_224', **TRANSFORMER_OPTIONS, **options).eval()
    for name, parameter in model.named_parameters():
        if 'norm' in name:
            parameter.add_(0.3 * torch.randn_like(parameter))
    return model


def compute_relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def count_int8_layers(network):
    return sum(isinstance(layer, Int8Linear) for layer in network.modules())


@requires_x86
@pytest.mark.parametrize('pattern', [[1, 1], [-1, -1], [1, -1], [1, 0, 0, 1], [1, 0], [0, 0]])
@pytest.mark.parametrize('row_count', [1, 40])
def test_int8_products_do_not_saturate(pattern, row_count):
    weight = torch.tensor(pattern).float().repeat(24, 64)[:, :97]
    inputs, bias = torch.full((row_count, 97), 3.0), torch.arange(24.0)
    inputs[:, 0] = -1  # All other inputs become 255.
    expected = F.linear(inputs, weight, bias)
    assert_close(Int8Linear(weight, bias)(inputs), expected, rtol=0.01, atol=1e-3)


@requires_x86
def test_int8_rows_are_independent_and_keep_their_relative_precision():
    linear = nn.Linear(96, 40, bias=False)
    inputs = torch.randn(3, 5, 96) * torch.tensor([1e-3, 1, 1e3])[:, None, None]
    layer = Int8Linear(linear.weight, None)
    for sample, output in zip(inputs, layer(inputs), strict=True):
        assert compute_relative_error(output, linear(sample)) < 0.02
        assert compute_relative_error(layer(sample), output) < 1e-5
    assert not layer(torch.zeros(1, 96)).any()


@requires_x86
def test_quantization_preserves_a_norm_with_negative_zero_and_large_weights():
    norm, linear, inputs = nn.LayerNorm(96), nn.Linear(96, 40), torch.randn(20, 96)
    norm.weight[:3] = torch.tensor([-2.0, 0.0, 10.0])
    norm.bias.normal_()
    expected = linear(norm(inputs))
    layer = quantize_after_norm(norm, linear)
    assert compute_relative_error(layer(norm(inputs)), expected) < 0.02


@pytest.mark.parametrize(
    ('global_pool', 'reads_all_tokens', 'expected_token_count'),
    [('token', False, 1), ('avg', False, 17), ('token', True, 17)],
)
def test_last_block_skips_only_unused_tokens(global_pool, reads_all_tokens, expected_token_count):
    model, images = build_transformer(global_pool=global_pool), torch.randn(3, 3, 32, 32)
    if reads_all_tokens:
        model.pool = AverageTokens()
    optimized = optimize_for_inference(model, (3, 32, 32))
    assert optimized.forward_features(images).shape[1] == expected_token_count
    assert_close(optimized(images), model(images))


class AverageTokens:
    def __call__(self, tokens):
        return tokens.mean(dim=1)


@requires_x86
def test_int8_copy_is_close_and_is_rejected_above_the_error_limit(monkeypatch):
    model, images = build_transformer(), torch.randn(3, 3, 32, 32)
    expected = model(images)
    optimized = optimize_for_inference(model, (3, 32, 32), 'int8')
    assert count_int8_layers(optimized) == 12
    assert compute_relative_error(optimized(images), expected) < 0.05
    assert torch.equal(model(images), expected)
    monkeypatch.setattr(inference, '_MAX_INT8_ERROR', 1e-4)
    assert count_int8_layers(optimize_for_inference(model, (3, 32, 32), 'int8')) == 0


def test_bfloat16_applies_to_the_blocks_and_not_to_the_classifier():
    model, images, dtypes = build_transformer(), torch.randn(3, 3, 32, 32), []
    optimized = optimize_for_inference(model, (3, 32, 32), 'bfloat16')
    for layer in (optimized.blocks[0].mlp.fc1, optimized.head):
        layer.register_forward_hook(lambda _, inputs, output: dtypes.append(output.dtype))
    assert compute_relative_error(optimized(images), model(images)) < 0.05
    assert dtypes == [torch.bfloat16, torch.float32]


def write_transformer_config():
    torch.save(build_transformer().state_dict(), 'weights.pth')
    backbone = {'type': 'PooledTimm', 'model_name': 'vit_tiny_patch16_224', **TRANSFORMER_OPTIONS}
    backbone['checkpoint_path'] = str(Path('weights.pth').absolute())
    Config({'model': {'backbone': backbone}}).dump('backbone.py')


def allow_reduced_precision(monkeypatch, has_bfloat16):
    monkeypatch.setenv('MMPLL_CPU_PRECISION', 'auto')
    for module in (inference, mmpll.devices):
        monkeypatch.setattr(module, 'has_bfloat16', lambda _: has_bfloat16)


@pytest.mark.parametrize('has_bfloat16', [pytest.param(False, marks=requires_x86), True])
def test_each_precision_has_its_own_cache_entries(has_bfloat16, monkeypatch):
    write_transformer_config()
    write_image_directory('photos', 6)
    expected = mmpll.extract_features('photos', 'backbone.py')
    allow_reduced_precision(monkeypatch, has_bfloat16)
    features = mmpll.extract_features('photos', 'backbone.py')
    assert features.dtype == np.float32
    assert 1e-4 < compute_relative_error(features, expected) < 0.05
    monkeypatch.setenv('MMPLL_CPU_PRECISION', 'float32')
    np.testing.assert_array_equal(mmpll.extract_features('photos', 'backbone.py'), expected)


def test_unknown_precision_is_rejected(monkeypatch):
    write_transformer_config()
    write_image_directory('photos', 2)
    monkeypatch.setenv('MMPLL_CPU_PRECISION', 'fp32')
    with pytest.raises(mmpll.InputError, match="MMPLL_CPU_PRECISION must be 'auto' or 'float32'"):
        mmpll.extract_features('photos', 'backbone.py')


@requires_x86
def test_fit_in_int8_predicts_in_float32_or_bfloat16(monkeypatch):
    write_transformer_config()
    write_csv(Path('photos.csv'), ['image', 'candidates'], write_image_directory('photos', 24))
    allow_reduced_precision(monkeypatch, has_bfloat16=False)
    with torch.enable_grad():
        mmpll.fit('photos.csv', images='photos', out='run', backbone='backbone.py', epochs=1)
    predictions = mmpll.predict('run', 'photos')
    allow_reduced_precision(monkeypatch, has_bfloat16=True)
    confidences = [prediction.confidence for prediction in mmpll.predict('run', 'photos')]
    monkeypatch.setenv('MMPLL_CPU_PRECISION', 'float32')
    assert mmpll.predict('run', 'photos') == predictions
    expected = [prediction.confidence for prediction in predictions]
    assert confidences != expected
    assert confidences == pytest.approx(expected, abs=0.05)
