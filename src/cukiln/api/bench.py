"""`bench`: how long a launch takes on the GPU."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, overload

from cukiln.runtime.driver.streams import stream_handle
from cukiln.tuning.timing import Timing, time_in_turn
from cukiln.validation import invalid_argument, positive_number, whole_number

_Name = TypeVar("_Name")


@overload
def bench(
    launch: Callable[..., object],
    /,
    *arguments: object,
    seconds: float = ...,
    cold: bool = ...,
    bytes: int | None = ...,
    stream: object = ...,
) -> Timing: ...
@overload
def bench(
    launch: Mapping[_Name, Callable[..., object]],
    /,
    *arguments: object,
    seconds: float = ...,
    cold: bool = ...,
    bytes: int | None = ...,
    stream: object = ...,
) -> dict[_Name, Timing]: ...
def bench(
    launch: Any,
    /,
    *arguments: object,
    seconds: float = 2.0,
    cold: bool = False,
    bytes: int | None = None,
    stream: object = None,
) -> Timing | dict[Any, Timing]:
    """Times a launch on the GPU's clock, and leaves out what it costs the host.

    The launch is run many times, so any array that it updates is updated many times.

    Args:
        launch: A launch, or any function that puts work on the GPU. A dict of them is timed in
            turn, and gives a dict of timings.
        *arguments: What to call it with.
        seconds: The time limit. Timing ends sooner if the median is stable.
        cold: Empties the L2 cache before each run.
        bytes: The bytes that one run reads and writes. The default is the size of its arrays.
        stream: The stream that the work goes on. The default is that of its launches, or else the
            framework's current one.
    """
    launches = launch if isinstance(launch, Mapping) else {None: launch}
    if not launches or not all(map(callable, launches.values())):
        raise invalid_argument(
            "launch", "kernel[grid, block], a function or a dict of them", launch
        )
    timings = time_in_turn(
        {name: partial(each, *arguments) for name, each in launches.items()},
        positive_number("seconds", seconds),
        bool(cold),
        None if bytes is None else whole_number("bytes", bytes),
        None if stream is None else stream_handle(stream),
    )
    return timings if isinstance(launch, Mapping) else timings[None]
