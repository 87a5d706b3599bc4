"""Finds a cell's C++ as the user sees it, with each line at its own number.

IPython hands a magic neither the blank lines above it nor the magics that wrap it, such as
`%%time`. It also takes a `>>>` that starts a line for Python's prompt, and removes it, though in
CUDA that ends a launch's configuration. So the text is taken from the cell as it was sent.
"""

from collections.abc import Callable, Sequence

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

_running: list[ExecutionInfo] = []  # the outermost first, as `%%capture` runs a cell in a cell


def note_start(info: ExecutionInfo) -> None:
    _running.append(info)


def note_end(result: ExecutionResult | None) -> None:
    # IPython also reports the end of a blank cell, whose start it does not report.
    if result and result.info in _running:
        _running.remove(result.info)


def source_of(body: str, transform: Callable[[str], str]) -> str:
    """Returns the source to compile, with an empty line for each line above the C++.

    Nothing in it tells one run of a cell from the next, so the cache finds it again.

    Args:
        body: The text that IPython gave the magic.
        transform: IPython's translation of a cell to Python.
    """
    for info in _running:
        lines = (info.raw_cell or "").splitlines(keepends=True)
        if (index := _magic_line_in(lines)) is None:
            continue
        # A wrapping magic may have changed the text, or other code may have called this magic.
        if repr(body) in transform("".join(lines[index:])):
            return "\n" * (index + 1) + "".join(lines[index + 1 :])
    return f"\n{body}"


def _magic_line_in(lines: Sequence[str]) -> int | None:
    """Returns the index of the `%%cuda` line, if only blank lines and other magics are above it."""
    for index, words in enumerate(map(str.split, lines)):
        if words and words[0] == "%%cuda":
            return index
        if words and not words[0].startswith("%%"):
            break
    return None
