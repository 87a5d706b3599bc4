"""Chooses which configuration to measure next, by Bayesian optimisation."""

import functools
import itertools
import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cukiln.tuning.search.space import Point, Space

if TYPE_CHECKING:
    from cukiln.tuning.search.model import SpeedModel

RANDOM_START = 12  # results to wait for before the first fit
PROPOSALS_PER_FIT = 4
TRAINING_LIMIT = 300  # a fit's cost grows with the cube of this
CANDIDATES = 768  # enough for one fit to choose from
CARRIED_OVER = 128  # from one fit to the next, since a strict rule makes candidates hard to find
MUTANTS_PER_ROUND = 1024
ROUNDS = 12  # bounds the work of one fit when few mutants are allowed and new
MEAN_PARENT_RANK = 20


class Strategy:
    """Proposes points to measure, and learns from their times.

    The first proposals are random. After that, mutants of the fastest points are the candidates,
    and a model picks those that it expects to be fast or knows little about. When mutation finds
    nothing new, proposals are random again, so a small space is covered whole in the end.

    Many proposals may be waiting at once, and their results may come in any order. The same seed
    and the same calls give the same proposals.
    """

    def __init__(self, space: Space, seed: int = 0) -> None:
        self._space = space
        self._random = np.random.default_rng(seed)
        self._shuffled = space.shuffled(self._random)
        self._taken: set[Point] = set()
        self._seconds: dict[Point, float] = {}
        self._shortlist: list[Point] = []
        self._proposals_until_fit = 0

    def propose(self) -> Point | None:
        """Returns an allowed point that was never proposed or told, or None if none is left."""
        if self._proposals_until_fit <= 0 and len(self._seconds) >= RANDOM_START:
            self._shortlist = self._new_shortlist()
            self._proposals_until_fit = PROPOSALS_PER_FIT
        self._proposals_until_fit -= 1
        for point in itertools.chain(self._shortlist, self._shuffled):
            if point not in self._taken:
                self._taken.add(point)
                return point
        return None

    def tell(self, point: Point, seconds: float | None) -> None:
        """Records a point's time, or None if it failed. It need not have been proposed."""
        self._taken.add(point)
        self._seconds[point] = math.inf if seconds is None else seconds

    def _new_shortlist(self) -> list[Point]:
        ranking = sorted(self._seconds, key=self._seconds.__getitem__)
        if self._seconds[ranking[0]] == math.inf:
            return []  # while everything fails, there is nothing worth staying near
        training = self._training_sample(ranking)
        candidates = self._candidates(np.array(training))
        if not candidates:
            return []
        seconds = [self._seconds[point] for point in training]
        return self._model.best_first(candidates, training, seconds)[:CARRIED_OVER]

    def _training_sample(self, ranking: list[Point]) -> list[Point]:
        """Cuts a long ranking down to its fastest points and a random sample of the others."""
        if len(ranking) <= TRAINING_LIMIT:
            return ranking
        half = TRAINING_LIMIT // 2
        others = half + self._random.choice(len(ranking) - half, half, replace=False)
        return ranking[:half] + [ranking[rank] for rank in sorted(others)]

    def _candidates(self, ranking: NDArray[np.int64]) -> list[Point]:
        found = dict.fromkeys(point for point in self._shortlist if point not in self._taken)
        for _ in range(ROUNDS):
            mutants = self._space.allowed_among(self._mutants(ranking))
            found |= dict.fromkeys(point for point in mutants if point not in self._taken)
            if len(found) >= CANDIDATES:
                break
        return list(found)

    def _mutants(self, ranking: NDArray[np.int64]) -> NDArray[np.int64]:
        """Copies fast points and redraws from one to all of their parameters, more often few."""
        random, count = self._random, MUTANTS_PER_ROUND
        parents = ranking[(random.geometric(1 / MEAN_PARENT_RANK, count) - 1) % len(ranking)]
        redrawn = random.random(parents.shape) < random.random((count, 1)) ** 1.5
        redrawn[np.arange(count), random.choice(self._space.varying, count)] = True
        return np.where(redrawn, random.integers(self._space.shape, size=parents.shape), parents)

    @functools.cached_property
    def _model(self) -> "SpeedModel":
        from cukiln.tuning.search.model import SpeedModel  # which is slow, and is an extra

        return SpeedModel(self._space)
