"""Checks of the arguments that users pass. Each returns the value, or raises an InputError."""

import operator
import os
from collections.abc import Iterable

from cukiln.errors import InputError

StrPath = str | os.PathLike[str]

MAX_SOURCE_BYTES = 64 << 20


def invalid_argument(what: str, wanted: str, given: object) -> InputError:
    """Returns the error that says "`what` must be `wanted`"."""
    return InputError(
        f"{what} must be {wanted}",
        cause="invalid-option",
        evidence=f"Given: {given!r:.200}",
        fix=f"pass {wanted}",
    )


def one_of(what: str, value: object, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise invalid_argument(what, " or ".join(map(repr, choices)), value)
    return str(value)


def strings_of(what: str, values: Iterable[StrPath]) -> list[str]:
    """Returns a list of strings or paths as strings, each of which is one line."""
    if values == ():
        return []
    if isinstance(values, (str, bytes)) or not hasattr(values, "__iter__"):
        raise invalid_argument(what, "a list", values)
    texts = (os.fspath(value) if isinstance(value, os.PathLike) else value for value in values)
    return [line_of_text(f"Each of {what}", text) for text in texts]


def line_of_text(what: str, text: object) -> str:
    if not isinstance(text, str) or "\0" in text or "\n" in text:
        raise invalid_argument(what, "one line of text", text)
    return text


def whole_number(what: str, value: object, lowest: int = 0, highest: int = 2**64 - 1) -> int:
    try:
        number = None if isinstance(value, bool) else operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        number = None
    if number is None or not lowest <= number <= highest:
        bounds = f"from {lowest} to {highest}" if highest < 2**32 else f"of at least {lowest}"
        raise InputError(
            f"{what} must be a whole number {bounds}",
            cause="invalid-option",
            evidence=f"Given: {value!r:.100}",
            fix="use // where you divide" if isinstance(value, float) else f"pass an int {bounds}",
        )
    return number


def positive_number(what: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not value > 0:
        raise invalid_argument(what, "a number above 0", value)
    return value


def timeout_seconds(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, (int, float)) and timeout > 0):
        raise InputError(
            "timeout must be a positive number of seconds",
            cause="invalid-option",
            evidence=f"Given: {timeout!r:.100}",
            fix="pass None for no limit",
        )
    return timeout


def absolute_path(path: str) -> str:
    # Not abspath: folding "link/.." by its spelling can lead to another folder.
    try:
        return path if path.startswith("/") else os.path.join(os.getcwd(), path)
    except FileNotFoundError:
        raise InputError(
            "The working directory has been deleted",
            cause="source-missing",
            evidence="Relative paths, and the includes of a str, start from it.",
            fix="change to one that exists",
        ) from None


def source_size(name: str, size: int) -> int:
    if size > MAX_SOURCE_BYTES:
        raise InputError(
            f"{name} is too large for a source file",
            cause="source-too-large",
            evidence=f"It has {size:,} bytes; the limit is {MAX_SOURCE_BYTES:,}.",
            fix="pass large tables to the kernel as arrays",
        )
    return size
