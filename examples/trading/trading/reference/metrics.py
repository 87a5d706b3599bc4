"""The metrics of a backtest."""

import math

import numpy as np

from trading.reference.arrays import Floats, Integers, require_shape
from trading.reference.episodes import EXPOSURES, LEVELS


def metrics(returns: Floats, actions: Integers, exposures: Floats) -> dict[str, float]:
    """Returns the metrics of one backtest window. `exposures` are those after each step."""
    r = np.asarray(returns, np.float64)
    if not 2 <= len(r) <= 4096:
        raise ValueError(f"a window has 2 to 4,096 steps, not {len(r)}")
    require_shape("actions", actions, r.shape)
    require_shape("exposures", exposures, r.shape)
    equity = np.cumprod(np.append(1, np.maximum(1 + r, 0)))
    worst = np.sort(r)[: math.ceil(len(r) / 20)]
    before, wanted = np.append(0, exposures[:-1]), EXPOSURES[actions % LEVELS]
    # Equal returns must have no deviation at all, which the rounding of their mean would spoil.
    deviation = np.std(r - r[0], ddof=1)
    downside = np.sqrt(np.mean(np.minimum(r, 0) ** 2))
    figures = {
        "total_return": equity[-1] - 1,
        "sharpe": r.mean() / deviation if deviation else 0,
        "sortino": r.mean() / downside if downside else 0,
        "drawdown": np.max(1 - equity / np.maximum.accumulate(equity)),
        "var": -worst[-1],
        "cvar": -worst.mean(),
        "trades": np.sum(exposures != before),
        "buys": np.sum(wanted > before),
        "sells": np.sum(wanted < before),
        "holds": np.sum(wanted == before),
        "distinct": len(np.unique(actions)),
    }
    return {name: float(figure) for name, figure in figures.items()}
