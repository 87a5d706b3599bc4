"""Finds the pointers in a kernel's parameters, also those inside structs."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from cukiln.binary.signature import Field, KernelInfo, Parameter

Slot = tuple[int, int]  # where a pointer lies in a kernel's arguments: their index, and the offset


class LaunchFacts(NamedTuple):
    """What is true of every launch that one twin serves.

    Attributes:
        pointers: The slots that hold pointers.
        numbers: The 64-bit slots that are known to hold no address.
        least_shared: The bytes of dynamic shared memory that there are at least.
    """

    pointers: frozenset[Slot]
    numbers: frozenset[Slot] = frozenset()
    least_shared: int = 0


def declared_facts(kernel: KernelInfo) -> LaunchFacts:
    """Returns what the signature tells, taking each 64-bit integer for a number."""
    numbers = (
        (index, 0)
        for index, parameter in enumerate(kernel.parameters)
        if parameter.size == 8
        and not parameter.pointer
        and parameter.dtype.startswith(("int", "uint"))
    )
    return LaunchFacts(frozenset(pointer_slots(kernel)), frozenset(numbers))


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
