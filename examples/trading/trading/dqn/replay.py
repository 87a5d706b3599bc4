"""Prioritised replay, on the GPU. The collector writes straight into it."""

from typing import NamedTuple

import torch

from trading import gpu
from trading.dqn.settings import DqnSettings
from trading.episodes import Episodes

_ALPHA = 0.5
# Priorities are integers, since PyTorch's running sum of floats differs from run to run.
_PRIORITY_UNIT = 2**16


class Batch(NamedTuple):
    """The transitions that are sampled for one gradient step.

    `discounts` apply to the value of `next_states`, and `weights` undo the sampling's bias.
    """

    indices: torch.Tensor
    states: torch.Tensor
    actions: torch.Tensor
    returns: torch.Tensor
    discounts: torch.Tensor
    next_states: torch.Tensor
    weights: torch.Tensor


class Replay:
    """The replay memory. It keeps whole episodes, so each state is stored once."""

    def __init__(self, settings: DqnSettings) -> None:
        self._settings = settings
        count = settings.replay_rounds * settings.episodes
        self.episodes = Episodes.zeros(settings.architecture, count, settings.steps)
        self.returns = gpu.zeros(count, settings.steps)
        self.priorities = gpu.zeros(count, settings.steps, dtype=torch.int64)

    def tensors(self) -> list[torch.Tensor]:
        return [*self.episodes, self.returns, self.priorities]

    def reserve(self, round_: int) -> tuple[Episodes, torch.Tensor]:
        """Gives the oldest round's rows top priority, for this round to fill.

        Returns their episodes and their n-step returns.
        """
        first = round_ % self._settings.replay_rounds * self._settings.episodes
        rows = slice(first, first + self._settings.episodes)
        self.priorities[rows] = self.priorities.max().clamp(min=_PRIORITY_UNIT)
        return Episodes(*(tensor[rows] for tensor in self.episodes)), self.returns[rows]

    def sample(self, uniform: torch.Tensor, beta: torch.Tensor) -> Batch:
        """Draws a transition for each uniform number, each from an equal share of all priority."""
        priorities, count, steps = self.priorities.flatten(), len(uniform), self._settings.steps
        ends = priorities.cumsum(0)
        shares = (torch.arange(count, device=ends.device) + uniform) / count
        points = (shares * ends[-1]).long().minimum(ends[-1] - 1)
        indices = torch.searchsorted(ends, points, right=True)

        episode, step = self.episodes.locate(indices)
        steps_ahead = (steps - step).clamp(max=self._settings.n_step)
        weights = priorities[indices].float() ** -beta
        return Batch(
            indices,
            self.episodes.states[episode, step],
            self.episodes.actions[episode, step],
            self.returns[episode, step],
            torch.full_like(weights, self._settings.discount) ** steps_ahead,
            self.episodes.states[episode, step + steps_ahead],
            weights / weights.max(),
        )

    def reprioritise(self, indices: torch.Tensor, losses: torch.Tensor) -> None:
        # Every transition keeps a chance, and a diverged loss does not overflow the sum.
        priorities = (losses.nan_to_num().clamp(0.01, 1e6) ** _ALPHA * _PRIORITY_UNIT).long()
        self.priorities.view(-1).scatter_reduce_(0, indices, priorities, "amax", include_self=False)
