"""Writes a whole launch as bytes, which the handler in native/xla.h runs with XLA's own arrays."""

import contextlib
import hashlib
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cukiln.errors import BoundsError
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.call import CheckedCall, mismatch_error
from cukiln.runtime.arguments.layouts import ArrayLayout
from cukiln.runtime.arguments.values import MismatchError
from cukiln.runtime.launch.kernel import Kernel
from cukiln.runtime.launch.pending import argument_bytes
from cukiln.runtime.launch.settings import LaunchSettings, shape_of
from cukiln.runtime.native import launcher

_FROZEN_LAUNCH, _ADDRESS = struct.Struct("=Q8s12IiI"), struct.Struct("=3I")

_ids: dict[Kernel, int] = {}
_lock = threading.Lock()
# What each frozen launch was made from, in case it is to be sanitized.
_thawed: dict[bytes, tuple[Kernel, Mapping[str, Any], LaunchSettings, Sequence[object]]] = {}
_last_error: list[BoundsError] = []


class Placeholder(launcher.Memory):
    """Stands for an array that may have no address yet. It is checked as any other array is.

    `buffer` is its position among the call's operands and results. If it `is_input_only`, its
    library takes it to be left as it is.
    """

    is_input_only = False

    def __init__(self, layout: ArrayLayout, device: int, buffer: int = 0, address: int = 0) -> None:
        self.layout, self.shape, self.buffer = layout, layout.shape, buffer
        self._address, self._device, self._dtype = address, device, dtypes.code_named(layout.dtype)

    def at(self, address: int) -> "Placeholder":
        placed = Placeholder(self.layout, self._device, self.buffer, address)
        placed.is_input_only = self.is_input_only
        return placed


def freeze(kernel: Kernel, settings: Mapping[str, Any], arguments: Sequence[object]) -> bytes:
    """Checks the arguments, and returns the launch. `configure` must have accepted the settings."""
    with kernel.device._context:
        call = CheckedCall(kernel.info, kernel.device, tuple(arguments), 0)
    for route, _, _ in call.approved_arrays:
        if not isinstance(arguments[route[0]], Placeholder):
            error = MismatchError("an array from outside JAX's call", "make it an input")
            raise mismatch_error(kernel.info, route[0], error)
    addresses = [
        _ADDRESS.pack(index, parameter.fields[0].offset if parameter.fields else 0, value.buffer)
        for index, (parameter, value) in enumerate(
            zip(kernel.info.parameters, arguments, strict=True)
        )
        if isinstance(value, Placeholder)
    ]
    cluster, carveout = settings.get("cluster"), settings.get("carveout")
    checked = LaunchSettings(
        shape_of("grid", settings["grid"]),
        shape_of("block", settings["block"]),
        settings.get("shared_bytes", 0),
        cluster=None if cluster is None else shape_of("cluster", cluster),
        cooperative=bool(settings.get("cooperative")),
        ordered=False,  # XLA has put its arrays in order
    )
    arrays = [
        (each.layout, each.is_input_only) for each in arguments if isinstance(each, Placeholder)
    ]
    head = _FROZEN_LAUNCH.pack(
        _id_of(kernel),
        hashlib.sha256(repr(arrays).encode()).digest(),
        *checked.grid,
        *checked.block,
        checked.shared_bytes,
        *(checked.cluster or (0, 0, 0)),
        checked.cooperative,
        bool(settings.get("programmatic")),
        -1 if carveout is None else carveout,
        len(addresses),
    )
    frozen = b"".join([head, *packed_arguments(kernel, call), *addresses])
    _thawed[frozen] = kernel, settings, checked, arguments
    return frozen


def _run_sanitized(frozen: bytes, stream: int, packed_addresses: bytes) -> bool:
    """The handler calls this while launches are sanitized, with the addresses of XLA's arrays."""
    kernel, settings, checked, arguments = _thawed[frozen]
    addresses = memoryview(packed_addresses).cast("P")
    placed = (
        each.at(addresses[each.buffer]) if isinstance(each, Placeholder) else each
        for each in arguments
    )
    with kernel.device._context:
        call = CheckedCall(kernel.info, kernel.device, tuple(placed), stream)
        try:
            return kernel._sanitize_checked(kernel.configure(**settings), checked, call, stream)
        except BoundsError as error:
            _last_error[:] = [error]
            raise


@contextlib.contextmanager
def errors_unwrapped() -> Iterator[None]:
    """Raises a `BoundsError` again, in place of the error in which XLA passed on its text."""
    try:
        yield
    except RuntimeError as wrapper:
        if _last_error and _last_error[0].summary in str(wrapper):
            raise _last_error.pop() from None
        raise


def packed_arguments(kernel: Kernel, call: CheckedCall) -> list[bytes]:
    """Returns the bytes that the driver gets for each argument."""
    return [argument_bytes(kernel._pack, *numbered) for numbered in enumerate(call.arguments)]


def _id_of(kernel: Kernel) -> int:
    """Returns the number by which the handler finds the kernel, and keeps the kernel loaded.

    It is no address, so that a program gets the same numbers at each run, and JAX's cache of
    compiled functions can serve the next one.
    """
    with _lock:
        if kernel not in _ids:
            signature = kernel.info.signature
            namesakes = sum(other.info.signature == signature for other in _ids)
            digest = hashlib.sha256(f"{namesakes} {signature}".encode()).digest()
            launcher.pin_kernel(kernel, kernel_id := int.from_bytes(digest[:8]), _run_sanitized)
            _ids[kernel] = kernel_id
        return _ids[kernel]
