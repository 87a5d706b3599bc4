"""A particle swarm over network sizes and rates."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from pymoo.algorithms.soo.nonconvex.pso import PSO
from pymoo.core.problem import Problem
from pymoo.core.termination import NoTermination

from trading.architecture import Architecture
from trading.errors import GradientCollapse
from trading.memory import estimate_bytes
from trading.results import Metrics
from trading.score import Score, score
from trading.settings import Settings

SWARM = 8
_NO_SCORE = -1e6  # the swarm subtracts scores, so this must be finite


@dataclass(frozen=True)
class Trial:
    """One set of settings that the search tried, and what came of it.

    `outcome` is `scored`, `pruned` (it needs too much memory) or `collapsed`.
    """

    settings: Settings
    estimated_bytes: int
    outcome: str
    score: Score | None = None

    @property
    def total(self) -> float:
        return self.score.total if self.score else _NO_SCORE

    @property
    def choices(self) -> dict[str, float]:
        return {name: self.settings.flags[name] for name in self.settings.searched}


def settings_at(position: Sequence[float], base: Settings) -> Settings:
    """Returns the settings that a particle's position stands for.

    The position is in the unit cube, which has an axis for each size and then for each rate.
    Rates lie along theirs on a logarithmic scale.
    """
    axes = dict(zip(base.searched, position, strict=True))
    sizes = {
        name: choices[min(int(axes[name] * len(choices)), len(choices) - 1)]
        for name, choices in base.sizes.items()
    }
    rates = {
        name: float(f"{math.exp(np.interp(axes[name], (0, 1), np.log(ends))):.2g}")
        for name, ends in base.rates.items()
    }
    return base.with_flags(sizes | rates)


def search(
    base: Settings,
    trials: int,
    *,
    bars: int,
    memory_bytes: int,
    prepare: Callable[[list[Architecture]], object],
    evaluate: Callable[[Settings], Metrics],
) -> Iterator[Trial]:
    """Yields exactly `trials` trials. The last generation is cut short if it must be.

    `prepare` gets all the architectures that a generation will run, to compile at once. A gradient
    collapse is a trial's outcome. Any other failure ends the search.
    """

    def fits(settings: Settings) -> bool:
        return estimate_bytes(settings, bars) <= memory_bytes

    @cache  # the best particle often does not move, and a run's seed decides its result
    def attempt(settings: Settings) -> Trial:
        needed = estimate_bytes(settings, bars)
        if not fits(settings):
            return Trial(settings, needed, "pruned")
        try:
            metrics = evaluate(settings)
        except GradientCollapse:
            return Trial(settings, needed, "collapsed")
        return Trial(settings, needed, "scored", score(metrics, settings.architecture.actions))

    cube = Problem(n_var=len(base.searched), n_obj=1, xl=0.0, xu=1.0)
    swarm = PSO(pop_size=SWARM).setup(cube, termination=NoTermination(), seed=base.seed)
    for remaining in range(trials, 0, -SWARM):
        particles = swarm.ask()
        generation = [settings_at(position, base) for position in particles.get("X")[:remaining]]
        prepare([settings.architecture for settings in generation if fits(settings)])
        costs = []
        for settings in generation:
            yield (trial := attempt(settings))
            costs.append([-trial.total])
        if remaining > SWARM:
            swarm.tell(infills=particles.set("F", np.array(costs)))
