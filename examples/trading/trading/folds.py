"""Cuts the bars for a walk forward: the first half is only trained on, and the rest is traded."""

from dataclasses import dataclass

from trading.errors import InputError
from trading.features import WARM_UP
from trading.settings import Settings


@dataclass(frozen=True)
class Fold:
    """One span of the walk forward: where training episodes and backtest windows may start.

    Training sees bars up to `boundary`. The windows start there, and follow each other.
    """

    boundary: int
    episode_starts: range
    window_starts: range


def first_boundary(bars: int) -> int:
    return bars // 2


def plan(bars: int, settings: Settings) -> list[Fold]:
    """Cuts the second half of the bars into folds.

    Every fold has the same number of windows, so that one graph serves all. Bars that are left over
    go unused.
    """
    first = first_boundary(bars)
    windows = (bars - 1 - first) // (settings.folds * settings.window)
    if windows < 1 or first < WARM_UP + settings.steps:
        bars_needed = max(2 * (WARM_UP + settings.steps), 2 * settings.folds * settings.window + 1)
        raise InputError(
            f"{bars:,} bars are too few, as these settings take {bars_needed:,}. "
            "Give more, or lower --steps, --window or --folds, or for order books --bar-seconds."
        )
    span = windows * settings.window
    return [
        Fold(
            boundary,
            range(WARM_UP, boundary - settings.steps + 1),
            range(boundary, boundary + span, settings.window),
        )
        for boundary in range(first, first + settings.folds * span, span)
    ]
