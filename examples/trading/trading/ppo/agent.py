"""A round of PPO: it collects episodes with the present policy, and learns from those alone."""

from typing import Any, NamedTuple

import torch

from trading import gpu
from trading.collector import Rollout, draw_starts, draw_uniform
from trading.episodes import Episodes
from trading.optimiser import Optimiser
from trading.ppo.loss import Batch, loss
from trading.ppo.settings import PpoSettings
from trading.updates import Updates


class Randomness(NamedTuple):
    starts: torch.Tensor
    draws: torch.Tensor


class Estimates(NamedTuple):
    """Like the states, `values` has one step more than the other tensors."""

    log_probabilities: torch.Tensor
    values: torch.Tensor
    advantages: torch.Tensor
    discount: float
    gae_lambda: float


class PpoAgent:
    def __init__(self, settings: PpoSettings, generator: torch.Generator) -> None:
        self._settings, self._generator = settings, generator
        self._optimiser = Optimiser(settings.architecture.layout, settings.learning_rate, generator)
        self.weights = self._optimiser.weights

        count, steps = settings.episodes, settings.steps
        self._episodes = Episodes.zeros(settings.architecture, count, steps)
        self._estimates = Estimates(
            log_probabilities=gpu.zeros(count, steps),
            values=gpu.zeros(count, steps + 1),
            advantages=gpu.zeros(count, steps),
            discount=settings.discount,
            gae_lambda=settings.gae_lambda,
        )
        self._updates = Updates(settings.updates)
        self._indices = gpu.empty(settings.batch, dtype=torch.int64)

    def plan(self, round_: int, starts: range) -> Rollout:
        randomness = Randomness(
            draw_starts(self._settings, starts, self._generator),
            draw_uniform(self._settings, self._generator),
        )
        return Rollout(randomness, self._episodes, self._estimates)

    def learn(self, round_: int) -> torch.Tensor:
        return self._updates.run(self._draw, self._step)

    def _draw(self) -> None:
        self._indices.random_(self._episodes.actions.numel(), generator=self._generator)

    def _step(self) -> tuple[torch.Tensor, torch.Tensor]:
        episodes, estimates = self._episodes, self._estimates
        sampled = episodes.locate(self._indices)
        batch = Batch(
            episodes.actions[sampled],
            estimates.log_probabilities[sampled],
            estimates.values[sampled],
            estimates.advantages[sampled],
        )
        network = self._optimiser.network()
        mean_loss = loss(self._settings, network(episodes.states[sampled]), batch)
        return mean_loss.detach(), self._optimiser.step(network, mean_loss)

    def state(self) -> dict[str, Any]:
        return {"learner": self._optimiser.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._optimiser.restore(state["learner"])
        self._updates = Updates(self._settings.updates)
