"""Reads the logs of NVRTC, nvcc, the host preprocessor, ptxas and the linker."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from cukiln.errors import Diagnostic

# Stands for the file where a message's line is one of the PTX, and not of the source.
IN_PTX = "<ptx>"

_NUMBER = r"(?: #[0-9]+(?:-D)?)?"
_FORMS = [
    re.compile(rf"{form}(?P<message>.*)")
    for form in (
        r"ptxas (?P<ptx>.*?), line (?P<line>[0-9]+); (?P<severity>error|warning|fatal) *: ",
        r"(?P<file>\S.*?)\((?P<line>[0-9]+)\): (?:catastrophic |internal )?"
        rf"(?P<severity>[Ee]rror|[Ww]arning|remark){_NUMBER}: ",
        r"(?P<file>\S.*?):(?P<line>[0-9]+)(?::[0-9]+)?: (?:fatal )?(?P<severity>error|warning): ",
        r"(?P<file>\S.*?): link error: (?P<severity>error): ",
        r"(?:(?:ptxas|nvcc|nvlink) +|(?:nvrtc|cc1plus|<command-line>|At end of source): "
        r"|[Cc]ommand-line |[Cc]atastrophic )?"
        rf"(?P<severity>[Ee]rror|[Ww]arning|fatal)(?: error)?{_NUMBER} *: ",
    )
]
_NO_NEWS = re.compile(r"aborted due to errors")
_CARET = re.compile(r" +\^")
_PREPROCESSORS_EXCERPT = re.compile(r" *[0-9]* \|")
_FOLLOWER = re.compile(r"\s")


def read_messages(log: str) -> list[Diagnostic]:
    """Each message as it stands, with the line that the compiler quotes as its excerpt."""
    found, lines = [], log.split("\n")
    for index, line in enumerate(lines):
        match = next(filter(None, (it.fullmatch(line) for it in _FORMS)), None)
        if not match or _NO_NEWS.search(line):
            continue
        parts = match.groupdict()
        end = index + 1
        while end < len(lines) and _FOLLOWER.match(lines[end]):
            end += 1
        message = Diagnostic(
            IN_PTX if "ptx" in parts else parts.get("file"),
            int(parts["line"]) if "line" in parts else None,
            parts["severity"].lower().replace("fatal", "error"),
            parts["message"].strip(),
        )
        found.append(_with_followers(message, lines[index + 1 : end]))
    return found


def _with_followers(message: Diagnostic, lines: list[str]) -> Diagnostic:
    """The indented lines after a message are its excerpt, a caret under that, and notes."""
    caret = next((at for at, it in enumerate(lines) if at and _CARET.fullmatch(it)), 0)
    if caret:
        message = replace(message, excerpt=lines[caret - 1][2:], column=len(lines[caret]) - 2)
        lines = lines[: caret - 1] + lines[caret + 1 :]
    notes = (it.strip() for it in lines if not _PREPROCESSORS_EXCERPT.match(it))
    return replace(message, notes=tuple(filter(None, notes)))


def parse_log(log: str) -> tuple[Diagnostic, ...]:
    """Each distinct message, for a log that has no sources to go with it."""
    return fold(map(without_ptx_line, read_messages(log)))


def without_ptx_line(message: Diagnostic) -> Diagnostic:
    return replace(message, file=None, line=None) if message.file == IN_PTX else message


def fold(messages: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """One for all that say the same of the same line. From several targets, it names them."""
    folded: dict[object, Diagnostic] = {}
    for it in messages:
        if first := folded.get(key := (it.file, it.line, it.severity, it.message)):
            count = max(first.count, it.count) if it.targets else first.count + it.count
            it = replace(first, count=count, targets=first.targets + it.targets)
        folded[key] = it
    return tuple(folded.values())


def fold_targets(each: Iterable[tuple[str, Iterable[Diagnostic]]]) -> tuple[Diagnostic, ...]:
    """Takes each target with its messages."""
    return fold(replace(it, targets=(target,)) for target, messages in each for it in messages)


def relocate(log: str, paths: Mapping[str, str]) -> str:
    """Replace the names that files were compiled under by their paths in this checkout."""
    place = r"^(\S.*?)(?=\([0-9]+\): |:[0-9]+(:[0-9]+)?: )"
    return re.sub(place, lambda it: paths.get(it[1], it[1]), log, flags=re.MULTILINE)


def relocated(message: Diagnostic, paths: Mapping[str, str]) -> Diagnostic:
    chain = tuple(replace(it, file=paths.get(it.file, it.file)) for it in message.inline_chain)
    file = message.file and paths.get(message.file, message.file)
    return replace(message, file=file, inline_chain=chain)
