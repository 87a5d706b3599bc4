"""A batch of played episodes, on the GPU."""

from typing import NamedTuple

import torch

from trading import gpu
from trading.architecture import LEVELS, Architecture


class Episodes(NamedTuple):
    """Tensors with a row for each episode. `states` has one step more than the others."""

    states: torch.Tensor
    actions: torch.Tensor
    rewards: torch.Tensor

    @classmethod
    def zeros(cls, architecture: Architecture, count: int, steps: int) -> "Episodes":
        states = gpu.zeros(count, steps + 1, architecture.state_width, dtype=torch.bfloat16)
        return cls(states, gpu.zeros(count, steps, dtype=torch.uint8), gpu.zeros(count, steps))

    def locate(self, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the episode and the step of transitions that are counted through all rows."""
        steps = self.actions.shape[1]
        return indices // steps, indices % steps


def choices_in(actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns each branch's choice: the exposure level, and the order type."""
    return actions.long() % LEVELS, actions.long() // LEVELS
