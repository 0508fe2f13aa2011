"""When a CUDA graph is reused, and when DDP searches for unused parameters."""

from itertools import pairwise

import pytest
import torch
from mmengine.hooks import Hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmpll.engine.config.loading import build_runner
from mmpll.engine.config.methods import list_method_configs
from mmpll.engine.hooks.ne_selective import compute_bucket_size
from mmpll.engine.runners.static_step import get_graph_key, needs_unused_parameter_search
from mmpll.methods import NEPLL as NepllMethod
from mmpll.methods import PRODEN as ProdenMethod
from mmpll.methods import nepll
from mmpll.models import Epoch

from support import ABLE, CC, NEPLL, PRODEN, StepRecorderHook, make_tiny_config, train_runner

RIVALS = list_method_configs()['rivals']
MINIMAL_RUN = dict.fromkeys(
    ['default_hooks.checkpoint', 'test_dataloader', 'test_cfg', 'test_evaluator']
)


class OperatorTrace(TorchDispatchMode):
    """Record what a CUDA graph stores: operators, Python values, and the addresses of inputs."""

    def __init__(self, batch_tensors):
        super().__init__()
        self.calls, self.retained_tensors = [], []
        self.local_addresses = {tensor.untyped_storage().data_ptr() for tensor in batch_tensors}

    def describe_argument(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        self.retained_tensors.append(value)  # Prevents the reuse of its address.
        address = value.untyped_storage().data_ptr()
        return value.shape, None if address in self.local_addresses else address

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        arguments = [self.describe_argument(value) for value in tree_leaves((args, kwargs))]
        self.calls.append((operator, arguments))
        result = operator(*args, **(kwargs or {}))
        input_addresses = {value[1] for value in arguments if isinstance(value, tuple)}
        for output in filter(torch.is_tensor, tree_leaves(result)):
            self.local_addresses |= {output.untyped_storage().data_ptr()} - input_addresses
        return result


class EpochTracer(Hook):
    """Record the graph key and the trace of each epoch's first step."""

    def __init__(self):
        self.keys, self.traces = [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        model = runner.model
        self.keys.append(get_graph_key(model, [hook for hook in runner.hooks if hook is not self]))
        batch = model.data_preprocessor(data_batch, True)['inputs']
        with OperatorTrace(tree_leaves(vars(batch))) as trace:
            model.loss(batch)
        model.pending_steps = []
        self.traces.append(trace)


@pytest.mark.parametrize(
    ('config', 'options', 'expected_capture_epochs'),
    [
        (PRODEN, {}, [0]),
        (CC, {}, [0]),
        (ABLE, {'model.head.queue_size': 8}, [0]),
        (ABLE, {'model.head.final_alpha': 0.5}, [0, 1, 2, 3, 4, 5]),
        (NEPLL, {'custom_hooks.0.ramp': 1 / 3}, [0, 2, 4]),
        (NEPLL, {'custom_hooks.0.ramp': 0.5, 'custom_hooks.0.complementary': False}, [0, 2, 3, 4]),
        (RIVALS, {'model.method.mix_images': True, 'model.method.warm_up': 1 / 3}, [0, 1, 2]),
        (
            RIVALS,
            {'model.method.rival_evidence': 0.5, 'model.method.entropy_ramp': 0.5},
            [0, 1, 2, 3, 4],
        ),
    ],
)
def test_epochs_with_equal_graph_keys_run_the_same_operators(
    config, options, expected_capture_epochs, monkeypatch
):
    shuffle_rows = nepll._shuffle_selected_rows
    monkeypatch.setattr(nepll, '_shuffle_selected_rows', lambda mask, size: shuffle_rows(mask, 32))
    options = MINIMAL_RUN | {'train_cfg.max_epochs': 6} | options
    train_runner(config, options, samples=32, hooks=[tracer := EpochTracer()])
    for values in (tracer.keys, [trace.calls for trace in tracer.traces]):
        changes = [epoch for epoch, pair in enumerate(pairwise(values), 1) if pair[0] != pair[1]]
        assert [0, *changes] == expected_capture_epochs


def test_graph_key_with_a_third_party_hook_changes_in_every_epoch():
    model = build_runner(make_tiny_config(PRODEN, MINIMAL_RUN)).model
    keys = set()
    for epoch in range(3):
        model.epoch = Epoch(epoch, 3)
        keys.add(get_graph_key(model, [StepRecorderHook()]))
    assert len(keys) == 3


def test_graph_key_of_a_method_is_not_inherited():
    class Subclass(ProdenMethod):
        pass

    assert Subclass().get_graph_key(Epoch(2, 3)) != Subclass().get_graph_key(Epoch(1, 3))


@pytest.mark.parametrize(('selected_count', 'expected'), [(0, 2), (1, 4), (20, 20), (21, 24)])
def test_bucket_size_covers_the_fullest_batch_of_any_network(selected_count, expected):
    masks = torch.zeros(2, 96, dtype=torch.bool)
    masks[1, 32 : 32 + selected_count] = True
    assert compute_bucket_size(masks, torch.arange(96).split(32)) == expected


def test_nepll_with_a_bucket_forwards_that_many_rows_and_keeps_its_consistency_loss():
    runner = train_runner(NEPLL, MINIMAL_RUN | {'custom_hooks.0.thresholding_start': 1}, 32)
    model = runner.model.eval()  # BatchNorm would depend on the padding.
    batch = model.data_preprocessor(next(iter(runner.train_dataloader)), True)['inputs']
    row_counts, losses = [], []
    model.backbone.register_forward_pre_hook(lambda _, inputs: row_counts.append(len(inputs[0])))
    for max_selected_rows in (None, 28):
        model.method = NepllMethod(1.0, True, max_selected_rows=max_selected_rows)
        losses.append(model.loss(batch)['loss_cr'])
        model.pending_steps = []
    assert row_counts[1] < 28 and row_counts[3:] == [32, 28, 28]
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(
    ('config', 'options', 'expected'),
    [
        (ABLE, {}, False),
        (NEPLL, {}, False),
        (RIVALS, {'model.frozen': {}}, False),
        (list_method_configs()['idgp'], {}, True),
        (PRODEN, {'custom_hooks': [{'type': 'PreciseBNHook'}]}, True),
        # The last three stages do not contribute to the output.
        (PRODEN, {'model.backbone': {'type': 'ResNet', 'depth': 18, 'out_indices': [0]}}, True),
    ],
)
def test_unused_parameter_search_is_enabled_only_if_needed(config, options, expected):
    runner = build_runner(make_tiny_config(config, MINIMAL_RUN | options))
    assert needs_unused_parameter_search(runner.model, runner.cfg) == expected
    assert all(parameter.grad is None for parameter in runner.model.parameters())
