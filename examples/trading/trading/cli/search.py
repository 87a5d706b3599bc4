"""`search`: looks for good sizes and rates."""

from typing import Any

import click

from trading import search as swarm
from trading.cli.device import on_gpu, prepare
from trading.cli.options import Request, shared_options
from trading.errors import InputError, TradingError
from trading.folds import first_boundary, plan
from trading.results import Metrics
from trading.saving import new_folder, write_json
from trading.settings import Settings, flag

_MIB = 2**20


@click.command()
@click.option("--trials", type=click.IntRange(1), default=16, help="Any number.")
@click.option("--memory", type=click.IntRange(1), help="MiB for a trial, if less than is free.")
@shared_options(without=[*swarm.SIZES, *swarm.RATES])
def search(trials: int, memory: int | None, **flags: Any) -> None:
    """Search for sizes and rates by particle swarm.

    It walks forward within the first half of the bars, so what `train` trades stays unseen.
    """
    request = Request.of(flags)
    bars = request.bars()
    bars = bars.head(first_boundary(len(bars)))
    try:
        plan(len(bars), request.settings)
    except InputError as error:
        raise InputError(f"The search has only the first half of the bars. {error}") from None

    with on_gpu():
        from trading import gpu
        from trading.market import Market
        from trading.trainer import Trainer

        def evaluate(settings: Settings) -> Metrics:
            return Trainer(market, settings).finish().evaluations["policy"].metrics

        limit = min(gpu.free_bytes(), memory * _MIB) if memory else gpu.free_bytes()
        market = Market.of(bars, request.settings)
        path, done = new_folder(request.out) / "trials.json", []
        for trial in swarm.search(
            request.settings,
            trials,
            bars=len(bars),
            memory_bytes=limit,
            prepare=prepare,
            evaluate=evaluate,
        ):
            done.append(trial)
            write_json(path, request.record | {"trials": list(map(_record, done))})
            outcome = f"{trial.total:+.4f}" if trial.score else trial.outcome
            size = f"{trial.estimated_bytes / _MIB:,.0f} MiB"
            click.echo(f"{len(done):4} {outcome:>9} {size:>10}  {_flags(trial)}")

    best = max(done, key=lambda it: it.total)
    if not best.score:
        raise TradingError(f"Every trial collapsed, or needed over {limit / _MIB:,.0f} MiB.")
    terms = ", ".join(f"{name} {it:+.4f}" for name, it in best.score._asdict().items())
    click.echo(f"\nThe best scores {best.total:+.4f}: {terms}")
    click.echo(f"Give train this run's flags, and: {_flags(best)}")
    click.echo(f"Every trial is in {str(path)!r}")


def _flags(trial: swarm.Trial) -> str:
    return " ".join(f"{flag(name)} {value:g}" for name, value in trial.choices.items())


def _record(trial: swarm.Trial) -> dict[str, Any]:
    score = trial.score and {"total": trial.total, **trial.score._asdict()}
    facts = {"estimated_bytes": trial.estimated_bytes, "outcome": trial.outcome, "score": score}
    return trial.choices | facts
