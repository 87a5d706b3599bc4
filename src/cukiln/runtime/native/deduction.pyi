from collections.abc import Callable, Hashable, Mapping
from typing import Any, final

from cukiln.runtime.native.launcher import Launch

# What tells the values of a type apart: the attribute that has an array's or a scalar's dtype, or
# those that have a dataclass's members. A value of any other type is described by Python.
attributes: dict[type, str | tuple[str, ...]]

@final
class Deducer:
    """Remembers which kernel each combination of argument types has chosen."""

    def __new__(
        cls,
        choose: Callable[[tuple[object, ...], tuple[str, ...] | None], object],
        describe: Callable[..., Hashable],
        reads_shapes: bool,
        watched: frozenset[int | str] = ...,
        /,
    ) -> Deducer:
        """`choose` gets a new call's arguments and keywords. `describe` gives an argument's type.

        With `reads_shapes`, that is asked for every array, as its dtype does not tell enough.

        `watched` is for a tuned kernel, whose `choose` gives a launch and not a kernel. That is
        remembered by the arrays' shapes too, and by the values at these positions and keywords.
        `describe` is then also told whether the value is one of those.
        """

    def configured(self, launches: Mapping[Any, Launch], /) -> Launch:
        """Returns a launch that calls `launches[kernel]`, with the kernel that it chooses."""

class Deducing:
    """Gives a class its `[grid, block]`, since a Python method would add a fifth to the choice."""

    _deducer: Deducer

    def __getitem__(self, key: tuple[Any, Any], /) -> Launch:
        """Returns a launch that calls `kernel[key]`, with the kernel that it chooses."""

class Forwarding:
    """Makes an object callable, with no Python frame and no dict of the keywords."""

    _launch: Callable[..., None]

    def __call__(self, /, *arguments: object, **by_name: object) -> None: ...
