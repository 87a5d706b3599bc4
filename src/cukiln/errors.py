"""The exception family. Every error gives its cause, the evidence and the fix."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

# C0 and C1 controls but tab and newline, and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def fix_lines(fix: str) -> list[str]:
    if "\n" in fix:
        return ["Fix, any one of:", *(f"  {line}" for line in fix.splitlines())]
    return [f"Fix: {fix}"] if fix else []


@dataclass(frozen=True)
class Diagnostic:
    """One compiler message. `file` and `line` are None where the compiler gave no place."""

    file: str | None
    line: int | None
    severity: str  # "error", "warning" or "remark"
    message: str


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
        details = self.evidence.splitlines()
        details += fix_lines(self.fix)
        if self.log.strip():
            details += ["Log:", *(f"  {line}" for line in self.log.strip().splitlines())]
        lines = [f"{self.summary} [{self.cause}]", *(f"  {line}".rstrip() for line in details)]
        return printable("\n".join(lines))


class InputError(Error, ValueError):
    """The call or an input file is unusable."""


class ToolkitError(Error):
    """No installed compiler can do the job."""


class CompileError(Error):
    """The compile failed. `diagnostics` holds the compiler's messages."""

    diagnostics: tuple[Diagnostic, ...] = ()


class CompileTimeoutError(CompileError):
    """The compile was stopped at its deadline."""


class CompilerCrashError(CompileError):
    """The compiler's process died."""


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
    """The job goes on, but with less than usual: no cache, PTX for a cubin, or fewer checks."""
