"""A source's error as a record, so that a variant which cannot build costs one compile."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from cukiln.compiler.build import diagnostic_from
from cukiln.errors import CompileError

_FIELDS = "summary", "cause", "evidence", "fix", "log"


def is_lasting(error: CompileError) -> bool:
    """Whether the same inputs must fail again. Timeouts and crashes are subclasses."""
    is_placed = any(it.severity == "error" for it in error.diagnostics)
    return type(error) is CompileError and is_placed and error.cause != "header-missing"


def to_sections(error: CompileError) -> dict[str, bytes]:
    fields = {name: getattr(error, name) for name in _FIELDS}
    fields["diagnostics"] = [asdict(it) for it in error.diagnostics]
    return {"json": json.dumps(fields).encode()}


def recalled(record: Mapping[str, bytes]) -> CompileError:
    fields = json.loads(record["json"])
    error = CompileError(**{name: fields[name] for name in _FIELDS})
    error.summary += " (remembered; refresh=True tries again)"
    error.diagnostics = tuple(map(diagnostic_from, fields["diagnostics"]))
    return error
