"""The flags that the commands share, and the bars and settings that they stand for."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click

from trading.algorithms import ALGORITHMS
from trading.bars import Bars
from trading.cli.source import OrderBooks, Source, source_of
from trading.errors import InputError
from trading.flags import flag, flag_fields
from trading.settings import Settings

Command = TypeVar("Command", bound=Callable[..., None])
_PATH = click.Path(path_type=Path)

# The flags that suit only one source of bars.
_SOURCES = {"bars": "generated bars", "signal": "generated bars", "bar_seconds": "order books"}


def _algorithms_with(name: str) -> list[str]:
    return [algorithm for algorithm, settings in ALGORITHMS.items() if name in settings.flags]


def _setting_options() -> Iterator[tuple[str, dict[str, Any]]]:
    for settings in ALGORITHMS.values():
        for name, field in (flag_fields(settings.architecture) | flag_fields(settings)).items():
            owners = _algorithms_with(name)
            only = f" Only for {' and '.join(owners)}." if len(owners) < len(ALGORITHMS) else ""
            kind = {"is_flag": True} if field.default is False else {"default": field.default}
            yield name, {"help": field.metadata["meaning"] + only, **kind}


_OPTIONS: dict[str, dict[str, Any]] = {
    "algorithm": {
        "type": click.Choice(list(ALGORITHMS), case_sensitive=False),
        "default": "dqn",
        "help": "How the agent learns.",
    },
    "data": {
        "type": _PATH,
        "multiple": True,
        "help": "Bars in CSV or Parquet. Or Databento's order books: a file or a folder, and then "
        "it may be repeated. The default is generated bars.",
    },
    "bar_seconds": {"default": 1.0, "help": "The length of the bars made from order books."},
    "bars": {"default": 200_000, "help": "How many bars to generate."},
    "signal": {"default": 0.25, "help": "Their planted drift, over their noise. 0 is pure noise."},
    "out": {"type": _PATH, "help": "An empty folder for the results. The default is in runs/."},
    **dict(_setting_options()),
}


def shared_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for name, attributes in reversed(_OPTIONS.items()):
            if name not in without:
                command = click.option(flag(name), **attributes)(command)
        return command

    return decorate


def was_typed(name: str) -> bool:
    """Says whether the flag was on the command line, and so is not just a default."""
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


@dataclass(frozen=True)
class RunConfig:
    """What the shared flags ask for: the settings, the bars and the folder for the results."""

    settings: Settings
    source: Source
    out: Path | None

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> "RunConfig":
        algorithm, source = flags["algorithm"], source_of(flags)
        for name in filter(was_typed, flags):
            if name in _SOURCES and name not in source.origin:
                raise InputError(f"{flag(name)} is for {_SOURCES[name]}, and not for {source}.")
            if (owners := _algorithms_with(name)) and algorithm not in owners:
                raise InputError(f"{flag(name)} is for {owners[0]}, and not for {algorithm}.")

        settings = ALGORITHMS[algorithm].with_flags(flags)
        if isinstance(source, OrderBooks) and settings.architecture.order_flow:
            architecture = replace(settings.architecture, order_book=True)
            settings = replace(settings, architecture=architecture)
        return cls(settings, source, flags["out"])

    @property
    def json_fields(self) -> dict[str, Any]:
        """The fields that every command's JSON file starts with."""
        settings = {"algorithm": self.settings.architecture.algorithm, **asdict(self.settings)}
        return {"origin": self.source.origin, "settings": settings}

    def bars(self) -> Bars:
        return self.source.bars(self.settings)
