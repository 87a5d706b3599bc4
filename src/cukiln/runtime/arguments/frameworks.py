"""The array libraries that have a current stream, and how to read their arrays fastest.

A framework is never imported here: only one that the program has imported can matter.
"""

import sys
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from cukiln.runtime.arguments import dtypes
from cukiln.runtime.driver.devices import Device
from cukiln.runtime.driver.streams import is_capturing, this_thread
from cukiln.runtime.native import launcher


class Framework(NamedTuple):
    """How the native launcher reads one library's arrays. views.h knows the order of the fields.

    Attributes:
        table: The address of a DLPack exchange table. If it is not 0, it replaces the next three.
        export: Returns an array's DLPack capsule. If there are `dtype_codes`, it returns instead
            the array's address, device, NumPy dtype and whether it is contiguous.
        current_stream: Returns the handle of the library's current stream on a GPU.
        dtype_codes: DLPack's code for each NumPy dtype.
        layout: With this, C makes the `check` itself. Without it, such arrays stay in Python.
        check: Raises for an array that cannot be launched, though DLPack shows nothing wrong.
    """

    table: int
    export: Callable[[Any], object] | None = None
    current_stream: Callable[[int], int] | None = None
    dtype_codes: dict[Any, int] | None = None
    layout: bytes | None = None
    check: Callable[[Any], None] | None = None


_ON_DEFAULT_STREAM = Framework(0, current_stream=lambda _device: 0)


class _DtypeCodes(dict[Any, int]):
    def __missing__(self, dtype: Any) -> int:
        return self.setdefault(dtype, dtypes.code_of(dtype))


def framework_of(array_type: type) -> Framework | None:
    """Returns the framework of an array type, if any."""
    return launcher.frameworks.get(array_type) or _identify(array_type)


def allow_fast_path(array_type: type, framework: Framework) -> None:
    """Lets the native launcher read arrays of a type, once Python has read one without fault."""
    if framework.layout or not framework.check:
        launcher.frameworks.setdefault(array_type, framework)


def current_streams(device: int) -> list[int]:
    """Returns each imported framework's current stream on a GPU, unless that is the default one.

    It also tells the native launcher how to ask them, which it then does by itself.
    """
    streams = []
    for name, adapter in (("torch", _torch_if_started), ("cupy", _cupy)):
        if name not in sys.modules:
            continue
        try:
            source = adapter(module) if (module := sys.modules[name]) else _ON_DEFAULT_STREAM
            streams.append(launcher.read_stream(source, device))
        except AttributeError:  # another thread is still importing it
            continue
        except RuntimeError:  # it was built for a newer driver, and runs nothing here
            source = _ON_DEFAULT_STREAM
        launcher.stream_sources[name] = source
    return list(filter(None, streams))


def is_being_captured(device: Device, *streams: int) -> bool:
    """Tells whether this thread's work, or work on one of the streams, would enter a graph."""
    driver, streams = device._context.driver, (*current_streams(device.index), *streams)
    return bool(this_thread.capture) or any(is_capturing(driver, stream) for stream in streams)


def _identify(array_type: type) -> Framework | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    table = _table_of(array_type)
    if issubclass(array_type, getattr(torch, "Tensor", ())):
        return _torch(torch, table)
    if table:
        return _by_table(table)
    return _cupy(cupy) if issubclass(array_type, getattr(cupy, "ndarray", ())) else None


def _table_of(array_type: type) -> int:
    return launcher.exchange_table(getattr(array_type, "__dlpack_c_exchange_api__", None))


def _torch_if_started(torch: Any) -> Framework:
    """Returns PyTorch's adapter, or one that waits for it. Asking for a stream starts its CUDA."""
    if (is_started := torch.cuda.is_initialized)():
        return _torch(torch, _table_of(torch.Tensor))

    def current_stream(device: int) -> int:
        return next(iter(current_streams(device)), 0) if is_started() else 0

    return Framework(0, current_stream=current_stream)


# The adapters are cached because the launcher compares frameworks by identity.


@cache
def _by_table(table: int) -> Framework:
    return Framework(table)


@cache
def _torch(torch: Any, table: int) -> Framework:
    """Returns the adapter for PyTorch, which has no exchange table before release 2.10."""
    from cukiln.runtime.arguments import tensors

    return Framework(
        table,
        export=lambda tensor: torch.utils.dlpack.to_dlpack(tensor.detach()),
        current_stream=lambda device: torch.cuda.current_stream(device).cuda_stream,
        layout=tensors.find_layout(torch),
        check=tensors.require_plain,
    )


@cache
def _cupy(cupy: Any) -> Framework:
    current = cupy.cuda.get_current_stream
    # Not DLPack, which costs several times as much and has no records.
    contiguous = "_c_contiguous" if hasattr(cupy.ndarray, "_c_contiguous") else "flags.c_contiguous"
    fields = attrgetter("data.ptr", "data.device_id", "dtype", contiguous)
    return Framework(0, fields, lambda device: current(device).ptr, _DtypeCodes())
