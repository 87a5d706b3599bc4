"""Finds the memory that each pointer of one launch may reach."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cukiln.compiler.sanitizer.slots import Slot
from cukiln.compiler.sanitizer.tables import Bounds
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.call import CheckedArray, CheckedCall, unwrapped
from cukiln.runtime.native.launcher import Memory, TensorMapBase


class PointerArgument(NamedTuple):
    """A pointer among a launch's arguments. Without an `array`, it is null or a raw address."""

    address: int
    array: CheckedArray | None

    @property
    def is_raw(self) -> bool:
        return bool(self.address) and not self.array

    @property
    def bounds(self) -> Bounds:
        if not (array := self.array):
            return Bounds() if self.address else Bounds(0, 0)
        span = array.span
        is_read_only = array.view.read_only or getattr(array.part.value, "is_input_only", False)
        return Bounds(span.start, len(span), not is_read_only)


def pointer_arguments(
    call: CheckedCall, packed: Sequence[bytes], declared: Mapping[Slot, str]
) -> dict[Slot, PointerArgument]:
    """Returns the pointers that the signature declares, and any other place that got an array."""
    arrays = {
        (array.part.route[0], array.offset): array for array in call.arrays if _has_extent(array)
    }
    return {
        (index, offset): PointerArgument(
            int.from_bytes(packed[index][offset : offset + 8], "little"),
            arrays.get((index, offset)),
        )
        for index, offset in declared.keys() | arrays.keys()
    }


def _has_extent(array: CheckedArray) -> bool:
    """A tensor map is no pointer, and CuPy's `MemoryPointer` is only an address."""
    value = unwrapped(array.part.value)
    is_address = isinstance(value, Memory) and not hasattr(value, "shape")
    is_tensor_map = isinstance(array.part.value, TensorMapBase)
    return not is_address and not is_tensor_map and dtypes.size_of(array.view.dtype) > 0
