"""What a user says about an operator, in the names of the kernel's parameters."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from cukiln.errors import InputError, nearest


class Rule:
    """A constant, or a function of the values that its parameters name."""

    def __init__(self, operator: str, what: str, given: Any, known: Collection[str]) -> None:
        self._given, self.needs = given, []
        self._is_function = callable(given)
        try:
            parameters = inspect.signature(given).parameters if self._is_function else {}
        except ValueError:
            evidence = f"The function for {what} does not say which parameters it takes."
            raise refusal(operator, evidence, "wrap it in a lambda that names them") from None
        for it in parameters.values():
            if it.name in known:
                self.needs.append(it.name)
            elif it.default is it.empty:
                evidence = f"The function for {what} takes {it.name}, and has only {list(known)}."
                raise refusal(operator, evidence, nearest(it.name, known))

    def __call__(self, values: Mapping[str, Any]) -> Any:
        if not self._is_function:
            return self._given
        return self._given(**{it: values[it] for it in self.needs})


def refusal(name: str, evidence: str, *fix: str) -> InputError:
    summary = f"The operator {name} is not well defined"
    return InputError(summary, cause="invalid-operator", evidence=evidence, fix=fix)
