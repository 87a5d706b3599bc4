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
        (700, "ILLEGAL_ADDRESS", "out-of-bounds null-pointer read-only-array"),
        (716, "MISALIGNED_ADDRESS", "misaligned-address"),
        (701, "LAUNCH_OUT_OF_RESOURCES", "too-many-registers"),
    ]
    for cause in causes.split()
}
_DEFAULT_STATUS = 1, "CUDA_ERROR_INVALID_VALUE"
_LINKING = "undefined-symbol", "link-error"  # which CuPy leaves to the driver

_Parts = tuple[Any, tuple[Any, ...]]  # our class, and the other classes or their names


def import_cupy() -> Any:
    """Returns the `cupy` module, which is imported only once it is needed."""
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
        raise _combined(missing, (ImportError,)) from None
    return cupy


def as_cupys(
    error: Error, otherwise: str | type = "", *, jitify: bool = False, **details: object
) -> Error:
    """Returns the error as an instance both of its own class and of the one that CuPy would raise.

    `otherwise` is CuPy's class, or its name, where the error's own class does not decide it.
    `details` become the attributes of a `CompileException`.
    """
    cupy_classes: tuple[str | type, ...] = (otherwise,) if otherwise else ()
    if isinstance(error, CompileError):
        cupy_classes = (COMPILE, DRIVER) if error.cause in _LINKING else (COMPILE,)
        cupy_classes += (JITIFY,) if jitify else ()
    elif isinstance(error, (DriverError, LaunchError, LoadError, NotFoundError)):
        cupy_classes = (DRIVER,)
    elif isinstance(error, ToolkitError):
        cupy_classes = (RuntimeError,)
    if not cupy_classes or isinstance(error, _CombinedError):
        return error
    combined = _combined(error, cupy_classes)
    if COMPILE in cupy_classes:
        vars(combined).update(details, _msg=str(error))
    if DRIVER in cupy_classes:
        reported = re.search(r"CUDA_ERROR_\w+ \(([0-9]+)", error.evidence)
        status, name = _STATUSES.get(error.cause, _DEFAULT_STATUS)
        vars(combined)["status"] = int(reported[1]) if reported else status
        if not reported:
            combined.evidence = f"{error.evidence}\nIn CuPy's terms it is {name}.".lstrip()
    return combined.with_traceback(error.__traceback__)


class _CombinedError(Error):
    """The base of the combined classes. They are made at run time, so pickle gets their parts."""

    parts: _Parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self.parts, self.args), vars(self)


def _combined(error: Error, cupy_classes: tuple[str | type, ...]) -> Error:
    combined = _blank((type(error), cupy_classes), error.args)
    vars(combined).update(vars(error))
    return combined


def _blank(parts: _Parts, args: tuple[object, ...]) -> Error:
    """Makes a combined error without a constructor, since CuPy's and ours disagree."""
    kind = _combined_class(parts, tuple(map(_class_of, parts[1])))
    blank = kind.__new__(kind)
    blank.args = args
    return blank


def _class_of(kind: str | type) -> Any:
    if isinstance(kind, type):
        return kind
    cuda = import_cupy().cuda
    return getattr(cuda.driver if kind == DRIVER else cuda.compiler, kind)


@cache
def _combined_class(parts: _Parts, theirs: tuple[type, ...]) -> type[Error]:
    ours = parts[0]
    body = {"__module__": ours.__module__, "parts": parts}
    new_bases = (base for base in theirs if base not in ours.mro())
    return type(ours.__name__, (ours, _CombinedError, *new_bases), body)
