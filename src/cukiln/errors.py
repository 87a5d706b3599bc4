"""The exception family. Every error gives its cause, the evidence and the fix."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cukiln.compat.report import Result

# C0 and C1 controls but tab and newline, and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_ERRORS_SHOWN = 20


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def fix_lines(fix: str) -> list[str]:
    if "\n" in fix:
        return ["Fix, any one of:", *(f"  {line}" for line in fix.splitlines())]
    return [f"Fix: {fix}"] if fix else []


def nearest(word: object, known: Iterable[str]) -> str:
    """The fix for a misspelt word."""
    import difflib

    close = difflib.get_close_matches(str(word).lower(), known := sorted(known), n=1)
    return f"use {close[0]!r}" if close else f"use one of: {', '.join(known)}"


@dataclass(frozen=True)
class Frame:
    """A line of a function, as one step in a chain of inlined calls."""

    function: str
    file: str
    line: int


@dataclass(frozen=True)
class Diagnostic:
    """One compiler message. `file` and `line` are None where it has no place in the source.

    `count` is how often the compiler gave it, `excerpt` is the line's text, and `notes` are the
    compiler's further lines. `inline_chain` leads from the faulty code out to the kernel. A known
    trap has a `cause` and a `fix`. `targets` is filled in where several were compiled at once.
    """

    file: str | None
    line: int | None
    severity: str  # "error", "warning" or "remark"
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
        place = ":".join(str(it) for it in (self.file, self.line) if it is not None)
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
            f"{'inlined into' if depth else 'in'} {it.function} at {it.file}:{it.line}"
            for depth, it in enumerate(self.inline_chain)
        ]
        return printable("\n  ".join([self.headline, *lines]))


class Error(Exception):
    """The base of every cukiln error.

    `cause` is a stable name such as `no-code-for-gpu`, `evidence` is what was seen, each line of
    `fix` is a remedy that is enough alone, and `log` is the output of the tool that failed.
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
        """The errors stand in for the log, which can say one thing a hundred times."""
        errors = [it for it in self.diagnostics if it.severity == "error"]
        if not errors:
            return super()._details()
        said = {replace(it, targets=()).headline for it in errors}
        details = [it for it in self.evidence.splitlines() if it not in said]
        for it in errors[:_ERRORS_SHOWN]:
            details += str(it).splitlines()
        if (more := len(errors) - _ERRORS_SHOWN) > 0:
            details.append(f"{more:,} more errors are in its diagnostics and its log.")
        return details + fix_lines(self.fix)


class CompileTimeoutError(CompileError):
    """The compile was stopped at its deadline."""


class CompilerCrashError(CompileError):
    """The compiler's process died."""


class BundleError(Error):
    """A bundle would not serve, or is out of date. `results` holds the verdicts for its fleet."""

    results: "tuple[Result, ...]" = ()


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


class FallbackWarning(UserWarning):
    """The job goes on, but with less than usual: no cache, a later variant, or fewer checks."""
