"""Writes small Python functions for one operator, as `dataclasses` writes a class's methods.

A launch takes a few microseconds, and loops over a call's arguments would take as long again. So
the steps that run at every call are spelt out for the operator's own parameters. A value is held in
the variable `v0`, `v1` and so on, by its position, and no text of the user's enters the code.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cukiln.operators.definition import Definition

Run = Callable[..., Any]  # it takes a call's inputs, by position

_DTYPE = "{0} is not None and {0}.dtype, "
# As in C++, an int's value decides whether its type has 32 bits, 64, or 64 and no sign.
_NUMBER_TYPE = "({0} if {0} >= 0 else ~{0}).bit_length() // 32 if type({0}) is int else type({0}), "


class Unroller:
    """Names the variables of one operator's calls, and makes functions from lines that use them."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.inputs = self.listed(definition.inputs)

    def variable(self, name: str) -> str:
        return f"v{self._definition.names.index(name)}"

    def listed(self, names: Iterable[str]) -> str:
        """Returns their variables, each followed by a comma, as arguments or a tuple's items."""
        return "".join(self.for_each("{0}, ", names))

    def for_each(self, expression: str, names: Iterable[str]) -> list[str]:
        """Returns the expression for each of the names, with its variable in place of `{0}`."""
        return [expression.format(self.variable(name)) for name in names]

    def types_of(self, names: Iterable[str]) -> str:
        """Returns expressions, as `listed` does, for what a template sees of those inputs."""
        return "".join(
            (_DTYPE if name in self._definition.arrays else _NUMBER_TYPE).format(
                self.variable(name)
            )
            for name in names
        )

    def returned(self, names: Iterable[str]) -> str:
        """Returns the statement that gives None, one value or a tuple, as an operator does."""
        return f"return {self.listed(names).removesuffix(', ')}"

    def function(self, lines: Iterable[str], names: Mapping[str, object], first: str = "") -> Run:
        """Returns a function of any `first` parameters and the inputs. `names` are its globals."""
        source = "\n    ".join([f"def run({first}{self.inputs}):", *lines])
        namespace: dict[str, Any] = dict(names)
        exec(compile(source, f"<cukiln: {self._definition.name}>", "exec"), namespace)
        run: Run = namespace["run"]
        return run
