"""The equity and learning curves of a run."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from trading.output import atomic_write
from trading.results import Run
from trading.settings import Settings

_CURVES = {
    "loss": "Loss",
    "gradient": "Norm of the first layer's gradient",
    "reward": "Reward a step, while exploring",
    "sharpe": "Sharpe ratio of a bar, in the coming fold",
}


def equity(run: Run, settings: Settings, source: str) -> Figure:
    """Plots each evaluation's equity.

    The windows are laid end to end, though each starts with no position.
    """
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, evaluation in run.evaluations.items():
        growth = np.cumprod(1 + evaluation.returns.ravel().astype(np.float64))
        axes.plot(
            np.insert(growth, 0, 1),
            label=name if growth[-1] else f"{name}, until ruined",
            linewidth=1,
        )
    for fold in range(1, settings.folds):
        axes.axvline(fold * len(growth) / settings.folds, color="grey", linestyle=":")
    axes.set_title(f"Out of sample and after costs, on {source}", parse_math=False)
    axes.set(xlabel="Bars traded. A dotted line starts a fold", ylabel="Equity", yscale="log")
    axes.legend()
    return figure


def learning(run: Run, settings: Settings) -> Figure:
    figure = Figure(figsize=(9, 6), layout="constrained")
    curves = _CURVES | ({"model_error": "The forward model's error"} if settings.curiosity else {})
    for index, (name, title) in enumerate(curves.items(), 1):
        axes = figure.add_subplot((len(curves) + 1) // 2, 2, index, title=title, xlabel="Round")
        values = [getattr(round_, name) for round_ in run.rounds]
        axes.plot(range(1, len(values) + 1), values, marker=".")
        for fold in range(1, settings.folds):
            axes.axvline(fold * settings.rounds + 0.5, color="grey", linestyle=":")
    return figure


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)
