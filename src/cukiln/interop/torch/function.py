"""Runs a `function` on tensors: directly where it can, and else through its operator."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from torch.autograd import forward_ad

from cukiln.interop.eager import run_for_dense
from cukiln.interop.torch.autocast import cast_inputs, register_autocast
from cukiln.interop.torch.backward import Autograd
from cukiln.interop.torch.registration import register, version_counter
from cukiln.interop.torch.transforms import run_item_by_item, transformable
from cukiln.operators.definition import Definition
from cukiln.operators.plans import Run, array_positions, values_for
from cukiln.operators.rules import picker
from cukiln.runtime.arguments.layouts import ArrayLayout

_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}
_SYMBOL_TYPES = {torch.SymInt, torch.SymFloat, torch.SymBool}


class TorchFunction:
    """A function's operator, which is registered as `name`, and the shortcut past it."""

    def __init__(self, name: str, definition: Definition) -> None:
        self._definition = definition
        self._dense_runs: dict[tuple[type, ...], Run] = {}  # by the inputs' types
        registered = register(name, definition, self._run_dense, self._run_fake)
        self.operator = registered._opoverload
        self._under_transforms: Run = self.operator
        register_autocast(registered, definition)
        registered.register_vmap(partial(run_item_by_item, self.operator, definition))
        if not definition.mutated:
            autograd = Autograd(definition)
            registered.register_autograd(autograd.compute, setup_context=autograd.save)
            self._under_transforms = transformable(self.operator, definition, autograd)

    def run_for(self, example: Sequence[Any]) -> Run:
        """Returns what runs the calls whose inputs have the same types as the example."""
        definition, operator = self._definition, self.operator
        tensors_in = picker(array_positions(definition, example))
        # Any other class may have its own meaning for an operator, as a fake tensor does.
        is_plain = _PLAIN_TYPES.issuperset(map(type, tensors_in(example)))
        is_plain &= _SYMBOL_TYPES.isdisjoint(map(type, example))
        run_dense, count_writes = self._dense_run_for(example), version_counter(definition)
        native, is_grad_enabled = torch._C, torch.is_grad_enabled
        is_autocasting, any_requires_grad = (
            native._is_any_autocast_enabled,
            native._any_requires_grad,
        )
        has_function_mode = native._is_torch_function_mode_enabled
        count_dispatch_modes, is_tracing = native._len_torch_dispatch_stack, native._is_tracing
        is_transforming = native._are_functorch_transforms_active

        def run(*inputs: Any) -> Any:
            if is_autocasting():
                inputs = cast_inputs(definition, inputs)
            if is_transforming():
                return self._under_transforms(*inputs)
            if (
                not is_plain
                or (is_grad_enabled() and any_requires_grad(*inputs))
                or has_function_mode()
                or count_dispatch_modes()
                or is_tracing()
                or forward_ad._current_level >= 0
            ):
                return operator(*inputs)
            for tensor in tensors_in(inputs):
                if not tensor.is_contiguous() or tensor.is_conj():
                    return operator(*inputs)
            if count_writes:
                count_writes(inputs)
            return run_dense(*inputs)

        return run

    def _run_dense(self, *inputs: Any) -> Any:
        run = self._dense_runs.get(tuple(map(type, inputs))) or self._dense_run_for(inputs)
        return run(*inputs)

    def _dense_run_for(self, example: Sequence[Any]) -> Run:
        types = tuple(map(type, example))
        return self._dense_runs.setdefault(
            types, run_for_dense(self._definition, example, _allocator)
        )

    def _run_fake(self, *inputs: Any) -> Any:
        definition = self._definition
        values = values_for(definition, inputs, definition.needed_for_outputs)
        beside = inputs[array_positions(definition, inputs)[0]]
        layouts = (values[at] for at in definition.positions_of(definition.outputs))
        outputs = tuple(_allocator(layout, False)(beside) for layout in layouts)
        return outputs[0] if len(outputs) == 1 else outputs or None


def _allocator(layout: ArrayLayout, is_zeroed: bool) -> Callable[[Any], Any]:
    method = "new_zeros" if is_zeroed else "new_empty"
    return methodcaller(method, layout.shape, dtype=getattr(torch, layout.dtype))
