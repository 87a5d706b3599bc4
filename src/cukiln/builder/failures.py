"""A source's error as a record, so that a variant or a compiler that fails costs one compile."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from cukiln.builder.order import Order
from cukiln.compiler.build import diagnostic_from
from cukiln.compiler.refusals import NeedsNvccError
from cukiln.errors import CompileError

_FIELDS = "summary", "cause", "evidence", "fix", "log"


def is_lasting(error: CompileError) -> bool:
    """Whether the same inputs must fail again. Timeouts and crashes are subclasses."""
    is_placed = any(it.severity == "error" for it in error.diagnostics)
    is_the_sources = type(error) in (CompileError, NeedsNvccError)
    return is_the_sources and is_placed and error.cause != "header-missing"


def is_about_the_route(error: CompileError, order: Order) -> bool:
    """Whether it sends the order on to another compiler, which a hit must do without compiling."""
    if isinstance(error, NeedsNvccError):
        return order.compiler == "auto"
    return order.is_optional and error.cause == "header-missing"


def to_sections(error: CompileError, *, is_route: bool) -> dict[str, bytes]:
    fields = {name: getattr(error, name) for name in _FIELDS}
    fields["diagnostics"] = [asdict(it) for it in error.diagnostics]
    route = {"route": getattr(error, "limit", "").encode()} if is_route else {}
    return {"json": json.dumps(fields).encode(), **route}


def recalled(record: Mapping[str, bytes]) -> CompileError:
    fields = json.loads(record["json"])
    limit = record.get("route", b"").decode()
    error = (NeedsNvccError if limit else CompileError)(**{name: fields[name] for name in _FIELDS})
    error.diagnostics = tuple(map(diagnostic_from, fields["diagnostics"]))
    if isinstance(error, NeedsNvccError):
        error.limit = limit
    elif "route" not in record:
        error.summary += " (remembered; refresh=True tries again)"
    return error
