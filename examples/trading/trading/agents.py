"""What the trainer needs of an algorithm."""

from collections.abc import Callable
from typing import Any, Protocol

import torch

from trading.collector import Rollout
from trading.dqn.agent import DqnAgent
from trading.ppo.agent import PpoAgent
from trading.settings import Settings


class Agent(Protocol):
    """A network that learns. `round_` counts the rounds of a whole run from 0."""

    @property
    def weights(self) -> torch.Tensor:
        """The vector that the kernels read. It is only ever changed in place."""

    def plan(self, round_: int, starts: range) -> Rollout:
        """Draws a round's random numbers, and makes room for its episodes."""

    def learn(self, round_: int) -> torch.Tensor:
        """Takes a round's gradient steps. Returns their losses and gradient norms, as two rows."""

    def state(self) -> dict[str, Any]:
        """Returns all that later rounds depend on, as tensors and plain values."""

    def restore(self, state: dict[str, Any]) -> None: ...


_AGENTS: dict[str, Callable[[Any, torch.Generator], Agent]] = {"dqn": DqnAgent, "ppo": PpoAgent}


def new_agent(settings: Settings, generator: torch.Generator) -> Agent:
    return _AGENTS[settings.architecture.algorithm](settings, generator)
