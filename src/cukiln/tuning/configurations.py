"""The space that `tune` was given: its checked values, and its configurations by name."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cukiln.errors import InputError
from cukiln.operators.definition import SETTINGS
from cukiln.runtime.arguments.layouts import dtype_name

if TYPE_CHECKING:  # since a stored result needs no NumPy
    from cukiln.tuning.search.space import Point, Space

Configuration = dict[str, Any]  # a value for each of the space's parameters, in their order
Choices = dict[str, list[Any]]

MOST_VALUES = 100_000  # of one parameter


def tuning_error(kernel: str, evidence: str, *fix: str) -> InputError:
    summary = f"The search for {kernel} is not well defined"
    return InputError(summary, cause="invalid-tuning", evidence=evidence, fix=fix)


def configuration_text(configuration: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in configuration.items())


def configuration_at(space: "Space", point: "Point") -> Configuration:
    return dict(zip(space.names, space.values_at(point), strict=True))


def checked_choices(kernel: str, space: object) -> Choices:
    """Returns each parameter's values, as numbers, texts, or the shapes that a launch takes."""
    if not isinstance(space, Mapping) or not space:
        evidence = "Its space is empty." if space in ({}, None) else "Its space is no dict."
        raise tuning_error(kernel, evidence, 'write space={"TILE": [16, 32, 64]}')
    choices = {}
    for name, given in space.items():
        if not isinstance(name, str) or not (name.isidentifier() and name.isascii()):
            raise tuning_error(kernel, f"{name!r:.100} is no name.", "use a C identifier")
        if isinstance(given, (str, Mapping)) or not isinstance(given, Iterable):
            raise tuning_error(kernel, f"{name} has no list of values.", f"write [{given!r:.100}]")
        listed_values = itertools.islice(given, MOST_VALUES + 1)
        values = [_plain_value(kernel, name, value) for value in listed_values]
        if not 0 < len(values) <= MOST_VALUES:
            evidence = (
                f"{name} has too many values."
                if values
                else f"Its space is empty, as {name} has no value."
            )
            raise tuning_error(kernel, evidence, f"give it from 1 to {MOST_VALUES:,} values")
        # A set has no order of its own, and one of texts changes from process to process.
        choices[name] = list(
            dict.fromkeys(
                sorted(values, key=repr) if isinstance(given, (set, frozenset)) else values
            )
        )
    return choices


def _plain_value(kernel: str, name: str, value: Any) -> Any:
    value = value.item() if hasattr(value, "__array_interface__") and value.shape == () else value
    if isinstance(value, (bool, str)) or (value is None and name in SETTINGS):
        return value
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, (tuple, list)) and name in SETTINGS:
        return tuple(_plain_value(kernel, name, extent) for extent in value)
    if dtype := dtype_name(value):
        return dtype
    evidence = f"{name} cannot be {value!r:.100}."
    raise tuning_error(kernel, evidence, "give a number, a bool, a dtype or C++ text")


def empty_space_error(kernel: str, space: "Space", call: str = "") -> InputError:
    evidence = f"Its space is empty, as where allows none of {space.combinations:,} configurations"
    return tuning_error(
        kernel, f"{evidence}{call and f' for {call}'}.", "loosen where", "add values"
    )
