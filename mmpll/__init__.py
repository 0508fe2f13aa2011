"""Partial-label learning for mmengine and mmpretrain.

Each CLI command is a function of the same name, such as ``mmpll.fit``. torch and the mm* packages
are imported lazily: on access to an attribute that requires them, or on the first registry lookup.
"""

from importlib import import_module
from typing import Any

from mmpll.compat.imports import import_mmpretrain
from mmpll.compat.python import patch_upstream_on_import
from mmpll.compat.registries import register_lazily
from mmpll.errors import InputError, RunError

# Maps each command to its module in mmpll.apis.
_COMMANDS = {
    'check': 'check',
    'compare': 'compare',
    'config': 'config',
    'demo': 'runs',
    'export': 'deploy',
    'extract_features': 'features',
    'fit': 'fit',
    'plot': 'plot',
    'predict': 'deploy',
    'report': 'report',
    'test': 'testing',
    'train': 'runs',
}
_COMMANDS_WITHOUT_TORCH = ('check', 'plot', 'report')
# Maps each other public name to its module, which needs no mm* package.
_MODULES = {
    'PartialLabelClassifier': 'estimator.classifier',
    'SparseVotes': 'estimator.votes',
    'load_image': 'decoding',
    'resolve_labels': 'estimator.resolution',
}

__all__ = [
    'InputError',
    'PartialLabelClassifier',
    'RunError',
    'SparseVotes',
    'check',
    'compare',
    'config',
    'demo',
    'export',
    'extract_features',
    'fit',
    'functional',
    'load_image',
    'plot',
    'predict',
    'report',
    'resolve_labels',
    'test',
    'train',
]

patch_upstream_on_import()
register_lazily('mmpll.engine')


def __getattr__(name: str) -> Any:
    if name == 'functional':
        return import_module('mmpll.functional')
    if name in _MODULES:
        return getattr(import_module(f'mmpll.{_MODULES[name]}'), name)
    if name not in _COMMANDS:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    if name not in _COMMANDS_WITHOUT_TORCH:
        import_mmpretrain()
    return getattr(import_module(f'mmpll.apis.{_COMMANDS[name]}'), name)
