"""Curiosity: a forward model predicts each next state, and its error is a reward in training."""

from typing import Any

import torch
from torch.nn.functional import one_hot

from trading import gpu
from trading.episodes import Episodes
from trading.layout import Layout
from trading.memory import SCORED_AT_ONCE
from trading.network import Network
from trading.optimiser import Optimiser
from trading.settings import Settings
from trading.updates import Updates

_HIDDEN = 128


class Curiosity:
    """The forward model. It works on any algorithm's episodes, and no backtest sees it."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._actions = settings, settings.architecture.actions
        # With a generator of its own, it leaves the agent's random numbers as they would be.
        self._generator = gpu.generator(2**32 + settings.seed)
        width = settings.architecture.state_width
        self._layout = Layout(width + self._actions, _HIDDEN, width)
        self._optimiser = Optimiser(self._layout, settings.learning_rate, self._generator)

        self._updates = Updates(settings.updates)
        self._inputs = gpu.empty(settings.batch, self._layout.inputs, dtype=torch.bfloat16)
        self._next_states = gpu.empty(settings.batch, width, dtype=torch.bfloat16)

    def add_bonus(self, episodes: Episodes) -> float:
        """Adds the model's weighted error to each reward. Returns the mean error."""
        network, total = Network(self._layout, self._optimiser.weights), gpu.zeros()
        rows = max(SCORED_AT_ONCE // self._settings.steps, 1)
        for states, actions, rewards in zip(*(part.split(rows) for part in episodes), strict=True):
            errors = _errors(network, self._inputs_for(states[:, :-1], actions), states[:, 1:])
            rewards.add_(errors, alpha=self._settings.curiosity)
            total += errors.sum()
        return float(total / episodes.rewards.numel())

    def learn(self, episodes: Episodes) -> None:
        indices = gpu.empty(self._settings.batch, dtype=torch.int64)

        def draw() -> None:
            indices.random_(episodes.actions.numel(), generator=self._generator)
            episode, step = sampled = episodes.locate(indices)
            self._inputs.copy_(
                self._inputs_for(episodes.states[sampled], episodes.actions[sampled])
            )
            self._next_states.copy_(episodes.states[episode, step + 1])

        self._updates.run(draw, self._step)

    def _step(self) -> tuple[torch.Tensor, torch.Tensor]:
        network = self._optimiser.network()
        loss = _errors(network, self._inputs, self._next_states).mean()
        return loss.detach(), self._optimiser.step(network, loss)

    def _inputs_for(self, states: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        return torch.cat([states, one_hot(actions.long(), self._actions).to(states)], dim=-1)

    def state(self) -> dict[str, Any]:
        return self._optimiser.state() | {"generator": self._generator.get_state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._optimiser.restore(state)
        self._generator.set_state(state["generator"])
        self._updates = Updates(self._settings.updates)


def _errors(network: Network, inputs: torch.Tensor, next_states: torch.Tensor) -> torch.Tensor:
    return (network(inputs) - next_states).square().mean(-1)
