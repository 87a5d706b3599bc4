"""Tells one Python function from another, so that a corrected `expect` brings a new search."""

import contextlib
import inspect
from functools import partial
from types import CodeType, FunctionType


def outline_of_code(value: object, seen: frozenset[int] = frozenset()) -> object:
    """Returns a function's code and numbers, with those of its own module's that it calls.

    Where in a file it stands does not count. Of any other value, only the type does.
    """
    if id(value) in seen:
        return None
    inner = partial(outline_of_code, seen=seen | {id(value)})
    if isinstance(value, partial):
        return inner((value.func, value.args, tuple(sorted(value.keywords.items()))))
    if inspect.ismethod(value):
        return inner(value.__func__)
    if isinstance(value, FunctionType):
        return inner((value.__code__, value.__defaults__, *_used_by(value)))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, tuple):
        return list(map(inner, value))
    return (
        value
        if isinstance(value, (int, float, str))
        else getattr(value, "__name__", type(value).__name__)
    )


def _used_by(function: FunctionType) -> list[object]:
    """Returns the numbers, and the functions of its module, among its globals and its closure."""
    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # for a variable that is not set yet
            values.append(cell.cell_contents)
    return [
        value
        for value in values
        if isinstance(value, (int, float, partial))
        or (isinstance(value, FunctionType) and value.__module__ == function.__module__)
    ]
