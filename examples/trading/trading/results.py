"""What a run gives back, on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trading.bars import Column


class Metrics(NamedTuple):
    """Each has a number for every window. rules.md defines them."""

    total_return: Column
    sharpe: Column
    sortino: Column
    drawdown: Column
    var: Column
    cvar: Column
    trades: Column
    buys: Column
    sells: Column
    holds: Column
    distinct: Column


class Evaluation(NamedTuple):
    """A backtest. Each array has a row for every window, and all but `table` a column a step."""

    table: NDArray[Any]
    actions: NDArray[Any]
    exposures: NDArray[Any]
    returns: NDArray[Any]

    @property
    def metrics(self) -> Metrics:
        return Metrics(*self.table.T)


def joined(evaluations: Sequence[Evaluation]) -> Evaluation:
    return Evaluation(*map(np.concatenate, zip(*evaluations, strict=True)))


class Round(NamedTuple):
    """A point of the learning curves. `sharpe` is of the coming fold, and steers nothing."""

    loss: float
    gradient: float
    reward: float
    sharpe: float


@dataclass(frozen=True)
class Run:
    """`evaluations` are out of sample, by name: the `policy`, `random` and `buy-and-hold`."""

    rounds: list[Round]
    evaluations: dict[str, Evaluation]
