"""Raises where PyTorch would take a derivative that an operator lacks for zero."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from cukiln.log import warn
from cukiln.operators.definition import Definition
from cukiln.operators.gradients import WRITE_FIX, explain_write
from cukiln.operators.rules import definition_error


@torch.library.custom_op("cukiln::require_zero", mutates_args=())  # type: ignore[untyped-decorator]
def require_zero(gradient: torch.Tensor, operator: str, evidence: str, fix: str) -> torch.Tensor:
    """Raises unless the gradient is zero. Returns a zero, which the caller must add to its result.

    `torch.compile` traces a gradient for every result of a graph, and passes zeros for those that
    the loss does not use. So only the values can tell, and a check that nothing uses is pruned.
    """
    is_zero = (gradient == 0).all()
    if gradient.is_cuda and torch.cuda.is_current_stream_capturing():
        torch._assert_async(is_zero, f"{operator}: {evidence}")  # a capture cannot wait for it
    elif not is_zero:
        raise definition_error(operator, evidence, *fix.splitlines())
    return gradient.new_zeros((), dtype=torch.bool)


require_zero.register_fake(lambda gradient, *_: gradient.new_empty((), dtype=torch.bool))


class WithoutDerivative(torch.autograd.Function):  # type: ignore[misc]
    """Marks a tensor, in place, as a function of `sources` whose derivative nobody has given.

    `reason` is the operator's name, the evidence and the fix, for when a gradient reaches it.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Any, reason: tuple[str, str, str], *sources: Any) -> Any:
        ctx.mark_dirty(tensor)
        ctx.reason, ctx.source_count = reason, len(sources)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        zero = require_zero(gradient.detach(), *ctx.reason)
        return gradient + zero, None, *[None] * ctx.source_count


def _tensors_of(definition: Definition, inputs: Sequence[Any]) -> dict[str, Any]:
    named = zip(definition.inputs, inputs, strict=True)
    return {name: value for name, value in named if isinstance(value, torch.Tensor)}


def refuse_tangents(definition: Definition, inputs: Sequence[Any]) -> None:
    for name, tensor in _tensors_of(definition, inputs).items():
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            raise forward_mode_error(definition, name)


def forward_mode_error(definition: Definition, name: str) -> Exception:
    return definition_error(
        definition.name,
        f"Its input {name} has a tangent, and an operator has no forward-mode derivative.",
        "differentiate in reverse mode",
        f"pass {name}.detach(), if the result is meant to be a constant",
    )


def mark_writes(definition: Definition, inputs: Sequence[Any]) -> None:
    """Makes each gradient that reaches a mutated tensor an error, or warns where it cannot."""
    tensors = _tensors_of(definition, inputs)
    for name in definition.mutated:
        if (tensor := tensors.get(name)) is None:
            continue
        whole = tensor if tensor._base is None else tensor._base
        # One with no history may hold running statistics. Marking it would keep every step's graph.
        if whole.grad_fn:
            with contextlib.suppress(RuntimeError):  # some views, such as chunks, cannot be marked
                WithoutDerivative.apply(tensor, (definition.name, *explain_write(name)))
                continue
        elif not (tensor.is_floating_point() or tensor.is_complex()):
            continue
        sources = [
            source
            for source, value in tensors.items()
            if value.requires_grad and (whole.grad_fn or source not in definition.mutated)
        ]
        if sources:
            warn(
                f"{definition.name} writes to {name}, and no gradient will flow through that write "
                f"to {sources[0]}. To get one, {WRITE_FIX}. "
                f"If none is wanted, pass {sources[0]}.detach()."
            )
