"""Has IPython show an error's message, without the frames of cukiln that led to it.

IPython asks an exception's `_render_traceback_` for the lines to show. The real traceback stays on
the exception, for `%debug`.
"""

import os
import traceback

import IPython

import cukiln
from cukiln.errors import Error

_HOOK = "_render_traceback_"
_HIDDEN_FOLDERS = tuple(os.path.join(package.__path__[0], "") for package in (cukiln, IPython))


def show_message_only(error: Error) -> None:
    # Not a lambda, so that the error can still be pickled.
    setattr(error, _HOOK, _message_of(error).copy)


def shorten_all(kind: type[Error]) -> None:
    """Makes each error of that class show only the user's own frames above its message."""
    setattr(kind, _HOOK, _with_users_frames)


def _message_of(error: Error) -> list[str]:
    return [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]


def _with_users_frames(error: Error) -> list[str]:
    lines: list[str] = []
    for frame in traceback.extract_tb(error.__traceback__):
        if not frame.filename.startswith(_HIDDEN_FOLDERS):
            lines += f"{_name_of(frame.filename)}, line {frame.lineno}", f"    {frame.line}"
    return lines + _message_of(error)


def _name_of(file: str) -> str:
    """Returns `Cell In[3]` for the made-up file of a cell, as IPython's own tracebacks do."""
    compiler = getattr(IPython.get_ipython(), "compile", None)
    label_of = getattr(compiler, "format_code_name", None)  # which IPython 7 lacks
    return " ".join((label_of and label_of(file)) or ("File", file))
