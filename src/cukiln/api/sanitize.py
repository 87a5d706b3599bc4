"""`sanitize`: checks each memory access of each kernel that is launched."""

import contextlib
from collections.abc import Iterator

from cukiln.runtime.launch.frozen import errors_unwrapped
from cukiln.runtime.launch.sanitizing import sanitizing


@contextlib.contextmanager
def sanitize() -> Iterator[None]:
    """Runs every launch through a checked twin of its kernel. Use it in `with`.

    Each launch then waits for its kernel, and raises `BoundsError` if that tried a bad access.
    Whatever cannot be checked gives one `FallbackWarning`. It holds for all threads, as
    `CUKILN_SANITIZE=1` does for a whole program.
    """
    with sanitizing(), errors_unwrapped():
        yield
