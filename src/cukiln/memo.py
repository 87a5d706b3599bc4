"""Dicts of a bounded size, for answers that are quicker to look up than to work out."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

MOST_REMEMBERED = 1024

_Value = TypeVar("_Value")


def remember(known: dict[Any, _Value], key: Hashable, value: _Value) -> _Value:
    """Stores a new key's value, and returns it. A dict that is full forgets everything first."""
    if len(known) >= MOST_REMEMBERED:
        known.clear()
    return known.setdefault(key, value)


class Memo(dict[Any, Any]):
    """Makes and remembers the value for a new key."""

    def __init__(self, make: Callable[[Any], object]) -> None:
        self._make = make

    def __missing__(self, key: Hashable) -> object:
        return remember(self, key, self._make(key))
