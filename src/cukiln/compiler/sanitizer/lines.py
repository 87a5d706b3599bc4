"""Finds the source lines that a twin's accesses came from.

A twin is made from the very PTX that runs, which seldom has line information. So when a line is
needed, the source is compiled again with it, and the two texts are matched up.
"""

import difflib
import itertools
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from cukiln.binary import cxx
from cukiln.binary.lines import InlineStack, inline_stacks
from cukiln.compiler.build import Build, details_of
from cukiln.compiler.sanitizer.syntax import Instruction, PtxFunction, PtxProgram
from cukiln.compiler.sources.spec import STRING_SOURCE_NAME
from cukiln.errors import Error, Frame
from cukiln.log import log

_LOC = re.compile(r"\.loc\s")


class SourcePlace(NamedTuple):
    """The innermost line of the user's own, and the inlined calls from the innermost outwards."""

    file: str | None = None
    line: int | None = None
    inline_chain: tuple[Frame, ...] = ()

    def before(self, text: str) -> str:
        """Starts the text with the file and line, if they are known."""
        return f"{self.file}:{self.line}: {text}" if self.file else text


class LineFinder:
    """Gives the places of a program's instructions.

    Args:
        ptx: The program's text.
        program: The same, parsed.
        build_with_lines: Compiles its source again, if there is one.
    """

    def __init__(
        self, ptx: str, program: PtxProgram, build_with_lines: Callable[[], Build] | None
    ) -> None:
        self._ptx, self._program, self._build_with_lines = ptx, program, build_with_lines
        self._matches: dict[str, dict[Instruction, Instruction]] = {}

    def place_of(self, function: str, instruction: Instruction) -> SourcePlace:
        if function not in self._matches:
            self._matches[function] = self._match(self._program.functions[function])
        match = self._matches[function].get(instruction)
        if not match or not (stack := self._stacks[match.line - 1]):
            return SourcePlace()
        chain = tuple(
            Frame(cxx.function_name(call.symbol), _shown(call.file), call.line)
            for call in reversed(stack)
        )
        own = (frame for frame in chain if os.path.realpath(frame.file) in self._own_files)
        in_kernels_file = (frame for frame in chain if frame.file == chain[-1].file)
        innermost = next(itertools.chain(own, in_kernels_file))
        return SourcePlace(innermost.file, innermost.line, chain)

    @cached_property
    def _build(self) -> Build | None:
        try:
            return self._build_with_lines() if self._build_with_lines else None
        except Error as error:
            log(f"the compile for line information failed: {error}")
            return None

    @cached_property
    def _ptx_with_lines(self) -> str:
        return self._ptx if _LOC.search(self._ptx) or not self._build else self._build.ptx

    @cached_property
    def _stacks(self) -> list[InlineStack]:
        return [stack for _, stack in inline_stacks(self._ptx_with_lines)]

    @cached_property
    def _functions(self) -> dict[str, PtxFunction]:
        """By their C++ names, since nvcc makes up new symbols for an unnamed namespace."""
        is_same = self._ptx_with_lines is self._ptx
        program = self._program if is_same else PtxProgram(self._ptx_with_lines)
        return {cxx.demangle(symbol): each for symbol, each in program.functions.items()}

    @cached_property
    def _own_files(self) -> set[str]:
        """The source and the user's headers, as against the toolkit's."""
        paths = []
        for inputs in details_of(self._build).inputs if self._build else ():
            paths += [
                inputs.path,
                *(os.path.join(inputs.roots[at], path) for at, path in inputs.states),
            ]
        return set(map(os.path.realpath, paths))

    def _match(self, function: PtxFunction) -> dict[Instruction, Instruction]:
        """Pairs the instructions. The two texts are nearly always alike, apart from the lines."""
        other = self._functions.get(cxx.demangle(function.name))
        ours, theirs = function.instructions, other.instructions if other else []
        if _opcodes(ours) == _opcodes(theirs):
            return dict(zip(ours, theirs, strict=True))
        ours, theirs = ([each for each in both if "[" in str(each)] for both in (ours, theirs))
        matcher = difflib.SequenceMatcher(None, _opcodes(ours), _opcodes(theirs), autojunk=False)
        return {
            ours[here + step]: theirs[there + step]
            for here, there, length in matcher.get_matching_blocks()
            for step in range(length)
        }


def _shown(file: str) -> str:
    """The PTX names a string of code by its copy in the cache, which is there for debuggers."""
    return STRING_SOURCE_NAME if os.path.basename(file) == STRING_SOURCE_NAME else file


def _opcodes(instructions: Sequence[Instruction]) -> list[str]:
    return [instruction.opcode for instruction in instructions]
