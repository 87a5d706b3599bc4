"""Finds the memory that each pointer of one launch may reach."""

from collections.abc import Iterable
from typing import NamedTuple

from cukiln.compiler.sanitizer.slots import Slot
from cukiln.compiler.sanitizer.tables import UNBOUNDED, Bounds
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.call import CheckedArray, unwrapped
from cukiln.runtime.launch.pending import PendingLaunch
from cukiln.runtime.native.launcher import Memory, TensorMapBase


class PointerArgument(NamedTuple):
    """A pointer among a launch's arguments. Without an `array`, it is null or a raw address."""

    bounds: Bounds
    array: CheckedArray | None = None


NULL, RAW_ADDRESS = PointerArgument(Bounds(0, 0)), PointerArgument(UNBOUNDED)


def pointer_arguments(
    launch: PendingLaunch, declared: Iterable[Slot]
) -> dict[Slot, PointerArgument]:
    """Returns the pointers that the signature declares, and any other place that got an array."""
    pointers = {
        (array.part.route[0], array.offset): PointerArgument(_bounds_of(array), array)
        for array in launch.call.arrays
        if _has_extent(array)
    }
    for slot in declared:
        if slot not in pointers:
            pointers[slot] = RAW_ADDRESS if launch.address_at(*slot) else NULL
    return pointers


def _bounds_of(array: CheckedArray) -> Bounds:
    span = array.span
    is_read_only = array.view.read_only or getattr(array.part.value, "is_input_only", False)
    return Bounds(span.start, len(span), not is_read_only)


def _has_extent(array: CheckedArray) -> bool:
    """A tensor map is no pointer, and CuPy's `MemoryPointer` is only an address."""
    value = unwrapped(array.part.value)
    is_address = isinstance(value, Memory) and not hasattr(value, "shape")
    is_tensor_map = isinstance(array.part.value, TensorMapBase)
    return not is_address and not is_tensor_map and dtypes.size_of(array.view.dtype) > 0
