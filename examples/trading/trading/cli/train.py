"""`train`: one walk forward, with its results and plots."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from trading import plots
from trading.bars import Bars
from trading.cli.device import on_gpu, prepare
from trading.cli.options import Request, shared_options
from trading.errors import GradientCollapse, InputError
from trading.folds import plan
from trading.results import Metrics, Run
from trading.saving import new_folder, write_json
from trading.settings import Settings


@click.command()
@click.option("--resume", type=click.Path(path_type=Path), help="Go on with this folder's run.")
@shared_options()
def train(resume: Path | None, **flags: Any) -> None:
    """Train, evaluate out of sample, and plot the equity and learning curves."""
    request = Request.of(flags)
    if resume and request.out:
        raise InputError("--resume writes to the folder that it reads, so it takes no --out.")
    bars, settings = request.bars(), request.settings
    plan(len(bars), settings)  # too few bars are refused before anything slow
    with on_gpu():
        prepare([settings.architecture])
        folder = resume or new_folder(request.out)
        run = _walk(bars, settings, folder, resuming=bool(resume))

    windows = {
        name: {metric: column.tolist() for metric, column in it.metrics._asdict().items()}
        for name, it in run.evaluations.items()
    }
    rounds = [it._asdict() for it in run.rounds]
    about = {"source": request.source, "settings": asdict(settings)}
    write_json(folder / "results.json", about | {"rounds": rounds, "windows": windows})
    plots.save(plots.equity(run, settings, request.source), folder / "equity.png")
    plots.save(plots.learning(run, settings), folder / "learning.png")
    _print_means(run)
    click.echo(f"\nresults.json, equity.png and learning.png are in {str(folder)!r}")


def _walk(bars: Bars, settings: Settings, folder: Path, *, resuming: bool) -> Run:
    from trading.checkpoint import Checkpoint
    from trading.market import Market
    from trading.trainer import Trainer

    trainer = Trainer(Market.of(bars, settings), settings)
    checkpoint = Checkpoint(folder, bars, settings)
    if resuming:
        checkpoint.restore(trainer)
    width, variant = settings.architecture.state_width, trainer.kernels.variant
    click.echo(f"{len(bars):,} bars, states {width} wide, weights loaded by {variant}\n")
    click.echo("round     loss   gradient   reward   Sharpe ahead")
    while not trainer.finished:
        checkpoint.save(trainer)
        try:
            loss, gradient, reward, sharpe = trainer.play_round()
        except GradientCollapse as error:
            raise GradientCollapse(
                f"{error}\nThe checkpoint is from before that round. Run this again with "
                f"--resume {folder}, no --out, and a lower --learning-rate."
            ) from None
        number = len(trainer.rounds)
        click.echo(f"{number:5} {loss:8.4f} {gradient:10.2e} {reward:+8.4f} {sharpe:+14.4f}")
    checkpoint.save(trainer)
    return trainer.finish()


def _print_means(run: Run) -> None:
    windows, steps = run.evaluations["policy"].returns.shape
    click.echo(f"\nOut of sample: the mean of {windows} windows of {steps} bars")
    click.echo(" " * 12 + "".join(f"{name:>14}" for name in run.evaluations))
    for index, metric in enumerate(Metrics._fields):
        means = (it.metrics[index].mean() for it in run.evaluations.values())
        click.echo(f"{metric:12}" + "".join(f"{it:14.4g}" for it in means))
