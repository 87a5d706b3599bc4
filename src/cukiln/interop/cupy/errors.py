"""Makes cukiln's errors instances of CuPy's too, so that a program's `except` clauses still fit."""

import re
import sys
from functools import cache
from typing import Any

from cukiln.errors import (
    CompileError,
    DriverError,
    Error,
    LaunchError,
    LoadError,
    NotFoundError,
    ToolkitError,
)

COMPILE, JITIFY, DRIVER = "CompileException", "JitifyException", "CUDADriverError"

# What the driver would have told CuPy, where cukiln finds the fault without asking it.
_STATUSES = {
    cause: (status, f"CUDA_ERROR_{name}")
    for status, name, causes in [
        (200, "INVALID_IMAGE", "not-an-image damaged-image no-gpu-code"),
        (209, "NO_BINARY_FOR_GPU", "no-code-for-gpu arch-specific-code"),
        (218, "INVALID_PTX", "invalid-ptx"),
        (222, "UNSUPPORTED_PTX_VERSION", "ptx-newer-than-driver"),
        (301, "FILE_NOT_FOUND", "unreadable-file"),
        (500, "NOT_FOUND: named symbol not found", "kernel-not-found variable-not-found"),
        (701, "LAUNCH_OUT_OF_RESOURCES", "too-many-registers"),
    ]
    for cause in causes.split()
}
_OTHERWISE = 1, "CUDA_ERROR_INVALID_VALUE"
_LINKING = "undefined-symbol", "link-error"  # which CuPy leaves to the driver

_Parts = tuple[Any, tuple[Any, ...]]  # our class, and the other classes or their names


def import_cupy() -> Any:
    return sys.modules.get("cupy") or _first_import()


def _first_import() -> Any:
    try:
        import cupy
    except ImportError as error:
        missing = ToolkitError(
            "CuPy cannot be imported, and its devices, streams and headers are needed here",
            cause="cupy-missing",
            evidence=str(error).strip(),
            fix=["pip install cupy-cuda12x, or cupy-cuda13x", "use cukiln.jit, which needs none"],
        )
        raise _also(missing, (ImportError,)) from None
    return cupy


def as_cupys(
    error: Error, otherwise: str | type = "", *, jitify: bool = False, **details: object
) -> Error:
    """`otherwise` is CuPy's class for an error whose own does not settle that."""
    kinds: tuple[str | type, ...] = (otherwise,) if otherwise else ()
    if isinstance(error, CompileError):
        kinds = (COMPILE, DRIVER) if error.cause in _LINKING else (COMPILE,)
        kinds += (JITIFY,) if jitify else ()
    elif isinstance(error, (DriverError, LaunchError, LoadError, NotFoundError)):
        kinds = (DRIVER,)
    elif isinstance(error, ToolkitError):
        kinds = (RuntimeError,)
    if not kinds or isinstance(error, _Both):
        return error
    both = _also(error, kinds)
    if COMPILE in kinds:
        vars(both).update(details, _msg=str(error))
    if DRIVER in kinds:
        told = re.search(r"CUDA_ERROR_\w+ \(([0-9]+)", error.evidence)
        status, name = _STATUSES.get(error.cause, _OTHERWISE)
        vars(both)["status"] = int(told[1]) if told else status
        if not told:
            both.evidence = f"{error.evidence}\nIn CuPy's terms it is {name}.".lstrip()
    return both.with_traceback(error.__traceback__)


class _Both(Error):
    """Made at run time, so pickle is told the parts."""

    parts: _Parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self.parts, self.args), vars(self)


def _also(error: Error, kinds: tuple[str | type, ...]) -> Error:
    both = _blank((type(error), kinds), error.args)
    vars(both).update(vars(error))
    return both


def _blank(parts: _Parts, args: tuple[object, ...]) -> Error:
    """The two families' constructors disagree, so neither is run."""
    kind = _joined(parts, tuple(map(_class_of, parts[1])))
    blank = kind.__new__(kind)
    blank.args = args
    return blank


def _class_of(kind: str | type) -> Any:
    if isinstance(kind, type):
        return kind
    cuda = import_cupy().cuda
    return getattr(cuda.driver if kind == DRIVER else cuda.compiler, kind)


@cache
def _joined(parts: _Parts, theirs: tuple[type, ...]) -> type[Error]:
    ours = parts[0]
    body = {"__module__": ours.__module__, "parts": parts}
    return type(ours.__name__, (ours, _Both, *(it for it in theirs if it not in ours.mro())), body)
