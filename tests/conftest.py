import gc
import os

import pytest
import torch
from hypothesis import settings

import mmpll  # noqa: F401 (its workarounds must precede a test module's import of mmengine)

settings.register_profile('quick', derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile('quick')


# Each xdist worker uses one core. Its subprocesses inherit OMP_NUM_THREADS.
if os.environ.get('PYTEST_XDIST_WORKER'):
    os.environ['OMP_NUM_THREADS'] = '1'
    torch.set_num_threads(1)


def pytest_collection_finish():
    # Each run ends with gc.collect(), which would otherwise traverse every imported object.
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


def pytest_addoption(parser):
    parser.addoption('--kills', type=int, default=6, help='SIGKILLs per run in test_kills.py')
    parser.addoption('--mutations', type=int, default=20, help='mutations per file in test_fuzz.py')


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    monkeypatch.setenv('MMPLL_DATA', str(tmp_path / 'data'))
    monkeypatch.setenv('MMPLL_CACHE', str(tmp_path / 'cache'))
    monkeypatch.chdir(tmp_path)
    # The tests' tolerances are for float32, on any CPU.
    monkeypatch.setenv('MMPLL_CPU_PRECISION', 'float32')
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True


@pytest.fixture(params=['cpu', 'cuda'] if torch.cuda.is_available() else ['cpu'])
def device(request):
    return torch.device(request.param)
