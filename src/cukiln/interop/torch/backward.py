"""An operator's gradients, as autograd asks for them."""

from typing import Any

import torch

from cukiln.interop.torch.derivatives import WithoutDerivative, require_zero
from cukiln.operators.definition import Definition
from cukiln.operators.rules import definition_error
from cukiln.runtime.arguments.call import CheckedCall, unwrapped
from cukiln.runtime.launch.kernel import watch_launches


class Autograd:
    """Runs the user's backward function, and saves for it only the values that it names."""

    def __init__(self, definition: Definition) -> None:
        self._definition, self._backward = definition, definition.backward

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        names = *self._definition.inputs, *self._definition.outputs
        values = dict(zip(names, (*inputs, *outputs), strict=True))
        ctx.save_for_backward(*(values[name] for name in self._backward.saved_arrays))
        ctx.numbers = {name: values[name] for name in self._backward.saved_numbers}
        if self._backward.ignored:
            # An output that the loss does not use then gets None, which takes no time to check.
            ctx.set_materialize_grads(False)
            ctx.layouts = {
                name: (value.shape, value.dtype, value.device)
                for name, value in values.items()
                if isinstance(value, torch.Tensor)
            }

    def compute(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        inputs = self._definition.inputs
        needed = {name for name, needs in zip(inputs, ctx.needs_input_grad, strict=True) if needs}
        arrived = dict(zip(self._definition.outputs, gradients, strict=True))
        checks = [
            self._check_ignored(name, gradient)
            for name in self._backward.ignored
            if (gradient := arrived.pop(name)) is not None
        ]
        saved = dict(zip(self._backward.saved_arrays, ctx.saved_tensors, strict=True))
        arrived = {name: _or_zeros(ctx, name, gradient) for name, gradient in arrived.items()}
        # The tensors of `torch.func` cannot be launched, so nothing can escape its notice.
        may_escape = torch.is_grad_enabled() and not torch._C._are_functorch_transforms_active()
        run = self._run_for_second_derivative if may_escape else self._backward
        results = run(ctx.numbers | saved, arrived, needed)
        for zero in checks:
            results = {name: _or_zeros(ctx, name, results[name]) + zero for name in needed}
        return tuple(results.get(name) for name in inputs)

    def _check_ignored(self, name: str, gradient: Any) -> Any:
        evidence, fix = self._backward.explain_ignored(name, f"{name}.detach()")
        if gradient.requires_grad:  # its value may be zero, and its derivative not
            raise definition_error(self._definition.name, evidence, fix)
        return require_zero(gradient, self._definition.name, evidence, fix)

    def _run_for_second_derivative(
        self, values: dict[str, Any], gradients: dict[str, Any], needed: set[str]
    ) -> dict[str, Any]:
        """Runs the backward, and marks each result that was computed behind autograd's back.

        Every result depends on the outputs' gradients. So once those require a gradient, a result
        that requires none must come from something like a plain launch. If cukiln itself makes
        such a launch, any result may have a factor that came from it.
        """
        tensors = [*map(values.get, self._backward.saved_arrays), *gradients.values()]
        sources = [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]
        if not sources:
            return self._backward(values, gradients, needed)
        untraced: list[object] = []

        def note_untraced(call: CheckedCall) -> None:
            if torch.is_grad_enabled():  # which it is not inside an operator that autograd follows
                arrays = map(unwrapped, call.flat_arguments)
                untraced.extend(array for array in arrays if getattr(array, "requires_grad", False))

        with watch_launches(note_untraced):
            traced = {key: _traced(gradient) for key, gradient in gradients.items()}
            results = self._backward(values, traced, needed)
        for name in needed:
            if (result := results[name]) is not None and (untraced or not result.requires_grad):
                reason = (
                    self._definition.name,
                    f"Its backward computes the gradient of {name} in a way that autograd cannot "
                    "follow, so there is no second derivative.",
                    "compute it with operators that have a backward, and return None for zero",
                )
                results[name] = WithoutDerivative.apply(result.clone(), reason, *sources)
        return results


def _or_zeros(ctx: Any, name: str, gradient: Any) -> Any:
    if gradient is not None:
        return gradient
    shape, dtype, device = ctx.layouts[name]
    return torch.zeros(shape, dtype=dtype, device=device)


def _traced(gradient: Any) -> Any:
    is_differentiable = gradient.is_floating_point() or gradient.is_complex()
    needs_no_help = gradient.requires_grad or not is_differentiable
    return gradient if needs_no_help else gradient.detach().requires_grad_()
