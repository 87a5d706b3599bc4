"""The configurations of a search, which are made on demand and never stored."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Point = tuple[int, ...]
"""For each parameter, the position of its value in that parameter's list."""

SCAN_LIMIT = 250_000  # combinations that a typical rule can check in a third of a second
SHUFFLE_LIMIT = 2_000_000  # combinations whose indexes fit in 16 MB
PATIENCE = 1_000_000  # draws in a row that find nothing new, before sampling gives up
BATCH = 1024


class Space:
    """Every combination of the parameters' values, less those that `allows` refuses.

    Each list in `choices` must be non-empty and free of repeats. `allows` is given the values of
    one combination, in the order of `names`.
    """

    def __init__(
        self,
        choices: Mapping[str, Sequence[Any]],
        allows: Callable[[tuple[Any, ...]], bool] | None = None,
    ) -> None:
        self.names = list(choices)
        self.choices = [list(values) for values in choices.values()]
        self.shape = tuple(map(len, self.choices))
        self.combinations = math.prod(self.shape)
        self.varying = [axis for axis, length in enumerate(self.shape) if length > 1]
        self._allows = allows

    def __contains__(self, point: Point) -> bool:
        return self._allows is None or bool(self._allows(self.values_at(point)))

    def values_at(self, point: Point) -> tuple[Any, ...]:
        """Returns the point's values, in the order of `names`."""
        return tuple(map(list.__getitem__, self.choices, point))

    def point_of(self, values: Sequence[Any]) -> Point | None:
        """Returns the point with these values, or None if the space lacks or refuses them."""
        if len(values) != len(self.choices):
            return None
        try:
            point = tuple(map(list.index, self.choices, values))
        except ValueError:
            return None
        return point if point in self else None

    def in_order(self) -> Iterator[Point]:
        """Yields the allowed points lazily, with the last parameter varying fastest."""
        return self._scan(None)

    def count_up_to(self, limit: int) -> int:
        """Counts the allowed points, and stops at `limit`.

        A result below `limit` is exact. A space with a rule and more than `SCAN_LIMIT` combinations
        is too slow to count, so its result is `limit` even if little or nothing is allowed. Use
        `first` to learn whether a space is empty.
        """
        if self._allows is None:
            return min(self.combinations, limit)
        if self.combinations > SCAN_LIMIT:
            return limit
        return sum(1 for _ in itertools.islice(self.in_order(), limit))

    def first(self) -> Point | None:
        """Returns the first allowed point in order, or None if no allowed point is found.

        If the first `SCAN_LIMIT` combinations are all refused, any allowed point is returned.
        """
        points = self._scan(SCAN_LIMIT)
        if self.combinations > SCAN_LIMIT:
            points = itertools.chain(points, self.shuffled(np.random.default_rng(0)))
        return next(points, None)

    def shuffled(self, random: np.random.Generator) -> Iterator[Point]:
        """Yields allowed points in a random order, each at most once.

        A space of up to `SHUFFLE_LIMIT` combinations yields them all. A larger one is sampled, and
        ends when `PATIENCE` draws in a row have found nothing new.
        """
        if not self.shape:
            yield from self.in_order()
        elif self.combinations <= SHUFFLE_LIMIT:
            indexes = random.permutation(self.combinations)
            for start in range(0, self.combinations, BATCH):
                batch = np.unravel_index(indexes[start : start + BATCH], self.shape)
                yield from self.allowed_among(np.column_stack(batch))
        else:
            seen: set[Point] = set()
            fruitless = 0
            while fruitless < PATIENCE:
                fruitless += BATCH
                draws = random.integers(self.shape, size=(BATCH, len(self.shape)))
                for point in self.allowed_among(draws):
                    if point not in seen:
                        seen.add(point)
                        fruitless = 0
                        yield point

    def allowed_among(self, points: NDArray[np.int64]) -> Iterator[Point]:
        """Yields the allowed rows of an array of points."""
        if self._allows is not None:
            # Looking values up by column keeps the cost of a refused point near that of the rule.
            columns = (
                np.fromiter(values, object)[positions].tolist()
                for values, positions in zip(self.choices, points.T, strict=True)
            )
            verdicts = map(self._allows, zip(*columns, strict=True))
            points = points[np.fromiter(verdicts, bool, len(points))]
        return map(tuple, points.tolist())

    def _scan(self, limit: int | None) -> Iterator[Point]:
        points = itertools.islice(itertools.product(*map(range, self.shape)), limit)
        if self._allows is None:
            return points
        return itertools.compress(points, map(self._allows, itertools.product(*self.choices)))
