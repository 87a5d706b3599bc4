"""Reads the compiler's log."""

import re
from collections.abc import Mapping

from cukiln.errors import Diagnostic

_PLACED = re.compile(
    r"(?P<file>\S.*?)\((?P<line>[0-9]+)\): (?:catastrophic |internal )?"
    r"(?P<severity>error|warning|remark)(?: #[0-9]+(?:-D)?)?: (?P<message>.*)"
)
_UNPLACED = re.compile(
    r"(?:ptxas[^:]*?|nvrtc: |[Cc]ommand-line |[Cc]atastrophic |At end of source: )?"
    r"\b(?P<severity>[Ee]rror|[Ww]arning|fatal)(?: #[0-9]+(?:-D)?)?\s*: (?P<message>.*)"
)


def parse_log(log: str) -> tuple[Diagnostic, ...]:
    """Each distinct message. One from ptxas has no place, since its lines are those of the PTX."""
    found = []
    for line in log.splitlines():
        if match := _PLACED.fullmatch(line):
            found.append(Diagnostic(match["file"], int(match["line"]), *match.group(3, 4)))
        elif (match := _UNPLACED.fullmatch(line)) and "aborted due to errors" not in line:
            severity = match["severity"].lower().replace("fatal", "error")
            found.append(Diagnostic(None, None, severity, match["message"]))
    return tuple(dict.fromkeys(found))


def relocate(log: str, paths: Mapping[str, str]) -> str:
    """Replace the names that files were compiled under by their paths in this checkout."""
    return re.sub(
        r"^(\S.*?)(?=\([0-9]+\): )", lambda it: paths.get(it[1], it[1]), log, flags=re.MULTILINE
    )
