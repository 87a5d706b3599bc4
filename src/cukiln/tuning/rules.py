"""The rules that `tune` was given: `where`, `key`, `expect`, and those for the launch."""

import inspect
import itertools
import json
import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from cukiln.cache.store import digest
from cukiln.errors import listed, nearest
from cukiln.operators.definition import SETTINGS, is_empty
from cukiln.operators.rules import Rule
from cukiln.runtime.arguments.layouts import ArrayLayout
from cukiln.tuning.calls import Key, Outline, array_types, arrays_in
from cukiln.tuning.configurations import (
    Choices,
    Configuration,
    configuration_at,
    empty_space_error,
    tuning_error,
)
from cukiln.tuning.search.space import Space

_PROBES = 512


def names_taken_by(rules: Iterable[object]) -> set[str]:
    """Returns the names that the functions among them ask for, before any `Rule` can be made."""
    functions = (rule for rule in rules if callable(rule) and not inspect.isbuiltin(rule))
    return {name for function in functions for name in inspect.signature(function).parameters}


def space_before_calls(kernel: str, choices: Choices, where: object) -> Space:
    """Returns the space, less what `where` rules out whatever the arguments are."""
    if where is None or not names_taken_by([where]) <= choices.keys():
        return Space(choices)
    rule = Rule(partial(tuning_error, kernel), "where", where, list(choices))
    return Space(choices, partial(rule.run_for, kernel))


class TuningRules:
    """The rules, once the kernel's `parameters` are known.

    Attributes:
        needs: The parameters that `where`, `key` or a setting names.
    """

    def __init__(
        self, kernel: str, choices: Choices, parameters: Collection[str], given: Mapping[str, Any]
    ) -> None:
        """`given` has `where`, `key`, `expect` and the settings, if the user gave them."""
        self.kernel, self.choices, self.parameters = kernel, choices, list(parameters)
        make_error, known = partial(tuning_error, kernel), [*choices, *parameters]
        if both := choices.keys() & self.parameters:
            raise make_error(f"The kernel has a parameter {listed(both)}.", "rename one of the two")
        for name in {"where", "expect"} & given.keys():
            if not callable(given[name]):
                raise make_error(f"Its {name} is no function.", f"write {name}=lambda ...: ...")
        self._where = Rule(make_error, "where", given.get("where", True), known)
        self._key = Rule(make_error, "key", self._as_function(given.get("key")), self.parameters)
        self._has_key = "key" in given
        self.expect = (
            Rule(make_error, "expect", given["expect"], self.parameters)
            if "expect" in given
            else None
        )
        self.settings = {
            name: Rule(make_error, name, given[name] if name in given else _value_of(name), known)
            for name in SETTINGS
            if name in given or name in choices
        }
        rules = self._where, self._key, *self.settings.values()
        self.needs = {name for rule in rules for name in rule.needs if name not in choices}

    def _as_function(self, key: Any) -> Any:
        """Takes a key that is a parameter's name, or a list of them, for those parameters."""
        names = [key] if isinstance(key, str) else key
        if not isinstance(names, (list, tuple)):
            return key
        for name in names:
            if name not in self.parameters:
                evidence = (
                    f"Its key names {name!r:.100}, and the kernel has only {self.parameters}."
                )
                raise tuning_error(self.kernel, evidence, nearest(name, self.parameters))
        return _value_of(*dict.fromkeys(names))

    def space_for(self, outline: Outline) -> Space:
        if self._where.is_constant:
            return Space(self.choices)
        return Space(
            self.choices, lambda values: self._where.run_for(self.kernel, (*values, *outline))
        )

    def allows(self, configuration: Configuration, outline: Outline) -> Any:
        return self._where.run_for(self.kernel, (*configuration.values(), *outline))

    def settings_for(self, configuration: Configuration, outline: Outline) -> dict[str, Any]:
        values = *configuration.values(), *outline
        return {name: rule.run_for(self.kernel, values) for name, rule in self.settings.items()}

    def settings_if_empty(self, outline: Outline) -> dict[str, Any] | None:
        """Returns a launch's settings if no configuration has a block to run, as for no items."""
        space, settings = self.space_for(outline), None
        if (first := space.first()) is None:
            raise empty_space_error(self.kernel, space, str(self.key_of(outline)))
        others = (each for each in self._probes() if self.allows(each, outline))
        for configuration in itertools.chain([configuration_at(space, first)], others):
            if not is_empty((settings := self.settings_for(configuration, outline))["grid"]):
                return None
        return settings

    def key_of(self, outline: Outline) -> Key:
        value = self.key_value(outline)
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            evidence = f"Its key gave {value!r:.100}."
            raise tuning_error(self.kernel, evidence, "return numbers, texts or shapes") from None
        return Key(array_types(self.parameters, outline), value)

    def key_value(self, outline: Outline) -> Any:
        """All that `where` sees is part of it, so that no winner runs a call that it must not."""
        if self._has_key:
            value = self._key.run_for(self.kernel, outline)
        else:
            value = [layout for _, layout in arrays_in(self.parameters, outline)]
        by_name = dict(zip(self.parameters, outline, strict=True))
        seen = [by_name[name] for name in self._where.needs if name in by_name]
        return _plain_key([value, *seen] if seen else value)

    def fingerprint(self, outline: Outline, *also: Configuration) -> str:
        """Returns a digest of what the rules give for one call, and for many configurations.

        Their code would not do, since it changes with Python's version, and not with a global.
        """
        answers = [
            self.allows(configuration, outline)
            and _plain_key([*self.settings_for(configuration, outline).values()])
            for configuration in (*also, *self._probes())
        ]
        return digest(list(self.settings), self.key_of(outline), [each or None for each in answers])

    def _probes(self) -> Iterator[Configuration]:
        lists, draw = list(self.choices.values()), random.Random(0).random
        rows: Iterable[Sequence[Any]] = itertools.product(*lists)
        if math.prod(map(len, lists)) > _PROBES:
            rows = ([each[int(draw() * len(each))] for each in lists] for _ in range(_PROBES))
        return (dict(zip(self.choices, row, strict=True)) for row in rows)


def _value_of(*names: str) -> Any:
    """Returns a rule that gives what it is given for those names."""

    def rule(**values: object) -> object:
        return values[names[0]] if len(names) == 1 else tuple(values.values())

    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    vars(rule)["__signature__"] = inspect.Signature(keywords)
    return rule


def _plain_key(value: Any) -> Any:
    if isinstance(value, ArrayLayout):
        return value.shape
    if isinstance(value, Mapping):
        return _plain_key([value[name] for name in sorted(value)])
    if type(value) in (tuple, list):
        return tuple(map(_plain_key, value))
    if hasattr(value, "__array_interface__") and value.shape == ():
        return value.item()
    return str(value) if isinstance(value, str) else value
