"""Fields of a dataclass that are also flags of the command, each with its help and its range."""

from dataclasses import Field, field, fields
from typing import Any, TypeVar

from trading.errors import InputError

Number = TypeVar("Number", int, float)


def number(default: Number, low: Number, high: Number, meaning: str) -> Number:
    return field(default=default, metadata={"range": (low, high), "meaning": meaning})


def switch(meaning: str) -> bool:
    return field(default=False, metadata={"range": (False, True), "meaning": meaning})


def flag_fields(dataclass: Any) -> dict[str, Field[Any]]:
    return {setting.name: setting for setting in fields(dataclass) if setting.metadata}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_ranges(values: Any) -> None:
    for name, setting in flag_fields(values).items():
        value, (low, high) = getattr(values, name), setting.metadata["range"]
        if not low <= value <= high:
            raise InputError(f"{flag(name)} must be from {low} to {high}, not {value}")
