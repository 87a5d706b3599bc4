"""`train`: one walk forward, with its results and plots."""

from pathlib import Path
from shlex import quote
from typing import Any

import click

from trading import plots
from trading.bars import Bars
from trading.cli.device import on_gpu, prepare, report_tuning
from trading.cli.options import RunConfig, shared_options, was_typed
from trading.errors import GradientCollapse, InputError
from trading.folds import plan
from trading.output import new_folder, write_json
from trading.results import Metrics, Run

_LATEST, _FOLD_START = "checkpoint.pt", "fold-start.pt"
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.option("--resume", type=_FOLDER, help="Go on with this folder's run, and its flags.")
@click.option("--rewind", is_flag=True, help="Resume from the start of the last fold.")
@click.option("--tune/--no-tune", default=True, help="Find the collector's fastest launch shape.")
@shared_options()
def train(resume: Path | None, rewind: bool, tune: bool, **flags: Any) -> None:
    """Train, evaluate out of sample, and plot the equity and learning curves."""
    if resume and flags["out"]:
        raise InputError("--resume writes to the folder that it reads, so it takes no --out.")
    if rewind and not resume:
        raise InputError("--rewind goes with --resume.")
    checkpoint = resume and resume / (_FOLD_START if rewind else _LATEST)
    if checkpoint:
        from trading.checkpoint import stored_flags

        flags |= {
            name: value for name, value in stored_flags(checkpoint).items() if not was_typed(name)
        }

    config = RunConfig.from_flags(flags)
    bars, settings = config.bars(), config.settings
    plan(len(bars), settings)  # too few bars are refused before anything slow
    with on_gpu():
        prepare([settings.architecture])
        run, folder = _walk_forward(config, bars, checkpoint, tune)

    windows = {
        name: {metric: column.tolist() for metric, column in evaluation.metrics._asdict().items()}
        for name, evaluation in run.evaluations.items()
    }
    rounds = [round_._asdict() for round_ in run.rounds]
    write_json(folder / "results.json", config.json_fields | {"rounds": rounds, "windows": windows})
    plots.save(plots.equity(run, settings, str(config.source)), folder / "equity.png")
    plots.save(plots.learning(run, settings), folder / "learning.png")
    _print_means(run)
    click.echo(f"\nresults.json, equity.png and learning.png are in {str(folder)!r}")


def _walk_forward(
    config: RunConfig, bars: Bars, checkpoint: Path | None, tune: bool
) -> tuple[Run, Path]:
    from trading.checkpoint import Checkpoints
    from trading.market import Market
    from trading.trainer import Trainer

    settings = config.settings
    trainer = Trainer(Market.from_bars(bars, settings), settings)
    checkpoints = Checkpoints(bars, settings, config.source.origin)
    if checkpoint:
        checkpoints.restore(trainer, checkpoint)
    folder = checkpoint.parent if checkpoint else new_folder(config.out)
    width, variant = settings.architecture.state_width, trainer.kernels.variant
    click.echo(f"{len(bars):,} bars, states {width} wide, weights loaded by {variant}")
    if tune and not trainer.finished:
        report_tuning(trainer.tune)
    click.echo(f"Checkpoints go in {str(folder)!r}\n")

    is_curious = settings.curiosity > 0
    click.echo("round     loss   gradient   reward   Sharpe ahead" + is_curious * "   model error")
    while not trainer.finished:
        if len(trainer.rounds) % settings.rounds == 0:
            checkpoints.save(trainer, folder / _FOLD_START)
        checkpoints.save(trainer, folder / _LATEST)
        try:
            loss, gradient, reward, sharpe, model_error = trainer.play_round()
        except GradientCollapse as error:
            raise GradientCollapse(
                f"{error}\nGo on from before that round: train --resume {quote(str(folder))}, with "
                "a lower --learning-rate. If it halts again, or stops trading, add --rewind."
            ) from None
        row = f"{len(trainer.rounds):5} {loss:8.4f} {gradient:10.2e} {reward:+8.4f} {sharpe:+14.4f}"
        click.echo(row + is_curious * f"{model_error:14.4f}")
    checkpoints.save(trainer, folder / _LATEST)
    return trainer.finish(), folder


def _print_means(run: Run) -> None:
    windows, steps = run.evaluations["policy"].returns.shape
    click.echo(f"\nOut of sample: the mean of {windows} windows of {steps} bars")
    click.echo(" " * 12 + "".join(f"{name:>14}" for name in run.evaluations))
    for index, metric in enumerate(Metrics._fields):
        means = (evaluation.metrics[index].mean() for evaluation in run.evaluations.values())
        click.echo(f"{metric:12}" + "".join(f"{mean:14.4g}" for mean in means))
