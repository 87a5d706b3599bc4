"""Whether launches are being sanitized. If so, `LoadedImage.sanitizer` runs them."""

import contextlib
from collections.abc import Iterator

from cukiln.log import switched_on
from cukiln.runtime.driver.streams import this_thread
from cukiln.runtime.native import launcher


def _begin(reason: object) -> None:
    launcher.slow_path_reasons.add(reason)
    launcher.sanitize_reasons.add(reason)


if switched_on("CUKILN_SANITIZE"):
    _begin("sanitize")


def is_sanitizing() -> bool:
    return bool(launcher.sanitize_reasons) and not this_thread.is_timing


@contextlib.contextmanager
def sanitizing() -> Iterator[None]:
    """Sanitizes the launches of every thread, since PyTorch runs a backward pass on its own."""
    _begin(reason := object())
    try:
        yield
    finally:
        launcher.sanitize_reasons.discard(reason)
        launcher.slow_path_reasons.discard(reason)


@contextlib.contextmanager
def unsanitized_for_timing() -> Iterator[None]:
    before, this_thread.is_timing = this_thread.is_timing, True
    try:
        yield
    finally:
        this_thread.is_timing = before
