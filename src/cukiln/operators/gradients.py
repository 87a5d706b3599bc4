"""The user's backward function, which is the same for every framework."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from cukiln.operators.rules import Rule, definition_error
from cukiln.runtime.arguments.keywords import python_name

WRITE_FIX = "write the result to an output, and give backward="


class Backward:
    """Calls the function with the values that it names, and checks what it returns.

    Attributes:
        is_given: Whether there is a function. If not, it ignores every output.
        saved_arrays: The inputs and outputs that it names, and that are arrays.
        saved_numbers: The other inputs that it names.
        ignored: The outputs whose gradient it does not name.
    """

    def __init__(
        self,
        operator: str,
        function: Callable[..., Any] | None,
        inputs: Sequence[str],
        arrays: list[str],
        outputs: Sequence[str],
    ) -> None:
        self.is_given = function is not None
        if self.is_given and not callable(function):
            evidence = "Its backward is no function."
            raise definition_error(operator, evidence, 'write lambda grad_y, x: {"x": ...}')
        self._operator, self._arrays = operator, arrays
        known = [*inputs, *outputs, *(f"grad_{name}" for name in outputs)]
        self._rule = rule = Rule(
            partial(definition_error, operator),
            "backward",
            function or dict.fromkeys(arrays),
            known,
        )
        self.saved_arrays = [name for name in rule.needs if name in (*arrays, *outputs)]
        self.saved_numbers = [name for name in rule.needs if name in {*inputs} - {*arrays}]
        self.ignored = [name for name in outputs if f"grad_{name}" not in rule.needs]

    def __call__(
        self, saved: Mapping[str, Any], gradients: Mapping[str, Any], needed: Collection[str]
    ) -> dict[str, Any]:
        """Takes the outputs' gradients by name, and returns those of the inputs in the same way."""
        values = {**saved, **{f"grad_{name}": gradient for name, gradient in gradients.items()}}
        result = self._rule.function(*(values[name] for name in self._rule.needs))
        if isinstance(result, Mapping):
            result = {python_name(key): gradient for key, gradient in result.items()}
        if not isinstance(result, dict) or not {*needed} <= result.keys() <= {*self._arrays}:
            shown = list(result) if isinstance(result, dict) else f"a {type(result).__name__}"
            raise definition_error(
                self._operator,
                f"Its backward returned {shown}, and the gradients of {sorted(needed)} are needed.",
                f"return a dict with keys among {self._arrays}, and None for a gradient of zero",
            )
        return result

    def explain_ignored(self, output: str, detached: str) -> tuple[str, str]:
        """Returns the evidence and the fixes for a gradient that has reached an ignored output.

        `detached` is how the framework makes that output a constant.
        """
        evidence, fix = "the operator has no backward", "define it with backward="
        if self.is_given:
            evidence = f"backward does not take grad_{output}"
            fix = f"add grad_{output} to backward"
        return (
            f"A gradient reached the output {output}, and {evidence}.",
            f"{fix}\nuse {detached}, if it needs no gradient",
        )


def explain_write(array: str) -> tuple[str, str]:
    """Returns the evidence and the fix for a gradient that has reached a mutated array."""
    return f"A gradient reached {array}, and cannot pass the kernel's write to it.", WRITE_FIX
