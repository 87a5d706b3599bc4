"""Spills and stacks: what the assembler's verbose log says of them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cukiln.binary.signature import KernelInfo, Kernels

LARGE_STACK_BYTES = 1024
FEWER_SPILLS = "keep fewer values live, or loosen __launch_bounds__ or the register limit"
LESS_STACK = "move large local arrays to shared memory, or index them by constants"

_PROPERTIES = re.compile(
    r"Function properties for (\S+)\n.*?([0-9]+) bytes stack frame, ([0-9]+) bytes spill stores"
)
# NVRTC 13.5 complains of an option that it passes to itself.
_CHATTER = re.compile(
    r"^(ptxas info .*|info +: .*|(ptxas +\.)? +[0-9]+ bytes stack frame.*"
    r"|INFO: NVVM.*|opt: Unknown com.*\n?)\n?",
    re.MULTILINE,
)


def with_spills(kernels: Kernels, log: str, *, is_linked: bool = False) -> Kernels:
    """A kernel is followed in the log by the functions that it calls.

    Code for the linker has no such order, so there every function counts for every kernel.
    """
    spills = dict.fromkeys((it.symbol for it in kernels.values()), 0)
    frames, shared, caller = dict(spills), 0, None
    for symbol, frame, stores in _PROPERTIES.findall(log):
        caller = symbol if symbol in spills else None if is_linked else caller
        if caller:
            spills[caller] += int(stores)
            frames[caller] = max(frames[caller], int(frame))
        else:
            shared += int(stores)
    return {
        name: replace(
            it,
            spill_bytes=spills[it.symbol] + shared,
            # CUDA 12 marks no recursion, but leaves the recursive frame out of the stack's size.
            recursive=it.recursive or (not is_linked and frames[it.symbol] > it.stack_bytes),
        )
        for name, it in kernels.items()
    }


def concerns(kernel: KernelInfo) -> Iterator[tuple[str, str, str]]:
    """What deserves a warning: its cause, its text and its fix."""
    if kernel.spill_bytes:
        yield (
            "register-spill",
            f"{kernel.name} spills {kernel.spill_bytes:,} bytes of registers to local memory",
            FEWER_SPILLS,
        )
    if kernel.stack_bytes >= LARGE_STACK_BYTES:
        yield (
            "large-stack",
            f"{kernel.name} has {kernel.stack_bytes:,} bytes of stack for each thread",
            LESS_STACK,
        )


def accounts(log: str) -> str:
    """The lines that `with_spills` reads."""
    return "\n".join(it[0] for it in _PROPERTIES.finditer(log))


def without_chatter(log: str) -> str:
    return _CHATTER.sub("", log)
