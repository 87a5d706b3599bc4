"""PPO's choices, and its advantages."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from trading.reference.arrays import Floats, Integers
from trading.reference.episodes import LEVELS, Market, Rollout, branches_of, play
from trading.reference.network import Layer, head


def rollout(
    layers: Sequence[Layer],
    market: Market,
    starts: ArrayLike,
    steps: int,
    *,
    draws: Floats | None = None,
    follow: Integers | None = None,
) -> Rollout:
    """Plays episodes, whose scores are log-probabilities.

    `draws` is [episodes, steps, branches]. Without it, each branch takes its likeliest choice.
    """

    def policy(t: int, states: Floats) -> tuple[Floats, list[Integers]]:
        logits = head(layers, states)[:, 1:]
        scores = [log_softmax(logits[:, branch], axis=1) for branch in branches_of(len(logits.T))]
        return np.hstack(scores), [
            branch.argmax(axis=1) if draws is None else _sample(branch, draws[:, t, index])
            for index, branch in enumerate(scores)
        ]

    return play(policy, market, starts, steps, follow)


def _sample(log_probabilities: Floats, draws: Floats) -> Integers:
    ends = np.exp(log_probabilities).cumsum(axis=1)
    choices: Integers = (ends[:, :-1] <= draws[:, None]).sum(axis=1)
    return choices


def log_probabilities(scores: Floats, actions: Integers) -> Floats:
    """Returns each action's log-probability, given those of all the choices."""
    total = np.zeros(actions.shape)
    choices = actions % LEVELS, actions // LEVELS
    for branch, chosen in zip(branches_of(scores.shape[-1]), choices, strict=False):
        total += np.take_along_axis(scores[..., branch], chosen[..., None], axis=-1)[..., 0]
    return total


def values(layers: Sequence[Layer], states: Floats) -> Floats:
    """Returns the value of each state, for an array of them of any shape."""
    return head(layers, states.reshape(-1, states.shape[-1]))[:, 0].reshape(states.shape[:-1])


def advantages(rewards: Floats, values: Floats, discount: float, gae_lambda: float) -> Floats:
    """Returns each step's generalised advantage. An episode has one more value than rewards."""
    errors = rewards + discount * values[:, 1:] - values[:, :-1]
    total = np.zeros(values.shape)
    for t in reversed(range(rewards.shape[1])):
        total[:, t] = errors[:, t] + discount * gae_lambda * total[:, t + 1]
    return total[:, :-1]
