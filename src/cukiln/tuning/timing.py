"""Times what a user gives to `bench`: finds its stream and its arrays, and sums up the samples."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from cukiln.errors import InputError
from cukiln.log import warn
from cukiln.runtime.arguments.call import CheckedCall
from cukiln.runtime.arguments.dtypes import size_of
from cukiln.runtime.arguments.frameworks import current_streams, is_being_captured
from cukiln.runtime.driver import devices
from cukiln.runtime.driver.devices import Device, DeviceAttribute, context_of
from cukiln.runtime.launch.kernel import watch_launches
from cukiln.runtime.launch.sanitizing import is_sanitizing, unsanitized_for_timing
from cukiln.runtime.timing.sampling import Sampler, take_samples
from cukiln.runtime.timing.stopwatch import Stopwatch, Work

_Name = TypeVar("_Name")


@dataclass(frozen=True)
class Timing:
    """How long one run takes on the GPU, as `bench` measured it. Times are in seconds.

    Attributes:
        median: The median run's time.
        spread: The width of the range that holds the middle half of the runs.
        samples: Every run's time.
        stable: Whether the median had settled before the time limit.
        bytes: The bytes that one run moves, or None if they are not known.
        peak_bytes_per_second: The bandwidth of the GPU's memory, by its clock and its bus.
    """

    median: float
    spread: float
    samples: tuple[float, ...] = field(repr=False)
    stable: bool
    bytes: int | None
    peak_bytes_per_second: float

    @property
    def bytes_per_second(self) -> float | None:
        """The bandwidth that the median run reaches, if its bytes are known."""
        return None if self.bytes is None else self.bytes / self.median

    def __str__(self) -> str:
        runs = f"{len(self.samples):,} run{'s' * (len(self.samples) > 1)}"
        text = f"{duration_text(self.median)} (spread {self.spread / self.median:.1%}, {runs}"
        text += ")" if self.stable else ", not stable)"
        if rate := self.bytes_per_second:
            text += f", {rate / 1e9:,.1f} GB/s"
        if rate and (peak := self.peak_bytes_per_second):
            text += f", {rate / peak:.0%} of the peak of {peak / 1e9:,.0f}"
        return text

    def __repr__(self) -> str:
        return f"<cukiln.Timing {self}>"


class _Footprint(NamedTuple):
    """Where some work runs, and the size of its arrays, if it launches through cukiln."""

    device: Device
    stream: int
    bytes: int | None


def duration_text(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale >= 10 else 3}f} {unit}"


def time_in_turn(
    works: Mapping[_Name, Work], seconds: float, cold: bool, moved: int | None, stream: int | None
) -> dict[_Name, Timing]:
    """Times each piece of work. `moved` and `stream` replace what its launches show."""
    if is_being_captured(devices.device()):
        raise InputError(
            "Nothing can be timed while a graph is being captured",
            cause="capture-broken",
            fix="time the graph's replay, after the capture",
        )
    footprints = [_footprint_of(work, stream) for work in works.values()]
    places = {footprint[:2] for footprint in footprints}
    stopwatches = {place: Stopwatch(*place, cold=cold) for place in places}
    if is_sanitizing():
        warn("The runs that bench times are unchecked. Only the one before them is sanitized.")
    with unsanitized_for_timing():
        samplers = [
            Sampler(stopwatches[footprint[:2]], work)
            for work, footprint in zip(works.values(), footprints, strict=True)
        ]
        take_samples(samplers, seconds)
    return {
        name: _timing_of(name, sampler, used if moved is None else used._replace(bytes=moved))
        for name, sampler, used in zip(works, samplers, footprints, strict=True)
    }


def _footprint_of(work: Work, stream: int | None) -> _Footprint:
    """Runs the work, and watches its launches. Whatever it has to compile is compiled now."""
    calls: list[CheckedCall] = []
    with watch_launches(calls.append):
        work()
    device = calls[0].device if calls else devices.device()
    device.synchronize()
    if stream is None and len(streams := {call.stream for call in calls}) > 1:
        raise InputError(
            f"The work launches on {len(streams)} streams, and only one can be timed",
            cause="nothing-to-time",
            fix="fork the others from one stream and join them to it, and pass that as stream=",
        )
    if stream is None:
        stream = calls[0].stream if calls else next(iter(current_streams(device.index)), 0)
    views = {array.view for call in calls for array in call.arrays}
    sizes = [math.prod(view.shape) * size_of(view.dtype) for view in views]
    return _Footprint(device, stream, sum(sizes) if sizes else None)


def _timing_of(name: object, sampler: Sampler, footprint: _Footprint) -> Timing:
    samples, label = sampler.samples, "The work" if name is None else f"The work {name!r}"
    if (median := statistics.median(samples)) <= 0:
        raise InputError(
            f"{label} put nothing on the stream that was timed",
            cause="nothing-to-time",
            evidence="A library may have a stream of its own, as JAX does.",
            fix=[
                "pass a function that launches when it is called",
                "pass the stream that it uses as stream=",
            ],
        )
    if sampler.includes_host:
        warn(f"{label} waits for the GPU, so its time includes some of the host's.")
    low, _, high = statistics.quantiles(samples) if len(samples) > 1 else (0, 0, 0)
    peak = _peak_bandwidth(footprint.device)
    return Timing(median, high - low, tuple(samples), sampler.is_stable, footprint.bytes, peak)


def _peak_bandwidth(device: Device) -> float:
    context = context_of(device)
    transfers = 2 * 1000 * context.attribute(DeviceAttribute.MEMORY_CLOCK_RATE)  # it is in kHz
    return transfers * context.attribute(DeviceAttribute.GLOBAL_MEMORY_BUS_WIDTH) / 8
