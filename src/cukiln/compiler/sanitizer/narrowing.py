"""Narrows an access down with what the rest of its function shows.

Where the code touches more bytes than the program asked for, those are left out. They lie in the
same aligned word or vector, so they can never fault.
"""

from functools import cached_property

from cukiln.compiler.sanitizer.accesses import MemoryAccess, address_of
from cukiln.compiler.sanitizer.syntax import Instruction, PtxFunction, elements_of, integer

_WORD, _DEEPEST_SUM = 4, 4


class Narrower:
    """Narrows the accesses of one function."""

    def __init__(self, function: PtxFunction) -> None:
        self._function = function

    def narrowed(self, instruction: Instruction, access: MemoryAccess) -> MemoryAccess:
        if tile := access.tile:
            stride = self._constant(tile.stride)
            if not stride or stride * tile.item_bits % (8 * access.alignment):
                return access
            items = (tile.lines - 1) * stride + tile.items_in_line
            return access._replace(size=items * tile.item_bits // 8, tile=None)
        # The compiler reads three neighbouring items with a load of four.
        if instruction.operation == "ld" and len(lanes := elements_of(instruction.operands[0])) > 1:
            used = max(
                (at + 1 for at, lane in enumerate(lanes) if lane in self._inputs),
                default=len(lanes),
            )
            return access._replace(size=access.size * used // len(lanes))
        # An atomic operation on one or two bytes is made of those on the word around them.
        base, offset = access.address
        is_word = access.size == _WORD and offset == "0" and base in self._atomic_bases
        if is_word and (pointer := self._rounded_down(base, 1, _DEEPEST_SUM)):
            return access._replace(size=1, alignment=1, byte_in_word=pointer)
        return access

    @cached_property
    def _inputs(self) -> set[str]:
        return {name for each in self._function.instructions for name in each.inputs}

    @cached_property
    def _atomic_bases(self) -> set[str]:
        atomics = (
            each for each in self._function.instructions if each.operation in ("atom", "red")
        )
        addresses = (address_of(operand) for each in atomics for operand in each.operands)
        return {address.base for address in addresses if address}

    def _constant(self, operand: str) -> int | None:
        definition = self._function.sole_definitions.get(operand)
        is_copy = definition and definition.operation == "mov"
        return integer(definition.operands[1] if definition and is_copy else operand)

    def _rounded_down(self, register: str, sign: int, depth: int) -> str:
        """For a value that is `p & ~3`, or that has `p & 3` taken from it, returns `p`."""
        if not depth or not (definition := self._function.sole_definitions.get(register)):
            return ""
        operation, (_, *operands) = definition.operation, definition.operands
        if operation == "and":
            return (
                operands[0] if integer(operands[1]) == (-_WORD if sign > 0 else _WORD - 1) else ""
            )
        signs = {"add": (1, 1), "sub": (1, -1), "cvta": (1,), "cvt": (1,), "mov": (1,)}
        found = (
            self._rounded_down(operand, sign * own_sign, depth - 1)
            for operand, own_sign in zip(operands, signs.get(operation, ()), strict=False)
        )
        return next(filter(None, found), "")
