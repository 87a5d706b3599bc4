"""Finds a function's blocks of straight-line code, and the places in them that must stay straight.

ptxas fuses a multiplication with an addition only if no branch or predicate comes between them,
and fusing changes the rounding. So a twin must put none there, or it would change the result.
"""

from collections import Counter
from collections.abc import Iterator

from cukiln.compiler.sanitizer.syntax import (
    NAME,
    BodyItem,
    Instruction,
    Label,
    PtxFunction,
    Variable,
)

_LEAVING = "bra", "brx", "call", "ret", "exit", "trap"
# Each of these is, or may end in, a multiplication.
_PRODUCTS = "mul", "div", "sqrt", "rsqrt", "rcp", "ex2", "lg2"


def jumps_in(function: PtxFunction) -> Counter[str]:
    """Counts the branches and jump tables that name each label."""
    jumps = (str(item) for item in function.body if _may_name_labels(item))
    return Counter(name for text in jumps for name in NAME.findall(text))


def blocks_of(function: PtxFunction) -> Iterator[list[BodyItem]]:
    """Yields the body in pieces. Only a piece's first item is a branch or a branch's target."""
    targets = jumps_in(function)
    block: list[BodyItem] = []
    for item in function.body:
        if (
            isinstance(item, Variable)  # nothing may part a call from its arguments
            or (isinstance(item, Label) and item.name in targets)
            or (isinstance(item, Instruction) and item.operation in _LEAVING)
        ):
            yield block
            block = []
        block.append(item)
    yield block


def inside_fusions(function: PtxFunction) -> set[Instruction]:
    """Returns the instructions that stand between a product and a sum that may be fused with it."""
    inside: set[Instruction] = set()
    for block in blocks_of(function):
        instructions = [item for item in block if isinstance(item, Instruction)]
        products: dict[str, int] = {}  # where each was computed
        for position, instruction in enumerate(instructions):
            starts = [products[name] for name in instruction.operands[1:] if name in products]
            if starts and instruction.operation in ("add", "sub") and _may_fuse(instruction):
                inside.update(instructions[min(starts) + 1 : position])
            if instruction.operation in _PRODUCTS and _may_fuse(instruction):
                products |= dict.fromkeys(instruction.results, position)
            elif starts and instruction.operation in ("mov", "neg"):
                products |= dict.fromkeys(instruction.results, min(starts))
    return inside


def fuses_across_iterations(function: PtxFunction) -> bool:
    """Tells whether a product may be fused with a sum in the next turn of a loop.

    That happens wherever ptxas unrolls the loop, and it does not unroll a twin's.
    """
    for block in blocks_of(function):
        sums_so_far: set[str] = set()  # their operands
        products: set[str] = set()
        for instruction in block:
            if not isinstance(instruction, Instruction):
                continue
            sources = instruction.inputs
            if instruction.operation in ("mov", "neg") and not products.isdisjoint(sources):
                products.update(instruction.results)
            elif instruction.operation in ("add", "sub") and _may_fuse(instruction):
                sums_so_far.update(set(sources) - products)
            else:  # a product that has any other use is not fused
                products.difference_update(sources)
            if instruction.operation in _PRODUCTS and _may_fuse(instruction):
                products.update(instruction.results)
        if products & sums_so_far:
            return True
    return False


def _may_name_labels(item: BodyItem) -> bool:
    return isinstance(item, str) or (isinstance(item, Instruction) and item.operation == "bra")


def _may_fuse(instruction: Instruction) -> bool:
    """Tells whether it is floating-point arithmetic that does not ask for its own rounding."""
    *words, number_type = "", *instruction.modifiers
    return number_type.startswith(("f", "bf")) and {"rn", "rz", "rm", "rp"}.isdisjoint(words)
