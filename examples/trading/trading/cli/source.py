"""Where a run's bars come from: a generator, a file of bars, or order books."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from trading.bars import Bars
from trading.books.paths import names_books
from trading.errors import InputError
from trading.files import read_bars
from trading.settings import Settings
from trading.synthetic import generate


@dataclass(frozen=True)
class Generated:
    count: int
    signal: float

    @property
    def origin(self) -> dict[str, Any]:
        return {"bars": self.count, "signal": self.signal}

    def __str__(self) -> str:
        return f"{self.count:,} generated bars with a planted signal of {self.signal:g}"

    def bars(self, settings: Settings) -> Bars:
        return generate(self.count, settings.seed, signal=self.signal)


@dataclass(frozen=True)
class BarFile:
    path: Path

    @property
    def origin(self) -> dict[str, Any]:
        return {"data": str(self.path.absolute())}

    def __str__(self) -> str:
        return ascii(self.path.name)

    def bars(self, settings: Settings) -> Bars:
        bars = read_bars(self.path)
        if settings.architecture.order_flow and bars.flow is None:
            raise InputError(
                f"--order-flow takes the columns buy_volume, sell_volume, bid_size and ask_size, "
                f"and {self.path} has none of them."
            )
        return bars


@dataclass(frozen=True)
class OrderBooks:
    paths: list[Path]
    bar_seconds: float

    @property
    def origin(self) -> dict[str, Any]:
        paths = [str(path.absolute()) for path in self.paths]
        return {"data": paths if len(paths) > 1 else paths[0], "bar_seconds": self.bar_seconds}

    def __str__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"{self.bar_seconds:g}-second bars of {self.paths[0].absolute().name!a}{more}"

    def bars(self, settings: Settings) -> Bars:
        from trading.books.reader import read_books

        if settings.architecture.order_flow:
            from trading.books.imbalance import imbalance

            return read_books(self.paths, self.bar_seconds, imbalance=imbalance)
        click.echo("The agent sees the order books' levels only if you add --order-flow.")
        return read_books(self.paths, self.bar_seconds)


# Each one's `origin` holds the flags that it stands for, by their names in Python.
Source = Generated | BarFile | OrderBooks


def source_of(flags: dict[str, Any]) -> Source:
    data = flags.get("data") or []
    paths = list(map(Path, [data] if isinstance(data, str) else data))
    if not paths:
        return Generated(flags["bars"], flags["signal"])
    if not (others := [path for path in paths if not names_books(path)]):
        return OrderBooks(paths, flags["bar_seconds"])
    if len(paths) > 1:
        raise InputError(
            f"Only order books can be joined, and {others[0]} is no folder, .dbn or .dbn.zst file."
        )
    return BarFile(paths[0])
