"""What a run gives back, on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trading.bars import Column


class Metrics(NamedTuple):
    """The metrics that rules.md defines, each with a number for every window."""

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
    """The result of a backtest.

    Each array has a row for every window. `table` has a column for every metric, and the others
    have one for every step.
    """

    table: NDArray[Any]
    actions: NDArray[Any]
    exposures: NDArray[Any]
    returns: NDArray[Any]

    @property
    def metrics(self) -> Metrics:
        return Metrics(*self.table.T)


def concatenate_folds(evaluations: Sequence[Evaluation]) -> Evaluation:
    return Evaluation(*map(np.concatenate, zip(*evaluations, strict=True)))


class Round(NamedTuple):
    """One point of the learning curves.

    `reward` is the market's alone. `sharpe` is measured on the coming fold, and has no effect on
    training. `model_error` is that of curiosity's forward model, or 0 if there is none.
    """

    loss: float
    gradient: float
    reward: float
    sharpe: float
    model_error: float = 0.0


@dataclass(frozen=True)
class Run:
    """The result of a whole walk forward.

    `evaluations` are out of sample, and are named `policy`, `random` and `buy-and-hold`.
    """

    rounds: list[Round]
    evaluations: dict[str, Evaluation]
