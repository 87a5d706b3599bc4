"""A round of DQN: it collects into the replay memory, and learns from samples of that."""

from typing import Any, NamedTuple

import torch

from trading import gpu
from trading.collector import Rollout, draw_starts, draw_uniform
from trading.dqn.head import noise_from
from trading.dqn.learner import Learner
from trading.dqn.replay import Replay
from trading.dqn.settings import DqnSettings
from trading.updates import Updates

_INITIAL_BETA = 0.6  # the sampling's bias is undone in part at first, and wholly by the end


class Randomness(NamedTuple):
    starts: torch.Tensor
    noise: torch.Tensor
    draws: torch.Tensor
    epsilon: float


class Estimates(NamedTuple):
    """`returns` are the n-step returns. `values`, if it is given, gets each step's Q-values."""

    returns: torch.Tensor
    n_step: int
    discount: float
    values: torch.Tensor | None = None


class DqnAgent:
    def __init__(self, settings: DqnSettings, generator: torch.Generator) -> None:
        self._settings, self._generator = settings, generator
        self._learner, self._replay = Learner(settings, generator), Replay(settings)
        self.weights = self._learner.weights

        self._updates = Updates(settings.updates)
        self._noise_count = settings.architecture.layout.noise_count
        self._uniform = gpu.empty(settings.batch, dtype=torch.float64)
        self._normal = gpu.empty(2, settings.batch, self._noise_count, dtype=torch.bfloat16)
        self._beta = gpu.empty()

    def plan(self, round_: int, starts: range) -> Rollout:
        settings, generator = self._settings, self._generator
        normal = gpu.empty(settings.episodes, self._noise_count)
        randomness = Randomness(
            draw_starts(settings, starts, generator),
            noise_from(normal.normal_(generator=generator).bfloat16()),
            draw_uniform(settings, generator),
            settings.epsilon(round_),
        )
        episodes, returns = self._replay.reserve(round_)
        return Rollout(randomness, episodes, Estimates(returns, settings.n_step, settings.discount))

    def learn(self, round_: int) -> torch.Tensor:
        total_rounds = self._settings.total_rounds
        self._beta.fill_(_INITIAL_BETA + (1 - _INITIAL_BETA) * (round_ + 1) / total_rounds)
        return self._updates.run(self._draw, self._step)

    def _draw(self) -> None:
        self._uniform.uniform_(generator=self._generator)
        self._normal.normal_(generator=self._generator)

    def _step(self) -> tuple[torch.Tensor, torch.Tensor]:
        batch = self._replay.sample(self._uniform, self._beta)
        losses, norm = self._learner.update(batch, *noise_from(self._normal))
        self._replay.reprioritise(batch.indices, losses)
        return losses.mean(), norm

    def state(self) -> dict[str, Any]:
        return {"learner": self._learner.state(), "replay": self._replay.tensors()}

    def restore(self, state: dict[str, Any]) -> None:
        self._learner.restore(state["learner"])
        for tensor, saved in zip(self._replay.tensors(), state["replay"], strict=True):
            tensor.copy_(saved)
        self._updates = Updates(self._settings.updates)
