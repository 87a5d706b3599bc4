"""States, fills and rewards, for any policy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from trading.reference.arrays import Floats, Integers, bf16, require_shape

EXPOSURES = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])
LEVELS = len(EXPOSURES)
ORDER_TYPES = 2

# Takes a step's number and each episode's state. Returns a score for each choice, and each
# branch's own choices.
Policy = Callable[[int, Floats], tuple[Floats, list[Integers]]]


@dataclass(frozen=True)
class Market:
    features: Floats  # [bars, 42]
    flow: Floats | None  # [bars, 8 or 16]
    moves: Floats  # [bars, 4]: the next bar's open, high, low and close over this close, less 1
    volatility: float
    spread: float
    fee: float


@dataclass(frozen=True)
class Rollout:
    """A batch of played episodes. Each array is indexed by episode and then by step."""

    states: Floats  # with one more step: the state that the last leads to
    scores: Floats  # the policy's, for the levels and then for any order types
    actions: Integers  # the policy's own choices, even where the accounts followed others
    returns: Floats
    exposures: Floats  # after the step
    rewards: Floats


class _Accounts:
    """One account for each episode."""

    def __init__(self, market: Market, episodes: int) -> None:
        self.market = market
        self.exposure: Floats = np.zeros(episodes)
        self.equity: Floats = np.ones(episodes)
        self.peak: Floats = np.ones(episodes)
        self.a: Floats = np.zeros(episodes)
        self.b: Floats = np.full(episodes, float(market.volatility) ** 2)
        self.ruined = np.zeros(episodes, bool)

    @property
    def variance(self) -> Floats:
        return np.maximum(self.b - self.a**2, (float(self.market.volatility) / 4) ** 2)

    def observe(self, bars: Integers) -> Floats:
        sharpe, drawdown = self.a / np.sqrt(self.variance), 1 - self.equity / self.peak
        flow = [] if self.market.flow is None else [self.market.flow[bars]]
        items = [self.market.features[bars], self.exposure, sharpe, drawdown, *flow]
        return bf16(np.column_stack([*items, np.zeros((len(bars), 3))]))

    def step(self, bars: Integers, actions: Integers) -> tuple[Floats, Floats]:
        """Executes each order in the following bar. Gives the steps' returns and their rewards."""
        live, a, b = ~self.ruined, self.a, self.b
        change, price = _fill(self.market, bars, actions, self.exposure)
        exposure, close = self.exposure + change, self.market.moves[bars, 3]
        gain = exposure * close - change * price - self.market.fee * np.abs(change)
        r = np.where(live, np.maximum(gain, -1), 0)
        s = self.variance + a**2
        c = np.clip(r, -5 * np.sqrt(self.variance), 5 * np.sqrt(self.variance))
        reward = np.where(live, (s * (c - a) - a * (c * c - s) / 2) / self.variance**1.5, 0)

        self.a = np.where(live, a + (r - a) / 100, a)
        self.b = np.where(live, b + (r * r - b) / 100, b)
        self.equity = self.equity * (1 + r)
        self.peak = np.maximum(self.peak, self.equity)
        self.ruined |= r == -1
        self.exposure = np.where(self.ruined, 0, exposure)
        return r, reward


def _fill(
    market: Market, bars: Integers, actions: Integers, exposure: Floats
) -> tuple[Floats, Floats]:
    """Returns the change in exposure that each order brings about, and its price."""
    opening, high, low, _ = market.moves[bars].T
    is_limit = actions >= LEVELS
    change = EXPOSURES[actions % LEVELS] - exposure
    half_spread = np.sign(change) * market.spread / 2
    price = np.where(is_limit, -half_spread, opening + half_spread)
    # The moves are float32, and one that only touches the limit must compare equal to it.
    limit = price.astype(np.float32)
    crossed = np.where(change > 0, low < limit, high > limit)
    return np.where(is_limit & ~crossed, 0, change), price


def branches_of(choices: int) -> tuple[slice, ...]:
    """Says where each branch's choices lie among all of them."""
    levels, order_types = slice(0, LEVELS), slice(LEVELS, LEVELS + ORDER_TYPES)
    if choices not in (levels.stop, order_types.stop):
        raise ValueError(f"a head has 5 or 7 choices, not {choices}")
    return (levels,) if choices == LEVELS else (levels, order_types)


def play(
    policy: Policy, market: Market, starts: ArrayLike, steps: int, follow: Integers | None = None
) -> Rollout:
    """Runs an episode from each starting bar.

    The accounts execute the actions in `follow`, [episodes, steps], if it is given. That keeps them
    in step with a kernel that settled a near tie the other way.
    """
    first, bars = np.asarray(starts).astype(np.int64), len(market.moves)
    if steps < 1 or first.min() < 0 or first.max() + steps >= bars:
        span = f"{steps} steps from bars {first.min()} to {first.max()}"
        raise ValueError(f"cannot take {span} in a market of {bars} bars")
    if follow is not None:
        require_shape("follow", follow, (len(first), steps))

    accounts = _Accounts(market, len(first))
    states, history = [accounts.observe(first)], []
    for t in range(steps):
        scores, choices = policy(t, states[-1])
        actions = (np.column_stack(choices) @ [1, LEVELS][: len(choices)]).astype(np.uint8)
        r, reward = accounts.step(first + t, actions if follow is None else follow[:, t])
        history.append((scores, actions, r, accounts.exposure, reward))
        states.append(accounts.observe(first + t + 1))
    return Rollout(*(np.stack(column, axis=1) for column in (states, *zip(*history, strict=True))))
