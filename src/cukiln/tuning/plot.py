"""Draws a search's times: ranked, and then against each parameter's values."""

import io
from collections.abc import Sequence
from typing import Any

from cukiln.errors import InputError, nearest, printable
from cukiln.tuning.trials import Trial

_COLUMNS, _MOST_LABELS = 4, 12
_OTHERS = {"color": "tab:blue", "s": 12, "alpha": 0.45, "linewidths": 0}
_WINNER = {"color": "tab:red", "s": 110, "marker": "*", "label": "winner"}


def figure_of(title: str, trials: Sequence[Trial]) -> Any:
    try:
        from matplotlib import ticker
        from matplotlib.figure import Figure
    except ImportError:
        fix = 'pip install ".[plot]" in your clone of cukiln'
        raise InputError("A plot needs matplotlib", cause="usage", fix=fix) from None
    timed = [trial for trial in trials if trial.seconds is not None]
    microseconds = [1e6 * (trial.seconds or 0) for trial in timed]
    names = [name for name in timed[0].configuration if len(_values_of(name, timed)) > 1]
    rows, columns = len(names) // _COLUMNS + 1, min(len(names) + 1, _COLUMNS)
    figure = Figure((max(3.2 * columns, 7), 3.2 * rows), layout="constrained")
    figure.suptitle(printable(title), parse_math=False, wrap=True)
    ranking = figure.add_subplot(
        rows, columns, 1, xlabel="Rank", ylabel="Microseconds", yscale="log"
    )
    _scatter(ranking, range(1, len(timed) + 1), microseconds)
    ranking.legend()
    ranking.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    for set_formatter in (ranking.yaxis.set_major_formatter, ranking.yaxis.set_minor_formatter):
        set_formatter(ticker.LogFormatter(minor_thresholds=(2, 0.5)))
    for place, name in enumerate(names, 2):
        axes, values = (
            figure.add_subplot(rows, columns, place, sharey=ranking),
            _values_of(name, timed),
        )
        _scatter(axes, [values.index(trial.configuration[name]) for trial in timed], microseconds)
        shown = range(0, len(values), len(values) // _MOST_LABELS + 1)
        axes.set_xticks(shown, [printable(str(values[at])) for at in shown], parse_math=False)
        axes.set(xlabel=name, xlim=(-0.5, len(values) - 0.5))
    return figure


def picture_of(figure: Any, suffix: str) -> bytes:
    known = figure.canvas.get_supported_filetypes()
    if (form := suffix.lower().removeprefix(".") or "png") not in known:
        raise InputError(
            f"A plot cannot be {form!r}", cause="invalid-option", fix=nearest(form, known)
        )
    figure.savefig(picture := io.BytesIO(), format=form, dpi=130)
    return picture.getvalue()


def _values_of(name: str, trials: Sequence[Trial]) -> list[Any]:
    values = {trial.configuration[name] for trial in trials}
    return sorted(
        values, key=lambda each: (each if isinstance(each, (int, float)) else 0, str(each))
    )


def _scatter(axes: Any, places: Sequence[int], times: Sequence[float]) -> None:
    axes.scatter(places[1:], times[1:], **_OTHERS)
    axes.scatter(places[:1], times[:1], **_WINNER)
