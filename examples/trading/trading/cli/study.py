"""`study`: whether the pipeline finds a signal that is there, and none that is not."""

from dataclasses import replace
from typing import Any

import click

from trading.bars import Bars
from trading.cli.device import on_gpu, prepare
from trading.cli.options import RunConfig, shared_options
from trading.errors import GradientCollapse
from trading.folds import plan
from trading.output import new_folder, write_json
from trading.settings import Settings
from trading.study import earnings, summarise
from trading.synthetic import generate


@click.command()
@click.option("--seeds", type=click.IntRange(2), default=10, help="How many, counted from 0.")
@shared_options(without=["data", "bar_seconds", "seed"])
def study(seeds: int, **flags: Any) -> None:
    """Train with each seed, on the planted signal and on pure noise, and give intervals."""
    config = RunConfig.from_flags(flags)
    plan(len(config.bars()), config.settings)
    results = config.json_fields
    del results["settings"]["seed"]
    with on_gpu():
        prepare([config.settings.architecture])
        path = new_folder(config.out) / "study.json"
        for name, signal in {"planted": flags["signal"], "noise": 0.0}.items():
            click.echo(f"\nSignal {signal:g}: basis points a bar, out of sample")
            earned: list[dict[str, float]] = []
            results[name] = {"seeds": earned}
            for seed in range(seeds):
                bars = generate(flags["bars"], seed, signal=signal)
                earned.append(_figures(replace(config.settings, seed=seed), bars))
                write_json(path, results)
                click.echo(f"  seed {seed}: {earned[-1]['policy']:+.3f}")
            intervals = summarise(earned)
            results[name]["intervals"] = {
                figure: interval._asdict() for figure, interval in intervals.items()
            }
            write_json(path, results)
            for figure, (mean, low, high) in intervals.items():
                click.echo(f"{figure:25} {mean:+.3f}, 95% interval {low:+.3f} to {high:+.3f}")
    click.echo(f"\nEach seed's figures are in {str(path)!r}")


def _figures(settings: Settings, bars: Bars) -> dict[str, float]:
    """Returns a run's earnings. With curiosity, it also makes the same run without, to compare."""
    from trading.market import Market
    from trading.trainer import Trainer

    market = Market.from_bars(bars, settings)

    def earned_with(settings: Settings) -> dict[str, float]:
        try:
            return earnings(Trainer(market, settings).finish(), bars)
        except GradientCollapse as error:
            message = f"Seed {settings.seed}: {error} Lower --learning-rate."
            raise GradientCollapse(message) from None

    earned = earned_with(settings)
    if settings.curiosity:
        incurious = earned_with(replace(settings, curiosity=0.0))
        earned["policy over no curiosity"] = earned["policy"] - incurious["policy"]
    return earned
