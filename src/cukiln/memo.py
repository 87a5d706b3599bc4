"""A dict of a bounded size, for answers that are quicker to look up than to work out."""

from collections.abc import Callable, Hashable
from typing import Any

MOST_REMEMBERED = 1024


class Memo(dict[Any, Any]):
    """Makes the value for a new key. When it is full, it forgets everything and starts again."""

    def __init__(self, make: Callable[[Any], object]) -> None:
        self._make = make

    def __missing__(self, key: Hashable) -> object:
        if len(self) >= MOST_REMEMBERED:
            self.clear()
        return self.setdefault(key, self._make(key))
