"""The requirements of CUDA graph capture, checked without a GPU.

Tensors on the meta device have no values. A step on it therefore fails if it copies
a value to the host, has a data-dependent shape, or uses a CPU tensor.
"""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._pytree import tree_map

from mmpll.engine.config.methods import list_method_configs
from mmpll.methods import PRODEN
from mmpll.state import CandidateSets, SampleTable

from support import train_runner

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason='test_cuda.py tests capture on the GPU'
)


def move_attributes_to_meta(owner):
    for name, value in vars(owner).items():
        if isinstance(value, torch.Tensor | CandidateSets):
            setattr(owner, name, value.to('meta'))
        elif isinstance(value, SampleTable):
            move_attributes_to_meta(value)


@pytest.fixture
def make_meta_model_and_batch(monkeypatch):
    """Return a function that trains a method and moves the model and a batch to meta."""

    def prepare(method):
        options = {'default_hooks.checkpoint': None, 'train_cfg.max_epochs': 5}
        options |= dict.fromkeys(['test_dataloader', 'test_cfg', 'test_evaluator'])
        runner = train_runner(list_method_configs()[method], options, samples=32)
        model = runner.model.to('meta').train()
        tables = [table for state in model.states for table in state.values()]
        for owner in [*model.modules(), *tables, *runner.hooks]:
            move_attributes_to_meta(owner)
        batch = tree_map(lambda values: values.to('meta'), next(iter(runner.train_dataloader)))
        monkeypatch.setattr(torch, 'autocast', lambda *_, **__: nullcontext())
        for operator in ('_sample_dirichlet', '_dirichlet_grad'):  # they have no meta kernels
            monkeypatch.setattr(torch, operator, lambda like, *_: torch.rand_like(like))
        return model, model.data_preprocessor(batch, True)['inputs']

    return prepare


def run_train_step(model, batch):
    model.parse_losses(model.loss(batch))[0].backward()
    model.update_state()


@pytest.mark.parametrize('method', list_method_configs())
def test_step_has_static_shapes_and_no_host_synchronization(method, make_meta_model_and_batch):
    model, batch = make_meta_model_and_batch(method)
    run_train_step(model, batch)
    assert model.head.fc.weight.grad.is_meta


def test_rival_evidence_has_static_shapes_and_no_host_synchronization(make_meta_model_and_batch):
    model, batch = make_meta_model_and_batch('rivals')
    model.method.rival_evidence = 0.5
    run_train_step(model, batch)
    assert model.head.fc.weight.grad.is_meta


@pytest.mark.parametrize(
    'operation',
    [
        lambda step: step.targets.sum().item(),
        lambda step: step.targets[step.batch.candidates],
        lambda step: step.targets + torch.ones(10),
    ],
)
def test_step_that_cannot_be_captured_raises_on_meta_device(
    operation, make_meta_model_and_batch, monkeypatch
):
    model, batch = make_meta_model_and_batch('proden')
    monkeypatch.setattr(PRODEN, 'update', lambda self, step: operation(step))
    with pytest.raises((RuntimeError, NotImplementedError), match=r'meta|nonzero'):
        run_train_step(model, batch)


@pytest.mark.parametrize('method', ['able', 'nepll', 'rivals'])
def test_loss_compiles_without_graph_break(method, make_meta_model_and_batch, monkeypatch):
    autocast = torch.autocast
    model, batch = make_meta_model_and_batch(method)
    monkeypatch.setattr(torch, 'autocast', lambda _, **options: autocast('cpu', **options))
    torch.compiler.reset()
    assert 'loss_cls' in torch.compile(model.loss, fullgraph=True, backend='eager')(batch)
