"""Says how each instruction passes origins on from its operands to its results.

A value's *tag* is a sum of the IDs of origins. A pointer into `a` has the tag of `a`, and a number
has zero. Tags are added and subtracted as the values are, so `a + (b - a)` has the tag of `b`, and
the distance between two pointers into one array is a number again. Any other operation multiplies
a tag by an arbitrary odd factor. That leaves a number a number, and makes a pointer untraceable.

A word in a parameter is treated as a register, and is called a *cell*.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from cukiln.compiler.sanitizer.accesses import Address, address_of, space_of
from cukiln.compiler.sanitizer.syntax import (
    NAME,
    Instruction,
    PtxFunction,
    bits_of,
    elements_of,
    integer,
)

_SCRAMBLER = 0x2545F491
_MOST_ALIGNMENT = 4096
_FACTORS = {
    **dict.fromkeys(("mov", "cvta"), (1,)),
    **dict.fromkeys(("neg", "not"), (-1,)),
    **dict.fromkeys(("add", "or", "xor"), (1, 1)),
    "sub": (1, -1),
    "mad": (_SCRAMBLER, _SCRAMBLER + 2, 1),
}


class Sum(NamedTuple):
    """The result's tag is the sum of some operands' tags, each times a factor.

    A result `is_foreign` if it may be an address that no tag followed, as one from memory may.
    """

    result: str
    terms: tuple[tuple[str, int], ...] = ()
    is_foreign: bool = False


class Select(NamedTuple):
    result: str
    if_true: str
    if_false: str
    predicate: str


class Reload(NamedTuple):
    """A 64-bit load, which may bring back a pointer from the stack or from a kernel's parameter."""

    result: str
    address: Address
    space: str


class Spill(NamedTuple):
    """A 64-bit store, which may put a pointer on the stack."""

    value: str
    address: Address


Flow = Sum | Select | Reload | Spill


class Cell(NamedTuple):
    parameter: str
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.parameter}[{self.offset}:{self.offset + self.size}]"


class FunctionFlows:
    """The flows of one function.

    Attributes:
        by_instruction: The flows of each instruction that has any.
        cells: Each cell that it reads, by the name that the flows use.
    """

    def __init__(self, function: PtxFunction) -> None:
        self.function = function
        self.cells: dict[str, Cell] = {}
        found = ((each, list(self._flows_of(each))) for each in function.instructions)
        self.by_instruction = {instruction: flows for instruction, flows in found if flows}

    def place_in_parameter(self, address: Address) -> tuple[str, int] | None:
        """Returns the parameter and the offset that an address always stands for, if it does."""
        declared, offset = self.function.declaration(address.base), integer(address.offset)
        if declared and declared.space == "param":
            return None if offset is None else (address.base, offset)
        place = self._parameter_aliases.get(address.base)
        return (place[0], place[1] + offset) if place and offset is not None else None

    @cached_property
    def _parameter_aliases(self) -> dict[str, tuple[str, int]]:
        """The registers that only ever point to one place in a kernel's parameters."""
        if not self.function.is_kernel:  # a device function may write through such a pointer
            return {}
        places = {parameter.name: (parameter.name, 0) for parameter in self.function.parameters}
        for result, instruction in self.function.sole_definitions.items():
            if instruction.operation in ("mov", "cvta", "add"):
                _, source, step, *_ = *instruction.operands, "0"
                if source in places and (offset := integer(step)) is not None:
                    places[result] = places[source][0], places[source][1] + offset
        return places

    def _width_of(self, name: str) -> int:
        """Returns the bits of a register that could hold an address, and 0 for any other."""
        declared = self.function.declaration(name)
        if not declared or ".f" in declared.qualifiers or ".v" in declared.qualifiers:
            return 0
        return bits if (bits := declared.item_bits) in (32, 64) else 0

    def _flows_of(self, instruction: Instruction) -> Iterator[Flow]:
        operation, operands = instruction.operation, instruction.operands
        results = list(filter(self._width_of, instruction.results))
        if operation in ("ld", "st") and (address := address_of(operands[operation == "ld"])):
            yield from self._through_memory(instruction, address)
        elif operation == "selp" and results:
            yield Select(*operands)
        elif operation == "call" or any("[" in operand for operand in operands):
            yield from (Sum(name, (), self._width_of(name) == 64) for name in results)
        elif results:
            terms, is_packed = _terms_of(instruction), operands[-1].startswith("{")
            yield from (Sum(name, terms, is_packed) for name in results)

    def _through_memory(self, instruction: Instruction, address: Address) -> Iterator[Flow]:
        is_load, space = instruction.operation == "ld", space_of(instruction)
        values = elements_of(instruction.operands[not is_load])
        size = bits_of(instruction.modifiers) // 8 // len(values)
        may_keep_pointer = size == 8 and space in ("generic", "local", "param")
        for position, value in enumerate(values):
            if is_load and not self._width_of(value):
                continue
            item = Address(address.base, f"{address.offset}+{position * size}")
            if place := self.place_in_parameter(address):
                cell = Cell(place[0], place[1] + position * size, size)
                if is_load:
                    self.cells[str(cell)] = cell
                result, source = (value, str(cell)) if is_load else (str(cell), value)
                yield Sum(result, ((source, 1),))
            elif is_load:
                yield Reload(value, item, space) if may_keep_pointer else Sum(value, (), size == 8)
            elif may_keep_pointer:
                yield Spill(value, item)


def _terms_of(instruction: Instruction) -> tuple[tuple[str, int], ...]:
    sources = instruction.operands[1:]
    factors = _factors_of(instruction)
    if factors is None or any(operand.startswith("{") for operand in instruction.operands):
        names = (name for source in sources for name in NAME.findall(source))
        return tuple((name, _SCRAMBLER + 2 * position) for position, name in enumerate(names))
    # A variable may have a constant added to it, as in `mov.u64 %rd1, table+8`.
    names_or_numbers = (source.partition("+")[0] for source in sources)
    return tuple(zip(names_or_numbers, factors, strict=False))


def _factors_of(instruction: Instruction) -> tuple[int, ...] | None:
    """Returns a factor for each operand, or None if a pointer does not survive the operation."""
    operation, types = instruction.operation, instruction.modifiers
    if operation == "cvt":
        return (1,) if set(types) <= {"u32", "s32", "u64", "s64"} else None
    if operation in ("and", "rem") and (constant := integer(instruction.operands[-1])) is not None:
        if 0 <= constant <= _MOST_ALIGNMENT:  # as when a pointer's alignment is tested
            return ()
        only_aligns = ~constant % (1 << bits_of(types)) < _MOST_ALIGNMENT
        return (1,) if operation == "and" and only_aligns else None
    return _FACTORS.get(operation)
