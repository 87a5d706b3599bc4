"""Says what memory a PTX instruction reads and writes."""

import re
from typing import NamedTuple

from cukiln.compiler.sanitizer.syntax import IDENTIFIER, Instruction, bits_of, integer

_ADDRESS = re.compile(rf"\[({IDENTIFIER}|[0-9]\w*)(?:\+|(?=-)|(?=\]))([^],A-Za-z_$%][^],]*)?\]")
SPACE_WORDS = {
    **{space: space for space in ("global", "shared", "local", "const", "param")},
    "shared::cta": "shared",
    "param::entry": "param",
    "param::func": "param",
}
_HINTS = "prefetch", "prefetchu", "applypriority", "createpolicy"  # which never fault
# These reach memory through a descriptor in a register.
_WITHOUT_ADDRESS = "wgmma.mma_async", "tcgen05.mma", "tcgen05.cp"
_ROW_BYTES, _ROWS = 16, 8  # of each matrix that `ldmatrix` or `stmatrix` moves


class Address(NamedTuple):
    """An operand such as `[%rd1+8]`. The offset may be any constant expression."""

    base: str
    offset: str


class Tile(NamedTuple):
    """The rows or columns of a matrix. `stride` is an operand: the items from one to the next."""

    lines: int
    items_in_line: int
    item_bits: int
    stride: str


class MemoryAccess(NamedTuple):
    """One read or write. An atomic operation counts as a write.

    Attributes:
        operand: The position of its address among the instruction's operands.
        space: Its state space, or `generic`.
        size: The bytes that it touches, unless a `length` or a `tile` says otherwise.
        length: An operand that holds the bytes, or a predicate that is true if there are none.
        lanes: For an instruction that a whole warp runs together, the lanes whose address counts.
        byte_in_word: A register whose low two bits say which byte of a word is meant.
    """

    operand: int
    address: Address
    space: str
    is_write: bool
    size: int
    alignment: int
    length: str = ""
    lanes: int = 0
    tile: Tile | None = None
    byte_in_word: str = ""


def address_of(operand: str) -> Address | None:
    address = _ADDRESS.fullmatch(operand)
    return address and Address(address[1], address[2] or "0")


def space_of(instruction: Instruction) -> str:
    return next(
        (SPACE_WORDS[word] for word in instruction.modifiers if word in SPACE_WORDS), "generic"
    )


def accesses_of(instruction: Instruction) -> list[MemoryAccess] | None:
    """Returns the instruction's accesses, or None if it has some that cannot be described."""
    operation, modifiers = instruction.operation, instruction.modifiers
    addresses = {
        position: address_of(operand)
        for position, operand in enumerate(instruction.operands)
        if "[" in operand
    }
    if not addresses:
        return None if instruction.opcode.startswith(("ld.", "st.", *_WITHOUT_ADDRESS)) else []
    if operation in _HINTS:
        return []
    space = space_of(instruction)
    plain = [
        MemoryAccess(position, address, space, not operation.startswith("ld"), 0, 0)
        for position, address in addresses.items()
        if address
    ]
    if len(plain) < len(addresses) or {"bulk", "shared::cluster"} & set(modifiers):
        return None
    if instruction.opcode.startswith(("cp.async.ca.", "cp.async.cg.")) and len(plain) == 2:
        return _of_copy(instruction, *plain)
    access = _of_single(instruction, plain[0]) if len(plain) == 1 else None
    return access and [access]


def _of_single(instruction: Instruction, access: MemoryAccess) -> MemoryAccess | None:
    modifiers = instruction.modifiers
    match instruction.operation:
        case "ld" | "ldu" | "st" | "atom" | "red" if "async" not in modifiers:
            size = bits_of(modifiers) // 8
            return access._replace(size=size, alignment=size) if size else None
        case "mbarrier" | "cp" if instruction.opcode.startswith(("mbarrier", "cp.async.mbarrier")):
            return access._replace(size=8, alignment=8)
        case "ldmatrix" | "stmatrix" if "m8n8" in modifiers:
            matrices = next((int(word[1]) for word in modifiers if word in ("x2", "x4")), 1)
            return access._replace(size=_ROW_BYTES, alignment=_ROW_BYTES, lanes=matrices * _ROWS)
        case "wmma":
            return _of_tile(instruction, access)
    return None


def _of_copy(
    instruction: Instruction, destination: MemoryAccess, source: MemoryAccess
) -> list[MemoryAccess] | None:
    """Describes `cp.async`, whose fourth operand can make it read less than it writes."""
    _, _, size_text, *rest = instruction.operands
    if not (size := integer(size_text)):
        return None
    length = rest[0] if len(rest) > ("L2::cache_hint" in instruction.modifiers) else ""
    return [
        source._replace(space="global", is_write=False, size=size, alignment=size, length=length),
        destination._replace(space="shared", size=size, alignment=size),
    ]


def _of_tile(instruction: Instruction, access: MemoryAccess) -> MemoryAccess | None:
    direction, matrix, *words = instruction.modifiers
    shape = re.search(r"\.m([0-9]+)n([0-9]+)k([0-9]+)", instruction.opcode)
    if not shape or not (bits := bits_of(words)):
        return None
    m, n, k = map(int, shape.groups())
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    lines, items = (rows, columns) if "row" in words else (columns, rows)
    stride = instruction.operands[2] if len(instruction.operands) > 2 else str(items)
    # PTX asks for more, but programs get by with what the machine code for each line needs.
    is_operand = matrix in ("a", "b")
    needed = _ROW_BYTES if is_operand and bits == 16 and access.space == "shared" else 4
    needed = 8 if not is_operand and bits == 32 and "row" in words else needed
    return access._replace(
        is_write=direction == "store",
        alignment=max(needed, bits // 8),
        lanes=32,
        tile=Tile(lines, items, bits, stride),
    )
