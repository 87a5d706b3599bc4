"""The exception family. Every error gives its cause, the evidence and the fix."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

# C0 and C1 controls but tab and newline, and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_ERRORS_SHOWN = 20
_MOST_LISTED = 100

_Choice = TypeVar("_Choice")


def printable(text: str) -> str:
    """Spells out control characters, so that a user's text cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def fix_lines(fix: str) -> list[str]:
    remedies = list(filter(None, fix.splitlines()))
    if len(remedies) > 1:
        return ["Fix, any one of:", *(f"  {remedy}" for remedy in remedies)]
    return [f"Fix: {remedy}" for remedy in remedies]


def listed(items: Iterable[object]) -> str:
    """Joins the items with commas, and only counts those that would make a message too long."""
    texts = list(map(str, items))
    more = len(texts) - _MOST_LISTED
    return ", ".join(texts[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def closest(word: object, known: Iterable[_Choice]) -> _Choice | None:
    """Returns the choice that is spelt most like the word, or None if none is much like it."""
    import difflib

    choices = {str(choice): choice for choice in known}
    by_lower_case = {spelling.lower(): choice for spelling, choice in choices.items()}
    close = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return choices.get(str(word), by_lower_case[close[0]]) if close else None


def nearest(word: object, known: Iterable[object], *, if_none: str = "") -> str:
    """Returns the fix for a word that is not among the known ones: the closest, or all of them.

    Offer every list of choices through this, so that none is empty. With nothing to choose from,
    the fix is `if_none`, or else to leave the word out.
    """
    if not (choices := sorted(known, key=str)):
        return if_none or f"leave {word} out"
    close = closest(word, choices)
    return f"use one of: {listed(choices)}" if close is None else f"use {close!r}"


@dataclass(frozen=True)
class Frame:
    """One step in a chain of inlined calls: a function, and a line in it."""

    function: str
    file: str
    line: int


@dataclass(frozen=True)
class Diagnostic:
    """One message from a compiler.

    Attributes:
        file: The file that it is about, or None if it has no place in the source.
        line: The line's number, or None.
        severity: `error`, `warning` or `remark`.
        message: The compiler's words.
        count: How many times the compiler gave it.
        excerpt: The text of the line.
        column: The column's number, if the compiler gave one.
        notes: The compiler's further lines.
        inline_chain: The inlined calls that lead from the faulty code out to the kernel.
        cause: The stable name of the mistake, if it is a known one.
        fix: The remedy for a known mistake.
        targets: The targets that gave it, if several were compiled at once.
    """

    file: str | None
    line: int | None
    severity: str
    message: str
    count: int = 1
    excerpt: str = ""
    column: int | None = None
    notes: tuple[str, ...] = ()
    inline_chain: tuple[Frame, ...] = ()
    cause: str = ""
    fix: str = ""
    targets: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        """The place, the severity and the message, on one line."""
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        remarks = [f"{self.count} times"] if self.count > 1 else []
        remarks += [f"for {', '.join(self.targets)}"] if self.targets else []
        text = f"{self.severity}: {self.message}" + (f" ({', '.join(remarks)})" if remarks else "")
        return f"{place}: {text}" if place else text

    def __str__(self) -> str:
        lines = []
        if self.excerpt:
            lines.append(f"{self.line:>4} | {self.excerpt}")
            if self.column:
                lines.append(f"{'|':>{max(4, len(str(self.line))) + 2}} {'^':>{self.column}}")
        lines += self.notes
        lines += [
            f"{'inlined into' if depth else 'in'} {frame.function} at {frame.file}:{frame.line}"
            for depth, frame in enumerate(self.inline_chain)
        ]
        return printable("\n  ".join([self.headline, *lines]))


class Error(Exception):
    """The base of every cukiln error.

    Attributes:
        summary: What failed, in one line.
        cause: A stable name for the reason, such as `no-code-for-gpu`.
        evidence: What was seen.
        fix: The remedies, one on each line. Each is enough alone.
        log: The output of the tool that failed.
    """

    def __init__(
        self,
        summary: str,
        *,
        cause: str = "",
        evidence: str = "",
        fix: str | Iterable[str] = (),
        log: str = "",
    ) -> None:
        super().__init__(summary)
        self.summary = summary
        self.cause = cause
        self.evidence = evidence
        self.fix = fix if isinstance(fix, str) else "\n".join(fix)
        self.log = log

    def __str__(self) -> str:
        details = (f"  {line}".rstrip() for line in self._details())
        return printable("\n".join([f"{self.summary} [{self.cause}]", *details]))

    def _details(self) -> list[str]:
        details = [*self.evidence.splitlines(), *fix_lines(self.fix)]
        if self.log.strip():
            details += ["Log:", *(f"  {line}" for line in self.log.strip().splitlines())]
        return details


class InputError(Error, ValueError):
    """The call or an input file is unusable."""


class ToolkitError(Error):
    """No installed compiler can do the job."""


class CompileError(Error):
    """The compile failed. `diagnostics` holds the compiler's messages."""

    diagnostics: tuple[Diagnostic, ...] = ()

    def _details(self) -> list[str]:
        """Shows the errors in place of the log, which can say one thing a hundred times."""
        errors = [message for message in self.diagnostics if message.severity == "error"]
        if not errors:
            return super()._details()
        headlines = {replace(error, targets=()).headline for error in errors}
        details = [line for line in self.evidence.splitlines() if line not in headlines]
        for error in errors[:_ERRORS_SHOWN]:
            details += str(error).splitlines()
        if (more := len(errors) - _ERRORS_SHOWN) > 0:
            details.append(f"{more:,} more errors are in its diagnostics and its log.")
        return details + fix_lines(self.fix)


class CompileTimeoutError(CompileError):
    """The compile was stopped at its deadline."""


class CompilerCrashError(CompileError):
    """The compiler's process died."""


class BundleError(Error):
    """A bundle would not serve, or is out of date.

    `results` holds a `cukiln.Result` for each machine of its fleet.
    """

    results: tuple[Any, ...] = ()


class DriverError(Error):
    """The CUDA driver is missing, or a call to it failed."""


class LoadError(Error):
    """The code cannot run on this GPU and driver."""


class NotFoundError(Error, KeyError):
    """A module has no kernel or variable of that name."""


class ArgumentError(Error, TypeError):
    """A value does not match the C++ type that it is passed as."""


class LaunchError(Error):
    """The launch does not fit the GPU, or the kernel faulted."""


class BoundsError(LaunchError):
    """A sanitized kernel tried a bad access. The access was not made, and the GPU is still usable.

    It describes the first bad access of the lowest-numbered thread that tried one.

    Attributes:
        kernel: The kernel's name.
        access: `read` or `write`. An atomic operation counts as a write.
        argument: The argument, field or variable that the address was computed from, or None.
        index: The item, counted in memory from the array's first one. None if there is no array.
        shape: The array's shape, or None.
        file: The file of the access, or of the innermost call to it in your own code, or None.
        line: The line's number, or None.
        inline_chain: The inlined calls that lead from the access outwards.
        block: The block's x, y and z.
        thread: The thread's x, y and z.
        count: How many accesses of the launch were bad.
    """

    kernel: str = ""
    access: str = ""
    argument: str | None = None
    index: int | None = None
    shape: tuple[int, ...] | None = None
    file: str | None = None
    line: int | None = None
    inline_chain: tuple[Frame, ...] = ()
    block: tuple[int, ...] = ()
    thread: tuple[int, ...] = ()
    count: int = 0


class TuningError(Error):
    """A tuned kernel has no winner for a call. If it searched, `trials` says what it tried."""

    trials: tuple[Any, ...] = ()


class FallbackWarning(UserWarning):
    """The job goes on, but with less than usual: no cache, a later variant, or fewer checks."""
