"""DQN's choices, and its n-step returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from trading.reference.arrays import Floats, Integers, require_shape
from trading.reference.episodes import Market, Rollout, branches_of, play
from trading.reference.network import Layer, head


@dataclass(frozen=True)
class Network:
    layers: Sequence[Layer]
    atoms: int

    @property
    def branches(self) -> tuple[slice, ...]:
        return branches_of(len(self.layers[-1].mean_bias) // self.atoms - 1)


def q_values(network: Network, states: Floats, noise: Floats | None = None) -> Floats:
    """Returns each state's Q-values: five for the levels, then two for any order types."""
    branches = network.branches
    rows = head(network.layers, states, noise).reshape(len(states), -1, network.atoms)
    value, advantages = rows[:, :1], rows[:, 1:]
    centred = [
        advantages[:, branch] - advantages[:, branch].mean(axis=1, keepdims=True)
        for branch in branches
    ]
    logits = value + np.concatenate(centred, axis=1)
    odds = np.exp(logits - logits.max(axis=2, keepdims=True))
    # Not a matrix product, which may sum equal rows in different orders and so break their tie.
    q: Floats = (odds * np.linspace(-10, 10, network.atoms)).sum(axis=2) / odds.sum(axis=2)
    return q


def _choose(values: Floats, draws: Floats, epsilon: float) -> Integers:
    """Returns one branch's choice in each episode."""
    choice: Integers = values.argmax(axis=1)
    choices, u, threshold = values.shape[1], draws.astype(np.float32), np.float32(epsilon)
    explores = u < threshold
    picks = np.floor(u[explores] / threshold * np.float32(choices))
    choice[explores] = np.minimum(picks, choices - 1)
    return choice


def rollout(
    network: Network,
    market: Market,
    starts: ArrayLike,
    steps: int,
    *,
    noise: Floats | None = None,
    draws: Floats | None = None,
    epsilon: float = 0.0,
    follow: Integers | None = None,
) -> Rollout:
    """Plays episodes, whose scores are Q-values.

    `noise` is [episodes, size], and `draws` [episodes, steps, branches].
    """
    shape = (np.size(starts), steps, len(network.branches))
    if draws is None and epsilon > 0:
        raise ValueError(f"an epsilon of {epsilon} needs draws")
    uniform = np.ones(shape) if draws is None else draws
    require_shape("draws", uniform, shape)

    def policy(t: int, states: Floats) -> tuple[Floats, list[Integers]]:
        values = q_values(network, states, noise)
        return values, [
            _choose(values[:, branch], uniform[:, t, index], epsilon)
            for index, branch in enumerate(network.branches)
        ]

    return play(policy, market, starts, steps, follow)


def n_step_returns(rewards: Floats, n: int, discount: float) -> Floats:
    """Returns each step's discounted sum of `n` rewards, or of all that the episode has left."""
    steps = rewards.shape[1]
    total = np.zeros(rewards.shape)
    for k in range(min(n, steps)):
        total[:, : steps - k] += discount**k * rewards[:, k:].astype(np.float64)
    return total
