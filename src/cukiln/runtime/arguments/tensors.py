"""Tells whether a PyTorch tensor's memory holds its values, which DLPack does not say.

A tensor can have a shape, a dtype and a device, and yet no memory: its storage may have been freed,
or it may only wrap other tensors. And a lazily negated view has memory with the wrong sign.
"""

import ctypes
import struct
from typing import Any

from cukiln.runtime.arguments.values import MismatchError

# The well-known classes that wrap a tensor, each with the method that returns that tensor.
_UNWRAP_METHODS = {
    "AsyncCollectiveTensor": "wait",
    "DTensor": "to_local",
    "MaskedTensor": "get_data",
}
_PROBE_BYTES = 4321  # a number that no other field of a storage holds
_MAX_WORDS = 32


def require_plain(tensor: Any) -> None:
    """Raises unless a kernel would find the tensor's values at the tensor's address."""
    if tensor.is_conj():
        raise MismatchError("a lazily conjugated view", "pass its .resolve_conj()")
    if tensor.is_neg():
        raise MismatchError("a lazily negated view", "pass its .resolve_neg()")
    try:
        if not tensor.numel():
            return
        storage = tensor.untyped_storage()
        available = storage.nbytes()
        has_memory = storage.device.type != "meta" and (storage.data_ptr() or not available)
        steps = zip(tensor.shape, tensor.stride(), strict=True)
    except RuntimeError:
        has_memory = False
    if not has_memory:
        name = type(tensor).__name__
        raise MismatchError(f"a {name} with no dense memory of its own", *_fixes_for(tensor))
    last = tensor.storage_offset() + sum((extent - 1) * stride for extent, stride in steps)
    if (needed := (last + 1) * tensor.element_size()) > available:
        raise MismatchError(
            f"a tensor whose storage was cut from {needed:,} bytes to {available:,}",
            "launch while its memory is there: under FSDP, call unshard() first",
        )


def _fixes_for(tensor: Any) -> list[str]:
    if method := _UNWRAP_METHODS.get(type(tensor).__name__):
        return [f"pass its .{method}()"]
    if tensor.is_nested:
        return ["pass its .values()"]
    if "sparse" in str(tensor.layout):
        return ["pass its .to_dense()"]
    return [
        "pass a plain tensor that holds its values",
        "if PyTorch is tracing this call, wrap the kernel with cukiln.function or custom_op",
    ]


def find_layout(torch: Any) -> bytes | None:
    """Returns a `TensorLayout` of views.h, with which C makes the checks of `require_plain`.

    Asking PyTorch instead would add a tenth to a launch for each tensor. Its structs differ between
    releases, so each field is found by its value in a tensor that is made for the purpose. If one
    is not found the answer is None, and every tensor is checked in Python.
    """
    try:
        probe = torch.frombuffer(bytearray(_PROBE_BYTES), dtype=torch.uint8)
        storage, key, key_set = probe.untyped_storage(), torch._C.DispatchKey, torch.DispatchKeySet
        return struct.pack(
            "6Q",
            _index_of(probe._cdata, id(probe)),
            _index_of(torch._C._dispatch_keys(probe).raw_repr(), probe._cdata),
            _index_of(storage._cdata, probe._cdata),
            _index_of(probe.data_ptr(), storage._cdata),
            _index_of(_PROBE_BYTES, storage._cdata),
            (key_set(key.Negative) | key_set(key.Conjugate)).raw_repr(),
        )
    except (AttributeError, LookupError, RuntimeError):
        return None


def _index_of(value: int, address: int) -> int:
    """Returns the index of the first 8-byte word of a struct that holds the value."""
    words = (ctypes.c_uint64 * _MAX_WORDS).from_address(address)
    for index in range(_MAX_WORDS):
        if words[index] == value:
            return index
    raise LookupError(value)
