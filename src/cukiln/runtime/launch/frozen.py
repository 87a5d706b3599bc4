"""Writes a whole launch as bytes, which the handler in native/xla.h runs with XLA's own arrays."""

import hashlib
import struct
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from cukiln.runtime.arguments import dtypes, structs
from cukiln.runtime.arguments.call import CheckedCall, mismatch_error
from cukiln.runtime.arguments.layouts import ArrayLayout
from cukiln.runtime.arguments.values import MismatchError
from cukiln.runtime.launch.kernel import Kernel
from cukiln.runtime.launch.settings import shape_of
from cukiln.runtime.native import launcher

_FROZEN_LAUNCH, _ADDRESS = struct.Struct("=Q12IiI"), struct.Struct("=3I")

_ids: dict[Kernel, int] = {}
_lock = threading.Lock()


class Placeholder(launcher.Memory):
    """Stands for an array that may have no address yet. It is checked as any other array is.

    `buffer` is its position among the call's operands and results.
    """

    def __init__(self, layout: ArrayLayout, device: int, buffer: int = 0, address: int = 0) -> None:
        self.shape, self.buffer = layout.shape, buffer
        self._address, self._device, self._dtype = address, device, dtypes.code_named(layout.dtype)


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
    head = _FROZEN_LAUNCH.pack(
        _id_of(kernel),
        *shape_of("grid", settings["grid"]),
        *shape_of("block", settings["block"]),
        settings.get("shared_bytes", 0),
        *((0, 0, 0) if cluster is None else shape_of("cluster", cluster)),
        bool(settings.get("cooperative")),
        bool(settings.get("programmatic")),
        -1 if carveout is None else carveout,
        len(addresses),
    )
    return b"".join([head, *packed_arguments(kernel, call), *addresses])


def packed_arguments(kernel: Kernel, call: CheckedCall) -> list[bytes]:
    """Returns the bytes that the driver gets for each argument."""
    return [_bytes_of(kernel, index, value) for index, value in enumerate(call.arguments)]


def _bytes_of(kernel: Kernel, index: int, value: object) -> bytes:
    if isinstance(value, launcher.UncheckedArray):
        return struct.pack("P", value.target)
    try:
        return structs.pack_whole(kernel.info.parameters[index], value)
    except MismatchError as error:
        raise mismatch_error(kernel.info, index, error) from None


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
            launcher.pin_kernel(kernel, kernel_id := int.from_bytes(digest[:8]))
            _ids[kernel] = kernel_id
        return _ids[kernel]
