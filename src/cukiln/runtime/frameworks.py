"""The array libraries that have a current stream, and how to read their arrays fastest."""

import sys
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from cukiln.runtime import _launcher, dtypes


class Framework(NamedTuple):
    """The address of a DLPack exchange table, or else two functions. The launcher reads these.

    `export` gives a DLPack capsule; or, if there are `dtype_codes` to look the third up in, an
    array's address, device, NumPy dtype and whether it is contiguous.
    """

    table: int
    export: Callable[[Any], object] | None = None
    current_stream: Callable[[int], int] | None = None
    dtype_codes: dict[Any, int] | None = None


class _DtypeCodes(dict[Any, int]):
    def __missing__(self, dtype: Any) -> int:
        return self.setdefault(dtype, dtypes.code_of(dtype))


def framework_of(kind: type) -> Framework | None:
    """Look a type up, and let the native launcher know it from now on."""
    framework = _launcher.frameworks.get(kind) or _identify(kind)
    return framework and _launcher.frameworks.setdefault(kind, framework)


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
    # Not DLPack, which costs several times as much and has no records.
    contiguous = "_c_contiguous" if hasattr(cupy.ndarray, "_c_contiguous") else "flags.c_contiguous"
    fields = attrgetter("data.ptr", "data.device_id", "dtype", contiguous)
    return Framework(0, fields, lambda device: current(device).ptr, _DtypeCodes())
