"""Collects the PTX of one function of a twin."""

from collections import Counter
from collections.abc import Iterable, Mapping

from cukiln.compiler.sanitizer.syntax import PtxFunction, Variable, guarded_by


class PtxWriter:
    """Adds instructions, and makes up the registers and labels that they need.

    Args:
        function: The function as it was.
        variables: The variables of its module.
    """

    def __init__(self, function: PtxFunction, variables: Mapping[str, Variable]) -> None:
        self._function, self._variables = function, variables
        self.lines: list[str] = []
        self._counts = Counter[str]()

    def add(self, opcode: str, *operands: object, guard: str = "") -> None:
        self.lines.append(f"{guarded_by(guard)}{opcode} {', '.join(map(str, operands))};")

    def register(self, kind: str) -> str:
        """Returns a new register of the type `b32`, `b64` or `pred`."""
        self._counts[kind] += 1
        return f"%cukiln_{kind}_{self._counts[kind] - 1}"

    def value(self, bits: int, opcode: str, *operands: object) -> str:
        """Adds an instruction, and returns the new register that takes its result."""
        self.add(opcode, result := self.register(f"b{bits}"), *operands)
        return result

    def predicate(self, opcode: str, *operands: object) -> str:
        self.add(opcode, result := self.register("pred"), *operands)
        return result

    def all_of(self, first: str, second: str) -> str:
        """Returns a predicate that is true if both are. An empty one is always true."""
        return self.predicate("and.pred", first, second) if first and second else first or second

    def copy_of(self, operand: str, bits: int, space: str = "") -> str:
        """Returns a new register of that width, with an operand's value or a variable's address."""
        declared = self._function.declaration(operand) or self._variables.get(operand)
        if declared and declared.space != "reg":
            address = self.value(64, "mov.u64", operand)
            if space == "generic":
                return self.value(64, f"cvta.{declared.space}.u64", address)
            return address if bits == 64 else self.value(32, "cvt.u32.u64", address)
        if declared and (width := declared.item_bits) != bits:
            return self.value(bits, f"cvt.u{bits}.u{width}", operand)
        return self.value(bits, f"mov.b{bits}", operand)

    def widened(self, operand: str | int) -> str | int:
        """Returns a number, or one of the registers made here, as a signed operand of 64 bits."""
        is_narrow = isinstance(operand, str) and _kind_of(operand) == "b32"
        return self.value(64, "cvt.s64.s32", operand) if is_narrow else operand

    def set_at(self, position: int, registers: Iterable[str], value: int) -> None:
        """Sets registers that were made here, at an earlier position among the lines."""
        moves = (f"mov.{_kind_of(register)} {register}, {value};" for register in registers)
        self.lines[position:position] = moves

    def bits_of(self, register: str) -> int:
        """Returns the width of one of the function's own registers. It is 0 for a predicate."""
        declared = self._function.declaration(register)
        return declared.item_bits if declared and ".v" not in declared.qualifiers else 0

    def is_predicate(self, operand: str) -> bool:
        declared = self._function.declaration(operand)
        return bool(declared and ".pred" in declared.qualifiers)

    def label(self) -> str:
        return f"$cukiln_{len(self.lines)}"

    def declarations(self) -> list[str]:
        return [f".reg .{kind} %cukiln_{kind}_<{count}>;" for kind, count in self._counts.items()]


def _kind_of(register: str) -> str:
    return register.split("_")[1]
