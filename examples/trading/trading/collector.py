"""Plays a batch of episodes in one launch, for any algorithm."""

from typing import Any, NamedTuple

import torch

import cukiln
from trading import gpu
from trading.episodes import Episodes
from trading.kernels import Kernels, tunable_collector
from trading.market import Market
from trading.settings import Settings


class Rollout(NamedTuple):
    """What the kernel `collect` takes from an agent. Each member is one of its structs.

    Attributes:
        randomness: All that is random. Given this, any implementation plays the same episodes.
        episodes: Where the episodes go.
        estimates: Where the algorithm's own results go, and the numbers that define those.
    """

    randomness: Any
    episodes: Episodes
    estimates: Any


class Collector:
    """Runs `collect` in the default launch shape, or after `tune` in the fastest."""

    def __init__(self, kernels: Kernels, market: Market) -> None:
        self._kernels, self._market = kernels, market
        self._tuned: cukiln.TunedKernel | None = None

    def collect(self, weights: torch.Tensor, rollout: Rollout) -> None:
        """Plays the episodes, and fills in the rollout.

        The weights are read in place. cukiln refuses any but bfloat16 ones of the right length, and
        states of another width.
        """
        count, steps = rollout.episodes.actions.shape
        launch = self._tuned or self._kernels.configure("collect", count)
        launch(weights, self._market, count, steps, *rollout)

    def reestimate(self, rollout: Rollout) -> None:
        """Brings the rollout's estimates up to date with its rewards."""
        count, steps = (rewards := rollout.episodes.rewards).shape
        self._kernels.configure("reestimate", count)(count, steps, rewards, rollout.estimates)

    def tune(self, weights: torch.Tensor, rollout: Rollout) -> cukiln.Tuning:
        """Finds the fastest launch shape for this many episodes, and uses it from now on."""
        tuned = tunable_collector(self._kernels.architecture, self._kernels.variants)
        tuning = tuned.search(weights, self._market, *rollout.episodes.actions.shape, *rollout)
        self._tuned = tuned
        return tuning


def draw_starts(settings: Settings, starts: range, generator: torch.Generator) -> torch.Tensor:
    """Returns the first bar of each episode."""
    first_bars = gpu.empty(settings.episodes, dtype=torch.int32)
    return first_bars.random_(starts.start, starts.stop, generator=generator)


def draw_uniform(settings: Settings, generator: torch.Generator) -> torch.Tensor:
    """Returns a uniform number for each branch, at each step of each episode."""
    draws = gpu.empty(settings.episodes, settings.steps, len(settings.architecture.branches))
    return draws.uniform_(generator=generator)
