"""Times single runs on one stream, without what the host and the timing itself add to them.

Two events around a run measure three things besides it. The GPU may have waited for the host to
queue the run, so the stream is held back until a whole batch is queued. The events take time, and
so does starting a kernel: about 3 microseconds in all, which an empty kernel shows.
"""

import ctypes
import statistics
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from cukiln.binary.signature import KernelInfo
from cukiln.runtime.driver.devices import Device, DeviceAttribute, allocate
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.driver.streams import Capture, Event, Stream
from cukiln.runtime.graphs.recorder import capture_with_driver
from cukiln.runtime.launch.kernel import Kernel

Work = Callable[[], object]

# In one batch. An H200 reads about nine runs ahead, and that reading slows the run in progress.
MOST_RUNS = 6

_EMPTY_KERNEL = b".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry empty() { ret; }"
_USLEEP = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)
_CALIBRATION_BATCHES, _CALIBRATION_HOLD = 4, 0.001
_LAUNCHES_IN_GRAPH = 100


class Lap(NamedTuple):
    """One run's time. Unless it `was_queued` before it began, that includes waits for the host."""

    seconds: float
    was_queued: bool


class Stopwatch:
    """Times the work that a function puts on one stream.

    Args:
        device: The GPU.
        stream: The stream's handle.
        cold: Whether to push all else out of the L2 cache before each run.
    """

    def __init__(self, device: Device, stream: int, *, cold: bool = False) -> None:
        self._context, self._stream = device._context, stream
        self._events = [(Event(device), Event(device)) for _ in range(MOST_RUNS)]
        # The cache does not always evict its oldest line, so once its size is not enough.
        self._flush_bytes = 2 * self._context.attribute(DeviceAttribute.L2_CACHE_SIZE) * cold
        self._flush_memory = allocate(self._context, self._flush_bytes) if cold else None
        self._overhead = 0.0
        empty = _empty_kernel(device).configure(1, 1, stream=stream)
        self._overhead = self._median_of(empty) - self._seconds_inside(device)

    def time(self, work: Work, count: int, hold: float, before: Work = tuple) -> list[Lap]:
        """Runs the work `count` times, after holding the stream back for `hold` seconds.

        `before` is called ahead of each run, and what it queues is not timed.
        """
        events, were_queued = self._events[:count], []
        self._hold(hold)
        for start, end in events:
            before()
            self._flush()
            start.record(self._stream)
            work()
            end.record(self._stream)
            were_queued.append(not start._has_passed())
        seconds = (end.milliseconds_since(start) / 1000 - self._overhead for start, end in events)
        return list(map(Lap, seconds, were_queued))

    def _hold(self, seconds: float) -> None:
        """Has the stream sleep. A wait for the host would never end if the work waited too."""
        with self._context.or_green() as driver:
            if microseconds := round(seconds * 1e6):
                driver.call("cuLaunchHostFunc", self._stream, _USLEEP, microseconds)

    def _flush(self) -> None:
        if memory := self._flush_memory:
            with self._context.or_green() as driver:
                driver.call("cuMemsetD8Async", memory.handle, 0, self._flush_bytes, self._stream)

    def _median_of(self, work: Work) -> float:
        work()
        batches = (
            self.time(work, MOST_RUNS, _CALIBRATION_HOLD) for _ in range(_CALIBRATION_BATCHES)
        )
        laps = [lap for batch in batches for lap in batch]
        return statistics.median([lap.seconds for lap in laps if lap.was_queued] or [min(laps)[0]])

    def _seconds_inside(self, device: Device) -> float:
        """Returns how long the empty kernel itself runs. In a graph, kernels follow with no gap."""
        replay = _graph_of_empty_kernels(device)
        return self._median_of(lambda: replay(self._stream)) / _LAUNCHES_IN_GRAPH


@cache
def _empty_kernel(device: Device) -> Kernel:
    return Kernel(KernelInfo("empty", "empty", (), 0, 0, 0), LoadedImage(_EMPTY_KERNEL, device))


@cache
def _graph_of_empty_kernels(device: Device) -> Callable[[int], None]:
    capture = Capture(Stream(device))
    launch = _empty_kernel(device).configure(1, 1, stream=capture.stream)
    with capture_with_driver(capture):
        for _ in range(_LAUNCHES_IN_GRAPH):
            launch()
    assert capture.launch
    return capture.launch
