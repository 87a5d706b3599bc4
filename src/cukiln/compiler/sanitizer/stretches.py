"""Splits a function into *stretches*. At the end of each, a twin reports the faults in it.

A stretch is a block of straight-line code, together with any short parts that a branch skips, as in
`if (i < n) sum += x[i]`. Whatever enters a stretch reaches its end.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from cukiln.compiler.sanitizer.blocks import blocks_of, jumps_in
from cukiln.compiler.sanitizer.sites import Site
from cukiln.compiler.sanitizer.syntax import BodyItem, Instruction, Label, PtxFunction

_MOST_SKIPPED = 24  # instructions
_MOST_ADDRESSES = 8  # since each stays in a register until the stretch ends


def stretches_of(
    function: PtxFunction, sites: Mapping[Instruction, Sequence[Site]]
) -> Iterator[list[BodyItem]]:
    stretch: list[BodyItem] = []
    bases: set[str] = set()
    for piece, is_continuation in _pieces_of(function):
        own = [
            site for item in piece if isinstance(item, Instruction) for site in sites.get(item, ())
        ]
        new = {site.access.address.base for site in own if site.access} - bases
        can_cut = len(piece) > 1 or not any(site.is_in_fusion for site in own)
        if not is_continuation or (new and len(bases) >= _MOST_ADDRESSES and can_cut):
            yield stretch
            stretch, bases = [], set()
        stretch += piece
        bases |= new
    yield stretch


def _pieces_of(function: PtxFunction) -> Iterator[tuple[list[BodyItem], bool]]:
    """Yields each item alone, or a skipped part whole, and whether a stretch may go on into it."""
    blocks, jumps = list(filter(None, blocks_of(function))), jumps_in(function)
    position = 0
    while position < len(blocks):
        count = _skipped_blocks(blocks, position, jumps)
        skipped = [item for block in blocks[position : position + count] for item in block]
        first, *rest = blocks[position + count]
        yield [*skipped, first], count > 0
        yield from (([item], True) for item in rest)
        position += count + 1


def _skipped_blocks(blocks: list[list[BodyItem]], start: int, jumps: Counter[str]) -> int:
    """Counts the blocks from `start` that begin with a branch to just after them all.

    The count is 0 unless they are short, and nothing else leads there.
    """
    if not (target := _conditional_target(blocks[start][0])):
        return 0
    count = jumps[target]
    skipped, after = blocks[start : start + count], blocks[start + count : start + count + 1]
    is_closed = all(_conditional_target(block[0]) == target for block in skipped)
    length = sum(isinstance(item, Instruction) for block in skipped for item in block)
    is_next = bool(after) and isinstance(after[0][0], Label) and after[0][0].name == target
    return count if is_closed and is_next and length <= _MOST_SKIPPED else 0


def _conditional_target(item: BodyItem) -> str:
    is_conditional = isinstance(item, Instruction) and item.operation == "bra" and item.guard
    return item.operands[0] if isinstance(item, Instruction) and is_conditional else ""
