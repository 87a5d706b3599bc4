"""Cuts the bars for a walk forward: the first half is only trained on, and the rest is traded."""

from dataclasses import dataclass

from trading.errors import InputError
from trading.features import WARM_UP
from trading.settings import Settings


@dataclass(frozen=True)
class Fold:
    """Training sees bars up to `boundary`. The windows start there, and follow each other."""

    boundary: int
    episode_starts: range
    window_starts: range


def first_boundary(bars: int) -> int:
    return bars // 2


def plan(bars: int, settings: Settings) -> list[Fold]:
    """Folds have as many windows each, so that one graph serves all. Bars left over go unused."""
    first = first_boundary(bars)
    windows = (bars - 1 - first) // (settings.folds * settings.window)
    if windows < 1 or first < WARM_UP + settings.steps:
        least = max(2 * (WARM_UP + settings.steps), 2 * settings.folds * settings.window + 1)
        raise InputError(
            f"{bars:,} bars are too few, as these settings take {least:,}. "
            "Give more, or lower --steps, --window or --folds."
        )
    span = windows * settings.window
    return [
        Fold(at, range(WARM_UP, at - settings.steps + 1), range(at, at + span, settings.window))
        for at in range(first, first + settings.folds * span, span)
    ]
