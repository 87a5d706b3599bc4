"""An operator's gradients."""

from collections.abc import Callable, Mapping
from typing import Any

from cukiln.interop.torch.operator import Operator
from cukiln.interop.torch.rules import Rule, refusal
from cukiln.runtime.keywords import python_name


class Backward:
    """Saves only what the user's function names."""

    def __init__(self, operator: Operator, function: Callable[..., Any]) -> None:
        if operator.mutated:
            raise refusal(
                operator.name,
                f"PyTorch has no backward for an operator that mutates {operator.mutated[0]}.",
                "declare it const, or leave it out of mutates=, if it is only read",
                "write the result to an output",
            )
        self._operator = operator
        self._forward = [*operator.inputs, *operator.outputs]
        self._gradients = [f"grad_{it}" for it in operator.outputs]
        self._rule = Rule(operator.name, "backward", function, self._forward + self._gradients)
        is_tensor = {*operator.tensors, *operator.outputs}.__contains__
        self._tensors = list(filter(is_tensor, self._rule.needs))
        self._numbers = [it for it in self._rule.needs if it in self._forward and not is_tensor(it)]

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        made = output if isinstance(output, tuple) else (output,)
        values = dict(zip(self._forward, (*inputs, *made), strict=True))
        ctx.save_for_backward(*(values[it] for it in self._tensors))
        ctx.numbers = {it: values[it] for it in self._numbers}

    def compute(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        names = self._tensors + self._gradients
        found = self._rule(
            ctx.numbers | dict(zip(names, (*ctx.saved_tensors, *gradients), strict=True))
        )
        if isinstance(found, Mapping):
            found = {python_name(key): it for key, it in found.items()}
        inputs, tensors = self._operator.inputs, self._operator.tensors
        needed = {it for it, needs in zip(inputs, ctx.needs_input_grad, strict=True) if needs}
        if not isinstance(found, Mapping) or not needed <= found.keys() <= set(tensors):
            gave = list(found) if isinstance(found, Mapping) else f"a {type(found).__name__}"
            raise refusal(
                self._operator.name,
                f"Its backward returned {gave}, and the gradients of {sorted(needed)} are needed.",
                f"return a dict with keys among {tensors}, and None for a gradient of zero",
            )
        return tuple(found.get(it) for it in inputs)
