"""Puts each message at its line of the user's source, with that line's text and a known fix."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cukiln.binary import cxx
from cukiln.binary.lines import InlineStack, inline_stacks
from cukiln.binary.signature import Kernels
from cukiln.compiler.jobs.attempt import AttemptResult
from cukiln.compiler.jobs.job import CompileJob
from cukiln.compiler.messages import usage
from cukiln.compiler.messages.parser import PTX_FILE, merge_repeats, read_messages, without_ptx_line
from cukiln.compiler.messages.pitfalls import with_known_fix
from cukiln.compiler.sources.files import SourceLine
from cukiln.compiler.sources.outline import SourceOutline
from cukiln.errors import Diagnostic, Frame
from cukiln.targets.target import Target

_ABOUT_A_SYMBOL = re.compile(r"(?:function|variable|reference to|definition of|named) '([\w$]+)'")
_LONGEST_CHAIN = 12


class Locator:
    """Finds the lines of one job's files that messages and kernels belong to."""

    def __init__(self, job: CompileJob, target: Target) -> None:
        self._job, self._target = job, target
        self._outlines = {file.display_name: SourceOutline(file.text) for file in job.files}

    def from_ptx_to_source(
        self,
        messages: Sequence[Diagnostic],
        lineinfo_job: CompileJob,
        lineinfo_result: AttemptResult,
    ) -> list[Diagnostic]:
        """Moves ptxas's messages to the source lines that a compile with line information shows."""
        file_pairs = zip(lineinfo_job.files, self._job.files, strict=True)
        file_names = {renamed.display_name: file.display_name for renamed, file in file_pairs}
        repeated = _about_ptx(read_messages(lineinfo_result.log))
        ptx_lines = {error.line for error in repeated}
        numbered = enumerate(inline_stacks(lineinfo_result.ptx.decode(errors="replace")), 1)
        origin_of = {line: origin for line, (_, origin) in numbered if line in ptx_lines and origin}
        counts = Counter(error.message for error in _about_ptx(messages))
        located = merge_repeats(
            _at_origin(error, origin_of[error.line], file_names)
            for error in repeated
            if error.line in origin_of and error.message in counts
        )
        # The count to report is that of the real compile, which may have unrolled more.
        sites = Counter(error.message for error in located)
        recounted = (
            replace(error, count=counts[error.message]) if sites[error.message] == 1 else error
            for error in located
        )
        others = (
            other for other in messages if other.file != PTX_FILE or other.message not in sites
        )
        return [*others, *recounted]

    def to_diagnostics(self, messages: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        """Merges repeated messages, and gives each its line's text and any known fix."""
        located = (self._at_its_symbol(without_ptx_line(message)) for message in messages)
        return tuple(
            self._with_missing_defines(with_known_fix(self._with_excerpt(message), self._target))
            for message in merge_repeats(located)
        )

    def kernel_locations(self, kernels: Kernels) -> dict[str, SourceLine]:
        """Returns each kernel's declaration by its symbol, for those that the text shows."""
        locations = ((kernel.symbol, self._declaration(kernel.name)) for kernel in kernels.values())
        return {symbol: location for symbol, location in locations if location}

    def _declaration(self, name: str) -> SourceLine | None:
        """Returns the line that declares a kernel of that name, or else first mentions it."""
        bare = cxx.bare_name(name)
        for find in (SourceOutline.kernel_line, SourceOutline.first_mention):
            for file in self._job.files:
                outline = self._outlines[file.display_name]
                if bare.encode() in file.text and (line := find(outline, bare)):
                    return file.display_name, line, outline.excerpt(line)
        return None

    def _at_its_symbol(self, message: Diagnostic) -> Diagnostic:
        """Puts a message that has no line, but names a symbol, at that symbol's declaration."""
        about = None if message.line else _ABOUT_A_SYMBOL.search(message.message)
        if not about:
            return message
        file, line, _ = self._declaration(cxx.split_function(about[1])[0]) or (None, None, "")
        return replace(demangled(message), file=file, line=line)

    def _with_excerpt(self, message: Diagnostic) -> Diagnostic:
        """Quotes the file's line. The compiler's quotation may be preprocessed, or cut short."""
        outline = self._outlines.get(message.file or "")
        if not outline or not message.line:
            return message
        excerpt = outline.excerpt(message.line).replace("\t", " ")
        is_the_same = message.column and excerpt == message.excerpt.replace("\t", " ").rstrip()
        return replace(message, excerpt=excerpt, column=message.column if is_the_same else None)

    def _with_missing_defines(self, message: Diagnostic) -> Diagnostic:
        """Gives an `#error` the fix of defining the macros whose absence leads to it."""
        outline = self._outlines.get(message.file or "")
        if not (outline and message.line and message.message.startswith("#error")):
            return message
        defines, undefined = dict(self._job.spec.defines), outline.undefined_at(message.line)
        names = [name for name in undefined if name not in defines and not name.startswith("__")]
        if not names:
            return message
        entries = ", ".join(f'"{name}": ...' for name in names)
        flags = " ".join(f"-D {name}=..." for name in names)
        fix = f"define {', '.join(names)}: defines={{{entries}}}, or {flags}"
        return replace(message, cause="missing-define", fix=fix)


def resource_warnings(
    kernels: Kernels, locations: Mapping[str, SourceLine]
) -> tuple[Diagnostic, ...]:
    """Returns a warning for each kernel that spills, and for each that has a large stack."""
    warnings = []
    for kernel in dict.fromkeys(kernels.values()):
        for cause, text, fix in usage.resource_problems(kernel):
            warning = Diagnostic(None, None, "warning", text, cause=cause, fix=fix)
            warnings.append(at_line(warning, locations.get(kernel.symbol)))
    return merge_repeats(warnings)


def demangled(message: Diagnostic) -> Diagnostic:
    text = re.sub(r"(?<=')_Z[\w$]+(?=')", lambda symbol: cxx.demangle(symbol[0]), message.message)
    return replace(message, message=text)


def at_line(message: Diagnostic, location: SourceLine | None) -> Diagnostic:
    if not location:
        return message
    return replace(message, file=location[0], line=location[1], excerpt=location[2])


def _about_ptx(messages: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [message for message in messages if message.file == PTX_FILE]


def _at_origin(message: Diagnostic, origin: InlineStack, file_names: dict[str, str]) -> Diagnostic:
    """Puts a message at the innermost line of the user's, as the asm may be in the toolkit."""
    chain = [
        Frame(cxx.function_name(call.symbol), file_names.get(call.file, call.file), call.line)
        for call in reversed(origin)
    ]
    innermost = next((frame for frame in chain if frame.file in file_names.values()), chain[0])
    if len(chain) > _LONGEST_CHAIN:
        chain[_LONGEST_CHAIN - 1 : -1] = []
    return replace(message, file=innermost.file, line=innermost.line, inline_chain=tuple(chain))
