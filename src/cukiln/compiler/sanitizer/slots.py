"""Finds the pointers in a kernel's parameters, also those inside structs."""

import itertools
import math
from collections.abc import Iterator

from cukiln.binary.signature import Field, KernelInfo, Parameter

Slot = tuple[int, int]  # where a pointer lies in a kernel's arguments: their index, and the offset


def pointer_slots(kernel: KernelInfo) -> dict[Slot, str]:
    """Returns each pointer's slot, with its name as C++ writes it: `p.layers[2].weights`."""
    return {
        (index, offset): path
        for index, parameter in enumerate(kernel.parameters)
        for offset, path in _pointers_in(parameter, 0, name_of_argument(kernel, index))
    }


def name_of_slot(kernel: KernelInfo, slot: Slot) -> str:
    return pointer_slots(kernel).get(slot) or name_of_argument(kernel, slot[0])


def name_of_argument(kernel: KernelInfo, index: int) -> str:
    return kernel.parameters[index].name or f"argument {index + 1}"


def _pointers_in(parameter: Parameter, offset: int, path: str) -> Iterator[tuple[int, str]]:
    if not parameter.pointer and not parameter.fields:
        return
    shape = parameter.shape if isinstance(parameter, Field) else ()
    for position, indices in enumerate(itertools.product(*map(range, shape))):
        start = offset + position * parameter.size // math.prod(shape)
        element = path + "".join(f"[{index}]" for index in indices)
        if parameter.pointer:
            yield start, element
        for field in parameter.fields:
            yield from _pointers_in(field, start + field.offset, f"{element}.{field.name}")
