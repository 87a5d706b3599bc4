"""The flags that the commands share, and the bars and settings that they stand for."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import click

from trading.architecture import Architecture
from trading.bars import Bars
from trading.errors import InputError
from trading.files import read_bars
from trading.settings import Settings, flag, numbers
from trading.synthetic import generate

Command = TypeVar("Command", bound=Callable[..., None])
_PATH = click.Path(path_type=Path)

_OPTIONS: dict[str, dict[str, Any]] = {
    "data": {"type": _PATH, "help": "Bars in CSV or Parquet. The default is generated ones."},
    "bars": {"default": 200_000, "help": "How many bars to generate."},
    "signal": {"default": 0.25, "help": "Their planted drift, over their noise. 0 is pure noise."},
    "out": {"type": _PATH, "help": "An empty folder for the results. The default is in runs/."},
    "order_flow": {"is_flag": True, "help": "Add the order-flow features to the state."},
    "branching": {"is_flag": True, "help": "Also choose between market and limit orders."},
    "hidden": {"default": Architecture.hidden, "help": "Units in a layer: a multiple of 16."},
    "atoms": {"default": Architecture.atoms, "help": "Returns in a C51 distribution."},
    **{it.name: {"default": it.default, "help": it.metadata["meaning"]} for it in numbers()},
}


def shared_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for name, keys in reversed(_OPTIONS.items()):
            if name not in without:
                command = click.option(flag(name), **keys)(command)
        return command

    return decorate


def was_typed(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


@dataclass(frozen=True)
class Request:
    settings: Settings
    out: Path | None
    data: Path | None
    count: int
    signal: float

    @classmethod
    def of(cls, flags: dict[str, Any]) -> "Request":
        def among(kind: type) -> dict[str, Any]:
            return {it.name: flags[it.name] for it in fields(kind) if it.name in flags}

        for name in ("bars", "signal"):
            if flags.get("data") and was_typed(name):
                raise InputError(f"{flag(name)} is for generated bars, and not for --data.")
        settings = Settings(Architecture(**among(Architecture)), **among(Settings))
        data = Path(flags["data"]) if flags.get("data") else None
        return cls(settings, flags["out"], data, flags["bars"], flags["signal"])

    @property
    def origin(self) -> dict[str, Any]:
        """The flags that give the bars."""
        if self.data:
            return {"data": str(self.data.absolute())}
        return {"bars": self.count, "signal": self.signal}

    @property
    def record(self) -> dict[str, Any]:
        return {"origin": self.origin, "settings": asdict(self.settings)}

    @property
    def source(self) -> str:
        if self.data:
            return ascii(self.data.name)
        return f"{self.count:,} generated bars with a planted signal of {self.signal:g}"

    def bars(self) -> Bars:
        if self.data is None:
            return generate(self.count, self.settings.seed, signal=self.signal)
        bars = read_bars(self.data)
        if self.settings.architecture.order_flow and bars.flow is None:
            raise InputError(
                f"--order-flow takes the columns buy_volume, sell_volume, bid_size and ask_size, "
                f"and {self.data} has none of them."
            )
        return bars
