"""Puts each message at its line of the user's source, with that line's text and a known cure."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cukiln.binary import cxx
from cukiln.binary.lines import Origin, origins
from cukiln.binary.signature import Kernels
from cukiln.compiler import usage
from cukiln.compiler.attempt import Reply
from cukiln.compiler.build import Spot, at_spot
from cukiln.compiler.job import Job
from cukiln.compiler.messages import IN_PTX, fold, read_messages, without_ptx_line
from cukiln.compiler.outline import Outline
from cukiln.compiler.traps import with_cure
from cukiln.errors import Diagnostic, Frame
from cukiln.targets.target import Target

_ABOUT_A_SYMBOL = re.compile(r"(?:function|variable|reference to|definition of|named) '([\w$]+)'")
_LONGEST_CHAIN = 12


class Placer:
    def __init__(self, job: Job, target: Target) -> None:
        self._job, self._target = job, target
        self._outlines = {it.shown_as: Outline(it.text) for it in job.files}

    def traced_to_source(
        self, messages: Sequence[Diagnostic], twin: Job, reply: Reply
    ) -> list[Diagnostic]:
        """Give ptxas's messages the places that they have in a compile of the `traced` twin."""
        names = {a.shown_as: b.shown_as for a, b in zip(twin.files, self._job.files, strict=True)}
        again = [it for it in read_messages(reply.log) if it.file == IN_PTX]
        wanted = {it.line for it in again}
        lines = enumerate(origins(reply.ptx.decode(errors="replace")), 1)
        found = {number: origin for number, (_, origin) in lines if number in wanted and origin}
        counts = Counter(it.message for it in messages if it.file == IN_PTX)
        placed = fold(
            _at_origin(it, found[it.line], names)
            for it in again
            if it.line in found and it.message in counts
        )
        # The count to report is that of the real compile, which may have unrolled more.
        sites = Counter(it.message for it in placed)
        placed = tuple(
            replace(it, count=counts[it.message]) if sites[it.message] == 1 else it for it in placed
        )
        return [*(it for it in messages if it.file != IN_PTX or it.message not in sites), *placed]

    def finished(self, messages: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        placed = (self._at_its_symbol(without_ptx_line(it)) for it in messages)
        return tuple(
            self._with_missing_defines(with_cure(self._with_excerpt(it), self._target))
            for it in fold(placed)
        )

    def spots(self, kernels: Kernels) -> dict[str, Spot]:
        """By symbol, for those that the text shows."""
        spots = ((it.symbol, self._declaration(it.name)) for it in kernels.values())
        return {symbol: spot for symbol, spot in spots if spot}

    def _declaration(self, name: str) -> Spot | None:
        bare = cxx.bare_name(name)
        for find in (Outline.kernel_line, Outline.first_mention):
            for file in self._job.files:
                outline = self._outlines[file.shown_as]
                if bare.encode() in file.text and (line := find(outline, bare)):
                    return file.shown_as, line, outline.excerpt(line)
        return None

    def _at_its_symbol(self, message: Diagnostic) -> Diagnostic:
        about = None if message.line else _ABOUT_A_SYMBOL.search(message.message)
        if not about:
            return message
        file, line, _ = self._declaration(cxx.split_function(about[1])[0]) or (None, None, "")
        return replace(demangled(message), file=file, line=line)

    def _with_excerpt(self, message: Diagnostic) -> Diagnostic:
        """The compiler's own quotation may be of the preprocessed line, or cut to a width."""
        outline = self._outlines.get(message.file or "")
        if not outline or not message.line:
            return message
        excerpt = outline.excerpt(message.line).replace("\t", " ")
        is_the_same = message.column and excerpt == message.excerpt.replace("\t", " ").rstrip()
        return replace(message, excerpt=excerpt, column=message.column if is_the_same else None)

    def _with_missing_defines(self, message: Diagnostic) -> Diagnostic:
        outline = self._outlines.get(message.file or "")
        if not (outline and message.line and message.message.startswith("#error")):
            return message
        given = dict(self._job.request.defines)
        names = [it for it in outline.undefined_at(message.line) if it not in given]
        if not (names := [it for it in names if not it.startswith("__")]):
            return message
        entries = ", ".join(f'"{it}": ...' for it in names)
        flags = " ".join(f"-D {it}=..." for it in names)
        fix = f"define {', '.join(names)}: defines={{{entries}}}, or {flags}"
        return replace(message, cause="missing-define", fix=fix)


def concerns(kernels: Kernels, spots: Mapping[str, Spot]) -> tuple[Diagnostic, ...]:
    """A warning for each spill and each large stack."""
    return fold(
        at_spot(Diagnostic(None, None, "warning", text, cause=cause, fix=fix), spots.get(it.symbol))
        for it in dict.fromkeys(kernels.values())
        for cause, text, fix in usage.concerns(it)
    )


def demangled(message: Diagnostic) -> Diagnostic:
    text = re.sub(r"(?<=')_Z[\w$]+(?=')", lambda it: cxx.demangle(it[0]), message.message)
    return replace(message, message=text)


def _at_origin(message: Diagnostic, origin: Origin, names: dict[str, str]) -> Diagnostic:
    """At the innermost line that is the user's: the asm may be in a wrapper of the toolkit's."""
    chain = [
        Frame(cxx.split_function(it.symbol)[0], names.get(it.file, it.file), it.line)
        for it in reversed(origin)
    ]
    own = next((it for it in chain if it.file in names.values()), chain[0])
    if len(chain) > _LONGEST_CHAIN:
        chain[_LONGEST_CHAIN - 1 : -1] = []
    return replace(message, file=own.file, line=own.line, inline_chain=tuple(chain))
