"""Rules, which define an operator or a tuned kernel: constants, or functions of named values."""

import inspect
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from cukiln.errors import InputError, nearest

# Makes the error for a rule's owner, from evidence and fixes.
ErrorMaker = Callable[..., InputError]


class Rule:
    """A constant, or a function of the values that its parameters name.

    Call it with a value for each of the `known` names, in their order.

    Attributes:
        needs: The names that it asks for.
        function: Gives its result from just those values, by position.
    """

    def __init__(
        self, make_error: ErrorMaker, what: str, definition: Any, known: Sequence[str]
    ) -> None:
        self._what = what
        self.is_constant = not callable(definition)
        self.needs = [] if self.is_constant else _names_in(make_error, what, definition, known)
        self.function: Callable[..., Any] = (
            (lambda: definition) if self.is_constant else _by_position(definition, self.needs)
        )
        self._positions = [known.index(name) for name in self.needs]

    def __call__(self, values: Sequence[Any]) -> Any:
        return self.function(*self.arguments_in(values))

    def run_for(self, owner: str, values: Sequence[Any]) -> Any:
        """Calls the rule. If it raises, a note on the error says which rule, and with what."""
        try:
            return self(values)
        except Exception as error:
            given = ", ".join(map("{}={!r}".format, self.needs, self.arguments_in(values)))
            error.add_note(f"In the rule for {self._what} of {owner}, with {given or 'nothing'}")
            raise

    def arguments_in(self, values: Sequence[Any]) -> list[Any]:
        return [values[position] for position in self._positions]


def _names_in(make_error: ErrorMaker, what: str, function: Any, known: Sequence[str]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        evidence = f"The function for {what} does not say which parameters it takes."
        raise make_error(evidence, "wrap it in a lambda that names them") from None
    for parameter in parameters:
        if parameter.name not in known and parameter.default is parameter.empty:
            offered = f"only {list(known)}" if known else "nothing to take"
            evidence = f"The function for {what} takes {parameter.name}, and has {offered}."
            raise make_error(evidence, nearest(parameter.name, known))
    return [parameter.name for parameter in parameters if parameter.name in known]


def _by_position(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """Returns the function itself if those are its first parameters, since keywords are slower."""
    if isinstance(function, FunctionType):
        positional = function.__code__.co_varnames[: function.__code__.co_argcount]
        if list(positional[: len(names)]) == names:
            return function
    return lambda *values: function(**dict(zip(names, values, strict=True)))


def definition_error(name: object, evidence: str, *fix: str) -> InputError:
    summary = f"The operator {name} is not well defined"
    return InputError(summary, cause="invalid-operator", evidence=evidence, fix=fix)


def require_qualified(name: object) -> str:
    """Returns a name that a user gave for a PyTorch operator."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        evidence = "Its name is not namespace::op."
        raise definition_error(name, evidence, 'write it as "my_package::scale"')
    return name
