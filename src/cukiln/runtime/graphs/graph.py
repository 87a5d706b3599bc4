"""CUDA graphs: launches that are recorded once, and replayed for about the cost of one."""

import contextlib
import sys
from collections.abc import Iterator
from ctypes import byref, c_uint64

from cukiln.errors import InputError
from cukiln.log import warn
from cukiln.runtime.driver import devices
from cukiln.runtime.driver.devices import Device
from cukiln.runtime.driver.streams import Capture, Event, Stream, stream_handle, this_thread
from cukiln.runtime.graphs import recorder
from cukiln.runtime.native import launcher

# Never destroyed, since the frameworks' allocators remember the streams that they have seen.
_idle_streams: dict[tuple[Device, int], list[Stream]] = {}  # by GPU and `_green_context_id`


class Graph:
    """What `capture` recorded. Its kernels and their arrays stay alive for as long as it does."""

    def __init__(self, recorded: Capture) -> None:
        self._capture, self._has_warned = recorded, False

    @property
    def device(self) -> Device:
        """The GPU that the graph runs on."""
        return self._capture.device

    def replay(self, stream: object = None) -> None:
        """Runs the graph.

        As a launch is, it is ordered against the streams that its work would have gone on.

        Args:
            stream: The default is the framework's current stream, or else the default stream.
        """
        if this_thread.capture or not (launch := self._capture.launch):
            raise InputError(
                "A graph cannot be replayed inside a capture"
                if this_thread.capture
                else "The graph's capture has not ended well",
                cause="capture-broken",
                fix="replay it after a with block that ends without an error",
            )
        if launcher.sanitize_reasons and not self._has_warned:
            warn("A graph's kernels run unchecked. Launch them outside a graph to check them.")
            self._has_warned = True
        usual_streams = self._capture.uncaptured_streams()
        chosen = next(iter(usual_streams), 0) if stream is None else stream_handle(stream)
        others = set(usual_streams) - {chosen}
        for other in others:
            Event(self.device).record(other).wait(chosen)
        launch(chosen)
        for other in others if stream is None else ():
            Event(self.device).record(chosen).wait(other)


@contextlib.contextmanager
def capture(device: int | Device | None = None) -> Iterator[Graph]:
    """Records this thread's launches in a `Graph`, and runs none of them. Use it in `with`.

    PyTorch's and CuPy's own operations in the block are recorded too, in order.

    Args:
        device: The GPU, or its index. The default is the current one.
    """
    if this_thread.capture:
        raise InputError(
            "A capture is already under way on this thread",
            cause="capture-broken",
            fix="take out the inner one: its launches will be part of the outer graph",
        )
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    with (
        _redirected_launches(devices.device(device)) as state,
        recorder.capture_with_torch(state, torch)
        if torch and torch.cuda.is_available()
        else recorder.capture_with_driver(state),
        recorder.include_cupy(state, cupy) if cupy else contextlib.nullcontext(),
    ):
        yield Graph(state)


@contextlib.contextmanager
def _redirected_launches(device: Device) -> Iterator[Capture]:
    """Sends this thread's launches to a spare stream. Only the Python path can do that."""
    idle_streams = _idle_streams.setdefault((device, _green_context_id(device)), [])
    try:
        stream = idle_streams.pop()
    except IndexError:
        stream = Stream(device)
    this_thread.capture = Capture(stream)
    launcher.slow_path_reasons.add(stream)
    try:
        yield this_thread.capture
    finally:
        launcher.slow_path_reasons.discard(stream)
        this_thread.capture = None
        idle_streams.append(stream)


def _green_context_id(device: Device) -> int:
    """Returns the ID of the current green context's default stream, or 0 outside such a context.

    A graph's kernels run on the multiprocessors of the stream that recorded them.
    """
    stream_id = c_uint64()
    if device._context.is_green_current():
        device._context.driver.call("cuStreamGetId", None, byref(stream_id))
    return stream_id.value
