"""Orders one stream after another, and keeps arrays alive until a kernel is done with them.

The functions that take a context expect it to be current.
"""

import threading
import time
from collections import deque
from ctypes import byref, c_int, c_void_p
from typing import NamedTuple

from cukiln.runtime.devices import Context
from cukiln.runtime.status import NOT_READY

_NO_TIMING = 2
_RELAXED_CAPTURE = 2
_POLL_SECONDS = 0.005
_MAX_SPARE_EVENTS = 4096


class _Held(NamedTuple):
    event: int
    objects: object


_spare_events: dict[Context, list[int]] = {}
_held: dict[tuple[Context, int], deque[_Held]] = {}  # by stream, each in the order of its work
_lock = threading.Lock()


def is_capturing(context: Context, stream: int) -> bool:
    state = c_int()
    # The default stream cannot be captured, and even asking about it can break another's capture.
    return bool(
        stream
        and not context.driver.attempt("cuStreamIsCapturing", stream, byref(state))
        and state.value
    )


def wait(context: Context, stream: int, *, on: int) -> None:
    """Make later work on `stream` wait for the work so far on the other."""
    event = _record(context, on)
    context.driver.call("cuStreamWaitEvent", stream, event, 0)
    _recycle(context, event)


def hold(context: Context, stream: int, objects: object) -> None:
    """Keep a reference to `objects` until the work so far on the stream is done."""
    held = _Held(_record(context, stream), objects)
    with _lock:
        if not _held:
            threading.Thread(target=_release_finished, name="cukiln-arrays", daemon=True).start()
        _held.setdefault((context, stream), deque()).append(held)


def _record(context: Context, stream: int) -> int:
    try:
        event = _spare_events[context].pop()
    except LookupError:
        event = context.driver.get(c_void_p, "cuEventCreate", _NO_TIMING)
    context.driver.call("cuEventRecord", event, stream)
    return event


def _recycle(context: Context, event: int) -> None:
    spare = _spare_events.setdefault(context, [])
    if len(spare) < _MAX_SPARE_EVENTS:
        spare.append(event)
    else:
        context.driver.attempt("cuEventDestroy_v2", event)


def _release_finished() -> None:
    """Runs on a thread while anything is held, so that memory comes back without another launch."""
    while True:
        time.sleep(_POLL_SECONDS)
        for (context, _), queue in _held.copy().items():
            with context as driver:
                # Or a query from this thread would break a graph capture on another.
                driver.attempt("cuThreadExchangeStreamCaptureMode", byref(c_int(_RELAXED_CAPTURE)))
                # Each driver call costs the launching thread a turn of the GIL, so try the newest.
                count = len(queue)
                while count and driver.attempt("cuEventQuery", queue[count - 1].event) == NOT_READY:
                    count //= 2
                for _ in range(count):
                    _recycle(context, queue.popleft().event)
        with _lock:
            for key in [key for key, queue in _held.items() if not queue]:
                del _held[key]
            if not _held:
                return
