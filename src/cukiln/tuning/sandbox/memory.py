"""Copies a call's arrays to the host. Arrays that overlap still do in the copy."""

import ctypes
from collections.abc import Collection, Iterator, Sequence

from cukiln.runtime.arguments.call import CheckedArray
from cukiln.runtime.arguments.keywords import python_name
from cukiln.runtime.driver.devices import Device, context_of
from cukiln.runtime.native.launcher import TensorMapBase
from cukiln.tuning.sandbox.messages import Block, Extent


class ArrayCopies:
    """What a call's arrays held before it. One that is yet to be made holds NaNs, unless it is
    among the `zeroed`.

    Attributes:
        writable: The arrays that the kernel may write to, by path.
    """

    def __init__(
        self, arrays: Sequence[CheckedArray], device: Device, zeroed: Collection[str]
    ) -> None:
        self.writable = {array.part.path: array for array in arrays if _is_writable(array)}
        self.blocks: list[Block] = []
        self.extents: dict[str, Extent] = {}
        device.synchronize()
        for group in _overlapping(arrays):
            start, stop = group[0].span.start, max(array.span.stop for array in group)
            for array in group:
                span = range(array.span.start - start, array.span.stop - start)
                extent = Extent(len(self.blocks), span, array.view.address - start)
                self.extents[array.part.path] = extent
            fill = b"\0" if python_name(group[0].part.path) in zeroed else b"\xff"
            data = read_memory(device, start, stop - start) if start else fill * stop
            self.blocks.append(Block(start, data, any(map(_is_writable, group))))


def read_memory(device: Device, address: int, size: int) -> bytes:
    data = ctypes.create_string_buffer(size)
    with context_of(device) as driver:
        if size:
            driver.call("cuMemcpyDtoH_v2", data, address, size)
    return data.raw


def _is_writable(array: CheckedArray) -> bool:
    """A tensor map is declared const, and yet a kernel may store through it."""
    return not array.pointer.const or isinstance(array.part.value, TensorMapBase)


def _overlapping(arrays: Sequence[CheckedArray]) -> Iterator[list[CheckedArray]]:
    group: list[CheckedArray] = []
    for array in sorted(arrays, key=lambda array: array.span.start):
        if group and not any(each.span.start and array.span.start in each.span for each in group):
            yield group
            group = []
        group.append(array)
    if group:
        yield group
