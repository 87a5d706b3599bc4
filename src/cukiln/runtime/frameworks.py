"""The array libraries that have a current stream, and how to read their arrays fastest."""

import sys
from collections.abc import Callable
from functools import cache
from operator import methodcaller
from typing import Any, NamedTuple

from cukiln.runtime import _launcher


class Framework(NamedTuple):
    """The address of a DLPack exchange table, or else two functions. The launcher reads these."""

    table: int
    export: Callable[[Any], object] | None = None
    current_stream: Callable[[int], int] | None = None


def framework_of(kind: type) -> Framework | None:
    """Look a type up, and let the native launcher know it from now on."""
    framework = _launcher.frameworks.get(kind) or _identify(kind)
    if framework:
        _launcher.frameworks[kind] = framework
    return framework


def _identify(kind: type) -> Framework | None:
    if table := _launcher.exchange_table(getattr(kind, "__dlpack_c_exchange_api__", None)):
        return _by_table(table)
    # A framework is never imported here: whoever holds one of its arrays has done that.
    for module, name, adapter in (("torch", "Tensor", _older_torch), ("cupy", "ndarray", _cupy)):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return adapter(sys.modules[module])
    return None


@cache
def _by_table(table: int) -> Framework:
    """Cached, as the two below are, because the launcher compares frameworks by identity."""
    return Framework(table)


@cache
def _older_torch(torch: Any) -> Framework:
    def export(tensor: Any) -> object:
        if tensor.is_conj():
            raise BufferError("it is conjugated lazily: call resolve_conj()")
        return torch.utils.dlpack.to_dlpack(tensor.detach())

    return Framework(0, export, lambda device: torch.cuda.current_stream(device).cuda_stream)


@cache
def _cupy(cupy: Any) -> Framework:
    current = cupy.cuda.get_current_stream
    # Stream -1 asks for no synchronisation, which the launcher arranges itself.
    return Framework(0, methodcaller("__dlpack__", stream=-1), lambda device: current(device).ptr)
