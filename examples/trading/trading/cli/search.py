"""`search`: looks for good sizes and rates."""

from typing import Any

import click

from trading import search as swarm
from trading.algorithms import ALGORITHMS
from trading.cli.device import on_gpu, prepare
from trading.cli.options import RunConfig, shared_options
from trading.errors import InputError, TradingError
from trading.flags import flag
from trading.folds import first_boundary, plan
from trading.output import new_folder, write_json
from trading.results import Metrics
from trading.settings import Settings

_MIB = 2**20


@click.command()
@click.option("--trials", type=click.IntRange(1), default=16, help="Any number.")
@click.option("--memory", type=click.IntRange(1), help="MiB for a trial, if less than is free.")
@shared_options(without=[name for settings in ALGORITHMS.values() for name in settings.searched])
def search(trials: int, memory: int | None, **flags: Any) -> None:
    """Search for sizes and rates by particle swarm.

    It walks forward within the first half of the bars, so what `train` trades stays unseen.
    """
    config = RunConfig.from_flags(flags)
    bars = config.bars()
    bars = bars.head(first_boundary(len(bars)))
    try:
        plan(len(bars), config.settings)
    except InputError as error:
        raise InputError(f"The search has only the first half of the bars. {error}") from None

    with on_gpu():
        from trading import gpu
        from trading.market import Market
        from trading.trainer import Trainer

        def evaluate(settings: Settings) -> Metrics:
            return Trainer(market, settings).finish().evaluations["policy"].metrics

        limit = min(gpu.free_bytes(), memory * _MIB) if memory else gpu.free_bytes()
        market = Market.from_bars(bars, config.settings)
        path, finished = new_folder(config.out) / "trials.json", []
        for trial in swarm.search(
            config.settings,
            trials,
            bars=len(bars),
            memory_bytes=limit,
            prepare=prepare,
            evaluate=evaluate,
        ):
            finished.append(trial)
            write_json(path, config.json_fields | {"trials": list(map(_json_of, finished))})
            outcome = f"{trial.total:+.4f}" if trial.score else trial.outcome
            size = f"{trial.estimated_bytes / _MIB:,.0f} MiB"
            click.echo(f"{len(finished):4} {outcome:>9} {size:>10}  {_flags(trial)}")

    best = max(finished, key=lambda trial: trial.total)
    if not best.score:
        raise TradingError(f"Every trial collapsed, or needed over {limit / _MIB:,.0f} MiB.")
    terms = ", ".join(f"{name} {term:+.4f}" for name, term in best.score._asdict().items())
    click.echo(f"\nThe best scores {best.total:+.4f}: {terms}")
    click.echo(f"Give train this run's flags, and: {_flags(best)}")
    click.echo(f"Every trial is in {str(path)!r}")


def _flags(trial: swarm.Trial) -> str:
    return " ".join(f"{flag(name)} {value:g}" for name, value in trial.choices.items())


def _json_of(trial: swarm.Trial) -> dict[str, Any]:
    score = trial.score and {"total": trial.total, **trial.score._asdict()}
    facts = {"estimated_bytes": trial.estimated_bytes, "outcome": trial.outcome, "score": score}
    return trial.choices | facts
