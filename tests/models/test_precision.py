"""The precision in which a backbone runs on a CPU."""

import pytest
import torch

from mmpll.devices import has_bfloat16
from mmpll.models import PLLClassifier

LARGE_BACKBONE = {'type': 'SmallCNN', 'out_channels': 2048}


def simulate_cpu(monkeypatch, has_instructions, is_enabled_in_onednn=True):
    monkeypatch.delenv('MMPLL_CPU_PRECISION')
    monkeypatch.setattr(torch.cpu, '_is_avx512_bf16_supported', lambda: has_instructions)
    monkeypatch.setattr(torch.ops.mkldnn, '_is_mkldnn_bf16_supported', lambda: is_enabled_in_onednn)


@pytest.mark.parametrize(
    ('has_instructions', 'options', 'expected_dtype'),
    [
        (True, {}, torch.bfloat16),
        (False, {}, torch.float32),
        (True, {'mixed_precision': False}, torch.float32),
        (True, {'frozen': {}}, torch.float32),
        (True, {'backbone': {'type': 'SmallCNN'}}, torch.float32),
    ],
)
def test_backbone_trains_in_bfloat16_where_it_is_faster_and_predicts_in_float32(
    has_instructions, options, expected_dtype, monkeypatch
):
    simulate_cpu(monkeypatch, has_instructions)
    options = {'backbone': LARGE_BACKBONE, 'input_shape': (1, 28, 28), **options}
    model = PLLClassifier(head={'num_classes': 3}, **options)
    dtypes = []
    model.backbone.register_forward_hook(lambda _, inputs, outputs: dtypes.append(outputs[0].dtype))
    images = torch.rand(4, 1, 28, 28)
    output = model.run(images)
    output.logits.sum().backward()
    model.eval().predict(images)
    assert dtypes == [expected_dtype, torch.float32]
    assert output.features.dtype == output.logits.dtype == model.head.fc.weight.grad.dtype


def test_bfloat16_is_unavailable_if_onednn_is_limited_to_older_instructions(monkeypatch):
    simulate_cpu(monkeypatch, has_instructions=True, is_enabled_in_onednn=False)
    assert not has_bfloat16('cpu')
