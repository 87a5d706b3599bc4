"""The `%%cuda` cell, which `%load_ext cukiln` adds to IPython.

`magic` runs a cell. `arguments` reads its first line, `cells` finds its text as the user sees it,
and `tracebacks` shortens its errors.
"""

from typing import Any

from cukiln.errors import CompileError
from cukiln.interop.ipython import cells, tracebacks
from cukiln.interop.ipython.magic import cuda_magic


def register(shell: Any) -> None:
    """Adds the cell magic to an `InteractiveShell`. Doing so twice does no harm."""
    shell.register_magic_function(cuda_magic(shell), "cell", "cuda")
    shell.events.register("pre_run_cell", cells.note_start)
    shell.events.register("post_run_cell", cells.note_end)
    # For the whole class, because a cell's templates are compiled by the cells that use them.
    tracebacks.shorten_all(CompileError)
