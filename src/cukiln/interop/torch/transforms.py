"""Lets `torch.vmap` and the rest of `torch.func` work on a function."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import torch

from cukiln.interop.torch.backward import Autograd
from cukiln.interop.torch.derivatives import forward_mode_error
from cukiln.operators.definition import Definition
from cukiln.operators.gradients import WRITE_FIX
from cukiln.operators.rules import definition_error
from cukiln.operators.unrolling import Run


def run_item_by_item(
    operator: Run, definition: Definition, batch: Any, axes: Sequence[int | None], *inputs: Any
) -> tuple[Any, int | None]:
    """The rule for `vmap`. Only the kernel knows what its axes mean, so each item is launched."""
    for name, axis, value in zip(definition.inputs, axes, inputs, strict=True):
        if name in definition.mutated and axis is None and value is not None:
            evidence = f"Under vmap, every item would write to the same {name}."
            raise definition_error(definition.name, evidence, f"give {name} a batch axis too")

    def item(value: Any, axis: int | None, index: int) -> Any:
        if axis is None:
            return value
        # An empty batch has no item, but the outputs' shapes must come from one.
        return value.select(axis, index) if batch.batch_size else value.sum(axis, dtype=value.dtype)

    results = [
        operator(*(item(value, axis, index) for value, axis in zip(inputs, axes, strict=True)))
        for index in range(batch.batch_size or 1)
    ]
    if not definition.outputs:
        return None, None
    if len(definition.outputs) == 1:
        return torch.stack(results)[: batch.batch_size], 0
    return tuple(torch.stack(items)[: batch.batch_size] for items in zip(*results, strict=True)), 0


def transformable(operator: Run, definition: Definition, autograd: Autograd) -> Any:
    """Returns the operator as `torch.func.grad` needs it, which ignores a registered backward."""
    if definition.mutated:
        return partial(_run_mutating, operator, definition)

    class Transformable(torch.autograd.Function):  # type: ignore[misc]
        generate_vmap_rule = True
        forward = staticmethod(lambda *inputs: operator(*inputs))
        setup_context = staticmethod(autograd.save)
        backward = staticmethod(autograd.compute)

        @staticmethod
        def jvp(_: object, *tangents: object) -> NoReturn:
            named = zip(definition.inputs, tangents, strict=True)
            raise forward_mode_error(
                definition, next(key for key, each in named if each is not None)
            )

    return Transformable.apply


def _run_mutating(operator: Run, definition: Definition, *inputs: Any) -> Any:
    if torch._C._any_requires_grad(*inputs) and torch.is_grad_enabled():
        raise definition_error(
            definition.name,
            f"torch.func cannot follow the kernel's write to {definition.mutated[0]}.",
            WRITE_FIX,
            "detach the inputs, if the results are meant to be constants",
        )
    return operator(*inputs)
