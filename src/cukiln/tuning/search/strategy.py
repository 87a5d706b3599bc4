"""Chooses which configuration to measure next."""

import bisect

import numpy as np

from cukiln.tuning.search.space import Point, Space

RANDOM_START = 40


class Strategy:
    """Proposes points to measure, and learns from their times."""

    def __init__(self, space: Space, seed: int = 0) -> None:
        self._space = space
        self._random = np.random.default_rng(seed)
        self._shuffled = space.shuffled(self._random)
        self._taken: set[Point] = set()
        self._ranking: list[tuple[float, Point]] = []

    def propose(self) -> Point | None:
        """Returns an allowed point that was never proposed or told, or None if none is left."""
        point = self._mutant() if len(self._taken) >= RANDOM_START and self._ranking else None
        if point is None:
            point = next((point for point in self._shuffled if point not in self._taken), None)
        if point is not None:
            self._taken.add(point)
        return point

    def tell(self, point: Point, seconds: float | None) -> None:
        """Records a point's time, or None if it failed. It need not have been proposed."""
        self._taken.add(point)
        if seconds is not None:
            bisect.insort(self._ranking, (seconds, point))

    def _mutant(self) -> Point | None:
        shape = self._space.shape
        for _ in range(100):
            rank = min(self._random.geometric(0.15), len(self._ranking)) - 1
            changed = self._random.random(len(shape)) * len(shape) < 1.5
            mutant = np.where(changed, self._random.integers(shape), self._ranking[rank][1])
            point = tuple(mutant.tolist())
            if point not in self._taken and point in self._space:
                return point
        return None
