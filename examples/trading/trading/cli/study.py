"""`study`: whether the pipeline finds a signal that is there, and none that is not."""

from dataclasses import asdict, replace
from typing import Any

import click

from trading.cli.device import on_gpu, prepare
from trading.cli.options import Request, shared_options
from trading.folds import plan
from trading.saving import new_folder, write_json
from trading.study import earnings, summarise
from trading.synthetic import generate


@click.command()
@click.option("--seeds", type=click.IntRange(2), default=10, help="How many, counted from 0.")
@shared_options(without=["data", "seed"])
def study(seeds: int, **flags: Any) -> None:
    """Train with each seed, on the planted signal and on pure noise, and give intervals."""
    request = Request.of(flags)
    plan(len(request.bars()), request.settings)
    results: dict[str, Any] = {"settings": asdict(request.settings)}
    with on_gpu():
        prepare([request.settings.architecture])
        path = new_folder(request.out) / "study.json"
        for name, signal in {"planted": request.signal, "noise": 0.0}.items():
            click.echo(f"\nSignal {signal:g}: basis points a bar, out of sample")
            earned = [_earn(request, seed, signal) for seed in range(seeds)]
            intervals = summarise(earned)
            for what, (mean, low, high) in intervals.items():
                click.echo(f"{what:25} {mean:+.3f}, 95% interval {low:+.3f} to {high:+.3f}")
            summary = {what: it._asdict() for what, it in intervals.items()}
            results[name] = {"signal": signal, "seeds": earned, "intervals": summary}
            write_json(path, results)
    click.echo(f"\nEach seed's figures are in {str(path)!r}")


def _earn(request: Request, seed: int, signal: float) -> dict[str, float]:
    from trading.market import Market
    from trading.trainer import Trainer

    settings = replace(request.settings, seed=seed)
    bars = generate(request.count, seed, signal=signal)
    earned = earnings(Trainer(Market.of(bars, settings), settings).finish(), bars, settings)
    click.echo(f"  seed {seed}: {earned['policy']:+.3f}")
    return earned
