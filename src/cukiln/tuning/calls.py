"""What a tuned kernel's rules see of a call: its numbers, and its arrays' shapes and dtypes."""

import ctypes
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from cukiln.runtime.arguments.call import unwrapped
from cukiln.runtime.arguments.layouts import ArrayLayout, DType, layout_of_array
from cukiln.runtime.arguments.structs import members_of

Outline = Sequence[Any]  # a call's arguments in the kernel's order, each as `outline_of` gives it

_MOST_ITEMS = 1 << 15  # more than a kernel's parameters can hold
_DEEPEST = 32  # a list may hold itself
_Item = TypeVar("_Item")


class Members(dict[str, Any]):
    """A struct's members. A rule may read one as an item or as an attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The struct has no member {name}") from None


class Key(NamedTuple):
    """What a winner is for: each array's dtype and number of axes, and the key rule's value."""

    arrays: tuple[tuple[str, str], ...]
    value: Any

    def __str__(self) -> str:
        return ", ".join([f"key {self.value!r}", *map(": ".join, self.arrays)])


def outline_of(value: Any, depth: int = 0) -> Any:
    """Returns what a rule sees of an argument. Of one that it cannot read, that is its type."""
    value = unwrapped(value)
    if isinstance(value, ctypes._SimpleCData):
        value = value.value
    if value is None or isinstance(value, (bool, ArrayLayout)):
        return value
    if isinstance(value, complex):
        return repr(value)
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if (members := _members_of(value)) is not None and depth < _DEEPEST:
        return Members({name: outline_of(member, depth + 1) for name, member in members.items()})
    if hasattr(value, "__array_interface__"):  # on the host, so it is passed by value
        return outline_of(value.tolist(), depth + 1) if value.size <= _MOST_ITEMS else "ndarray"
    if isinstance(value, (bytes, bytearray)):
        return value.hex()
    if isinstance(value, (tuple, list, ctypes.Array)) and depth < _DEEPEST:
        return tuple(outline_of(item, depth + 1) for item in value)
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return layout_of_array(value)
    if interface := getattr(value, "__cuda_array_interface__", None):
        return ArrayLayout(tuple(interface["shape"]), DType(interface["typestr"]))
    return type(value).__name__


def _members_of(value: Any) -> Mapping[str, object] | None:
    if isinstance(value, ctypes.Structure):
        return {name: getattr(value, name) for name, *_ in value._fields_}
    if names := hasattr(value, "__array_interface__") and value.dtype.names:
        return {name: value[name] for name in names}
    return members_of(value)


def arrays_in(names: Iterable[str], outline: Iterable[Any]) -> Iterator[tuple[str, ArrayLayout]]:
    """Yields each array, also those inside structs, with the way to it as C++ writes that."""
    for name, value in zip(names, outline, strict=True):
        if isinstance(value, ArrayLayout):
            yield name, value
        elif isinstance(value, Members):
            members = sorted(value)
            yield from arrays_in(
                (f"{name}.{member}" for member in members), map(value.get, members)
            )
        elif isinstance(value, tuple):
            yield from arrays_in((f"{name}[{index}]" for index in range(len(value))), value)


def array_types(names: Iterable[str], outline: Outline) -> tuple[tuple[str, str], ...]:
    """Returns the `arrays` of a call's `Key`, such as `("a", "float32[:, :]")`."""
    return tuple(
        (path, f"{layout.dtype}[{', '.join(':' * layout.ndim)}]")
        for path, layout in arrays_in(names, outline)
    )


def with_tuples(value: Any) -> Any:
    """Returns a value with tuples in place of its lists, as it was before JSON held it."""
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def outline_to_json(value: Any) -> Any:
    if isinstance(value, ArrayLayout):
        return {"dtype": str(value.dtype), "shape": value.shape}
    if isinstance(value, Members):
        return {"members": {name: outline_to_json(member) for name, member in value.items()}}
    return list(map(outline_to_json, value)) if isinstance(value, (tuple, list)) else value


def outline_from_json(value: Any) -> Any:
    if isinstance(value, Mapping) and "members" in value:
        return Members({name: outline_from_json(each) for name, each in value["members"].items()})
    if isinstance(value, Mapping):
        return ArrayLayout(tuple(value["shape"]), DType(value["dtype"]))
    return tuple(map(outline_from_json, value)) if isinstance(value, list) else value


def nearest_to(key: Key, known: Iterable[tuple[Key, _Item]]) -> tuple[Key, _Item] | None:
    """Returns the pair whose key has the same arrays, and numbers that are nearest by ratio."""
    distances = (
        (_distance(key.value, other.value), (other, item))
        for other, item in known
        if dict(other.arrays) == dict(key.arrays)
    )
    distance, pair = min(distances, key=lambda each: each[0], default=(math.inf, None))
    return pair if distance < math.inf else None


def _distance(first: Any, second: Any) -> float:
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return sum(map(_distance, first, second))
    if isinstance(first, (int, float)) and isinstance(second, (int, float)):
        return abs(math.asinh(first) - math.asinh(second))  # a logarithm that also takes 0
    return 0 if first == second else math.inf
