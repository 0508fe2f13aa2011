"""Winograd convolution and batch normalization folding, compared with torch's reference."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from mmpretrain.models import ResNet_CIFAR
from torch import nn

from mmpll.models import SmallCNN
from mmpll.models.backbones import winograd
from mmpll.models.inference import optimize_for_inference


@pytest.fixture
def winograd_calls(monkeypatch):
    """The input shapes of all Winograd convolutions, with the CPU capability mocked as AVX2."""
    shapes, apply = [], winograd.WinogradFunction.apply
    monkeypatch.setattr(torch.backends.cpu, 'get_cpu_capability', lambda: 'AVX2')
    monkeypatch.setattr(
        winograd.WinogradFunction,
        'apply',
        lambda x, w: (shapes.append(tuple(x.shape)), apply(x, w))[1],
    )
    return shapes


def assert_close(actual, expected, relative_tolerance=5e-5):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= relative_tolerance * expected.abs().max()


@given(st.tuples(*[st.integers(1, maximum) for maximum in (60, 5, 5, 14, 14)]), st.booleans())
def test_winograd_outputs_and_gradients_match_direct_convolution(sizes, is_channels_last):
    batch_size, in_channels, out_channels, height, width = sizes
    memory_format = torch.channels_last if is_channels_last else torch.contiguous_format
    images = (
        torch.randn(batch_size, in_channels, height, width)
        .to(memory_format=memory_format)
        .requires_grad_()
    )
    weight = torch.randn(out_channels, in_channels, 3, 3, requires_grad=True)
    gradient = torch.randn(batch_size, out_channels, height, width).to(memory_format=memory_format)

    def compute_outputs_and_gradients(outputs):
        return outputs, *torch.autograd.grad(outputs, (images, weight), gradient.to(outputs))

    reference = compute_outputs_and_gradients(F.conv2d(images.double(), weight.double(), padding=1))
    actual = compute_outputs_and_gradients(winograd.WinogradFunction.apply(images, weight))
    for pair in zip(actual, reference, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    ('capability', 'call_count_64', 'call_count_128'),
    [('AVX2', 4, 3), ('AVX512', 0, 3), ('SVE256', 0, 0)],
)
def test_winograd_resnet_conversion_preserves_state_dict_keys_and_outputs(
    capability, call_count_64, call_count_128, winograd_calls, monkeypatch
):
    monkeypatch.setattr(torch.backends.cpu, 'get_cpu_capability', lambda: capability)
    reference = ResNet_CIFAR(18, num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(1,))
    winograd.convert_to_winograd(converted := copy.deepcopy(reference))
    images = torch.randn(4, 3, 28, 28)
    assert_close(converted(images)[0], reference(images)[0])
    assert winograd_calls == [(4, 64, 28, 28)] * call_count_64 + [(4, 128, 14, 14)] * call_count_128
    assert list(converted.state_dict()) == list(reference.state_dict())


@pytest.mark.parametrize(
    ('options', 'shape', 'is_used'),
    [
        ({}, (16, 64, 8, 8), True),
        ({}, (2, 64, 8, 8), False),
        ({}, (32, 64, 5, 5), False),
        ({}, (64, 32, 32), False),
        ({'stride': 2}, (16, 64, 8, 8), False),
        ({'groups': 2}, (16, 64, 8, 8), False),
        ({'dilation': 2}, (16, 64, 8, 8), False),
        ({'padding_mode': 'reflect'}, (16, 64, 8, 8), False),
    ],
)
def test_winograd_unsupported_layer_or_small_input_falls_back_to_torch(
    options, shape, is_used, winograd_calls
):
    reference = nn.Conv2d(64, 64, 3, padding=1, **options)
    winograd.convert_to_winograd(converted := copy.deepcopy(reference))
    images = torch.randn(shape)
    for layer in (converted, reference):
        layer(images).relu_().square().sum().backward()
    assert len(winograd_calls) == is_used
    assert_close(converted.bias.grad, reference.bias.grad)


class LastOutputSequential(nn.Sequential):
    def forward(self, images):
        return super().forward(images)[-1]


@pytest.mark.parametrize(
    ('build_network', 'is_folded'),
    [
        (lambda: timm.create_model('resnet10t'), True),
        (lambda: timm.create_model('mobilenetv3_small_050'), False),  # fused norm and activation
        (lambda: LastOutputSequential(SmallCNN()), False),  # pooling precedes normalization
    ],
)
def test_optimize_for_inference_folds_batch_norm_only_if_outputs_are_preserved(
    build_network, is_folded
):
    network = build_network()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.weight)
    images = torch.randn(8, 3, 32, 32)
    network(images)
    expected = network.eval()(images)
    optimized = optimize_for_inference(network, (3, 32, 32))
    assert (len(optimized.state_dict()) < len(network.state_dict())) == is_folded
    assert_close(optimized(images), expected)
