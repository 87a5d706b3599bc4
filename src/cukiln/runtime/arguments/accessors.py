"""Describes an array as PyTorch's `PackedTensorAccessor` does: its address, sizes and strides."""

import math
from typing import Any

from cukiln.binary.signature import DTYPE_SIZES, Parameter
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.arrays import ArrayView, strides_of
from cukiln.runtime.arguments.values import MismatchError


def pack(accessor: Parameter, array: Any, view: ArrayView) -> bytes:
    """Returns an accessor's bytes. The array must have been checked against its `data_`."""
    data, sizes, strides = accessor.fields
    given = f"{dtypes.name_of(view.dtype)}{list(view.shape)}"
    if len(view.shape) != (rank := sizes.shape[0]):
        raise MismatchError(given, f"pass an array with {rank} {'axis' if rank == 1 else 'axes'}")
    if (item_size := dtypes.size_of(view.dtype)) != data.item_size:
        raise MismatchError(given, f"pass an array of {data.item_size}-byte items")
    steps = _strides_in_items(array, view, item_size)
    reach = sum(abs((size - 1) * step) for size, step in zip(view.shape, steps, strict=True))
    width, is_signed = DTYPE_SIZES[sizes.dtype], sizes.dtype.startswith("int")
    largest = max(math.prod(view.shape), reach, *view.shape, *map(abs, steps))
    if largest >> (8 * width - is_signed) or (min(steps, default=0) < 0 and not is_signed):
        raise MismatchError(
            f"{given} with strides {steps}, which an index of {sizes.dtype} cannot span",
            "declare it a PackedTensorAccessor64",
        )
    packed = bytearray(accessor.size)
    packed[data.offset : data.offset + data.size] = view.address.to_bytes(data.size, "little")
    for field, numbers in ((sizes, view.shape), (strides, steps)):
        packed[field.offset : field.offset + field.size] = b"".join(
            number.to_bytes(width, "little", signed=is_signed) for number in numbers
        )
    return bytes(packed)


def _strides_in_items(array: Any, view: ArrayView, item_size: int) -> list[int]:
    in_bytes = strides_of(array, view)
    if any(stride % item_size for stride in in_bytes):
        raise MismatchError("a view whose strides are not whole items", "make it contiguous")
    return [stride // item_size for stride in in_bytes]
