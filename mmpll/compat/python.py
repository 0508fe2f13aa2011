"""Workarounds that must be in place while mmengine 0.10.7 and mmcv 2.2.0 are imported.

They are permanent, because mmengine's ``Runner`` needs them to train mmpll's components.
Each one replaces a global name in one upstream module, and leaves the standard library unchanged.
"""

import inspect
import pickle
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import IO, Any

from wrapt import register_post_import_hook


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of ``function``, even if an annotation names an undefined type."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def get_annotated_names(cls: type) -> list[str]:
    """Return the names that the body of ``cls`` annotates, even with an undefined type."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return list(get_annotations(cls, format=Format.FORWARDREF))
    return list(inspect.get_annotations(cls))


def patch_upstream_on_import() -> None:
    """Patch each affected module when it is imported, or now if it has been imported already."""
    # Python 3.14 removed pkgutil.find_loader. Its callers only compare the result with None.
    pkgutil = SimpleNamespace(find_loader=find_spec)
    # inspect.signature evaluates deferred annotations, and raises on an undefined name.
    patched_inspect = SimpleNamespace(**vars(inspect) | {'signature': get_signature})
    # yapf, which mmengine imports, renames its grammar cache into place before it is flushed. On
    # first use, a second process, such as another rank, can then read an empty file.
    patched_pickle = SimpleNamespace(**vars(pickle) | {'dump': _dump_and_flush})
    for module_name, global_name, replacement in [
        ('mmengine.utils.dl_utils.misc', 'pkgutil', pkgutil),
        ('mmcv.utils.ext_loader', 'pkgutil', pkgutil),
        ('mmengine.optim.optimizer.default_constructor', 'inspect', patched_inspect),
        ('yapf_third_party._ylib2to3.pgen2.grammar', 'pickle', patched_pickle),
    ]:
        register_post_import_hook(partial(_replace_global, global_name, replacement), module_name)


def _dump_and_flush(value: object, file: IO[bytes], protocol: int) -> None:
    pickle.dump(value, file, protocol)
    file.flush()


def _replace_global(name: str, replacement: object, module: ModuleType) -> None:
    if hasattr(module, name):  # The onedl fork does not import pkgutil.
        setattr(module, name, replacement)
