"""Streams and events, and the graph capture that a thread's work may be redirected into."""

import threading
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_void_p
from typing import Any

from cukiln.errors import InputError
from cukiln.runtime.driver import devices
from cukiln.runtime.driver.devices import NON_BLOCKING, Context, Device, DriverResource
from cukiln.runtime.driver.library import Driver
from cukiln.validation import whole_number

LEGACY_STREAM = 1  # the explicit name of the default stream, which is also 0


def stream_handle(stream: Any) -> int:
    """Returns the handle of a cukiln, PyTorch, CuPy or cuda.core stream, or a handle as it is."""
    if hasattr(stream, "__cuda_stream__") and not isinstance(stream, type):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif "Stream" in type(stream).__name__ and hasattr(stream, "ptr"):
        handle = stream.ptr
    elif isinstance(stream, int) or type(stream).__name__ in ("CUstream", "cudaStream_t"):
        handle = int(stream)
    else:
        raise InputError(
            f"A {type(stream).__name__} is not a stream",
            cause="invalid-option",
            fix="pass a stream of cukiln, PyTorch, CuPy or cuda.core, or its handle as an int",
        )
    return 0 if handle == LEGACY_STREAM else whole_number("A stream handle", handle)


def is_capturing(driver: Driver, stream: int) -> bool:
    state = c_int()
    if stream:  # the default stream is never captured, and must not be asked
        driver.attempt("cuStreamIsCapturing", stream, byref(state))
    return bool(state.value)


class Capture:
    """The state of one `cukiln.capture` block, which `graphs` starts and ends.

    Attributes:
        stream: The stream that is captured. `handle` is its handle.
        launch: Replays the graph on a stream. It is None until the capture has succeeded.
        current_stream_getters: For each framework that takes part, a function that returns its
            current stream.
        temporary_tests: For each such framework, a function that tells whether an array is a
            temporary: one in memory that the framework has set aside for this graph.
        uses_default_stream: Whether any of the work is ordered with the default stream.
    """

    def __init__(self, stream: "Stream") -> None:
        self.stream, self.device, self.handle = stream, stream.device, stream_handle(stream)
        self.launch: Callable[[int], None] | None = None
        self.current_stream_getters: list[Callable[[], int]] = []
        self.temporary_tests: list[Callable[[Any], bool]] = []
        self.uses_default_stream = False

    def uncaptured_streams(self) -> list[int]:
        """Returns the streams that the captured work would go on now, were it not a graph."""
        current = [current_stream() for current_stream in self.current_stream_getters]
        return current + [0] * self.uses_default_stream

    def redirect(self, context: Context, stream: int) -> int:
        """Returns the stream to use in place of `stream`, so that the work enters the graph."""
        if context is not self.device._context:
            raise InputError(
                f"The graph being captured is for GPU {self.device.index}, and this is not",
                cause="capture-broken",
                fix="capture one graph for each GPU, with cukiln.capture(device)",
            )
        self.uses_default_stream |= not stream
        return stream if is_capturing(context.driver, stream) else self.handle

    def require_frameworks_captured(self) -> None:
        driver = self.device._context.driver
        if not all(is_capturing(driver, current()) for current in self.current_stream_getters):
            raise InputError(
                "A framework's current stream is no part of the graph being captured",
                cause="capture-broken",
                evidence="Its own operations there run at once, and no replay would repeat them.",
                fix=[
                    "do not switch streams inside the capture",
                    "fork the stream first, with cukiln.Event().record().wait(stream)",
                ],
            )


class _ThreadState(threading.local):
    capture: Capture | None = None  # the `cukiln.capture` block that the thread is in
    on_launch: Callable[[Any], None] | None = None  # see `watch_launches`
    is_timing = False  # see `unsanitized_for_timing`


this_thread = _ThreadState()


class Stream:
    """A queue of GPU work that runs independently of the default stream.

    If a green context is current when the stream is made, the stream belongs to that context.

    Args:
        device: The GPU, or its index. The default is the current one.
    """

    def __init__(self, device: int | Device | None = None) -> None:
        self.device = devices.device(device)
        with self.device._context.or_green() as driver:
            handle = driver.get(c_void_p, "cuStreamCreate", NON_BLOCKING)
        self._stream = DriverResource(self.device._context, handle, "cuStreamDestroy_v2")

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._stream.handle

    def wait(self, event: "Event") -> None:
        """Makes later work on this stream wait for the event. The host does not wait."""
        if not isinstance(event, Event):
            raise InputError(
                f"A stream waits for an Event, not a {type(event).__name__}",
                cause="invalid-option",
                fix="pass cukiln.Event().record(other_stream)",
            )
        event.wait(self)

    def synchronize(self) -> None:
        """Waits until all the work on this stream is done."""
        with self.device._context as driver:
            driver.call("cuStreamSynchronize", self._stream.handle)


class Event:
    """A point in a stream's work, for timing and ordering.

    Args:
        device: The GPU, or its index. The default is the current one.
    """

    def __init__(self, device: int | Device | None = None) -> None:
        self.device = devices.device(device)
        with self.device._context as driver:
            handle = driver.get(c_void_p, "cuEventCreate", 0)
        self._event = DriverResource(self.device._context, handle, "cuEventDestroy_v2")
        self._is_recorded = False

    def record(self, stream: object = None) -> "Event":
        """Marks the end of the work so far on `stream` or the default stream, and returns self."""
        with self.device._context.or_green() as driver:
            driver.call("cuEventRecord", self._event.handle, self._stream_to_use(stream))
        self._is_recorded = True
        return self

    def wait(self, stream: object = None) -> None:
        """Makes later work on `stream`, or the default stream, wait for the event.

        The host does not wait.
        """
        # In a capture, this is how another stream comes to be part of it.
        handle = self._stream_to_use(None) if stream is None else stream_handle(stream)
        with self.device._context.or_green() as driver:
            driver.call("cuStreamWaitEvent", handle, self._recorded_handle(), 0)

    def synchronize(self) -> None:
        """Waits until the stream has reached the event."""
        with self.device._context as driver:
            driver.call("cuEventSynchronize", self._recorded_handle())

    def _has_passed(self) -> bool:
        with self.device._context as driver:
            return not driver.attempt("cuEventQuery", self._recorded_handle())

    def milliseconds_since(self, start: "Event") -> float:
        """Waits for both events, and returns the GPU's time between them."""
        start.synchronize()
        self.synchronize()
        with self.device._context as driver:
            events = start._recorded_handle(), self._recorded_handle()
            return float(driver.get(c_float, "cuEventElapsedTime", *events))

    def _stream_to_use(self, stream: object) -> int:
        handle = 0 if stream is None else stream_handle(stream)
        capture = this_thread.capture
        return capture.redirect(self.device._context, handle) if capture else handle

    def _recorded_handle(self) -> int:
        if not self._is_recorded:
            raise InputError(
                "The event has not been recorded", cause="invalid-option", fix="call record() first"
            )
        return self._event.handle
