"""Runs a `custom_op`. Its rules see the tensors themselves, so they are run at every call."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from cukiln.errors import ArgumentError
from cukiln.interop.torch.allocation import maker_of
from cukiln.loader.templates.kernel import kernel_for, overloads_of
from cukiln.memo import remember
from cukiln.operators.definition import UNKNOWN, Definition, is_empty
from cukiln.operators.inputs import array_positions
from cukiln.operators.rules import Rule, definition_error
from cukiln.operators.unrolling import Run, Unroller
from cukiln.runtime.arguments.layouts import ArrayLayout, DType, layout_of_array
from cukiln.runtime.launch.kernel import Kernel

_NAMES: dict[str, object] = {
    "SHAPES": {tuple, torch.Size},
    "is_empty": is_empty,
    "is_grad_enabled": torch.is_grad_enabled,
    "enable_grad": torch._C._set_grad_enabled,
    "ArgumentError": ArgumentError,
}


class TensorRules:
    """Computes the derived parameters and the outputs of one operator, and launches its kernel."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._makers: dict[object, Callable[[], Any]] = {}  # by the output, its shape and `types`
        self._kernels: dict[object, Kernel] = {}  # by `types`
        for key in definition.outputs:
            if definition.rules[key].is_constant and torch.is_tensor(definition.rules[key](())):
                evidence = f"The output {key} would be one and the same tensor at every call."
                raise definition_error(
                    definition.name, evidence, "give a function that makes a new one"
                )

    def unrolled(self) -> Run:
        """Returns what runs a call on real tensors.

        In it, `types` are those of the inputs that a template deduces from.
        """
        definition, code = self._definition, Unroller(self._definition)
        names = _NAMES | {"makers": self._makers, "output": self._output}
        names |= {"kernels": self._kernels, "choose": self._choose}

        def result_of(rule: Rule) -> str:
            name = f"rule{len(names)}"
            names[name] = rule(()) if rule.is_constant else rule.function
            return name if rule.is_constant else f"{name}({code.listed(rule.needs)})"

        deducing = [key for key in definition.inputs if key in definition.deduced]
        steps = [f"types = ({code.types_of(deducing)})"]
        for key, rule in definition.rules.items():
            steps.append(f"{code.variable(key)} = {result_of(rule)}")
            steps += self._allocating_lines(code, key) if key in definition.outputs else ()
        steps += (f"{key} = {result_of(rule)}" for key, rule in definition.settings.items())
        steps += self._launching_lines(code)
        lines = [
            # Autograd must not follow what the rules do, and a shortcut has left it on.
            "was_enabled = is_grad_enabled()",
            "enable_grad(False)",
            "try:",
            *(f"    {step}" for step in steps),
            "finally: enable_grad(was_enabled)",
        ]
        return code.function(lines, names)

    def _allocating_lines(self, code: Unroller, output: str) -> list[str]:
        position, value = self._definition.names.index(output), code.variable(output)
        earlier = code.listed(self._definition.names[:position])
        return [
            f"make = type({value}) in SHAPES and makers.get(({position}, {value}, types))",
            f"{value} = make() if make else output({value}, ({earlier}), types)",
        ]

    def _launching_lines(self, code: Unroller) -> list[str]:
        """Tries the kernel that these `types` last chose. A derived value may call for another."""
        definition = self._definition
        settings = ", ".join(f"{key}={key}" for key in definition.settings)
        launch = "[grid, block]" if len(definition.settings) == 2 else f".configure({settings})"
        arguments, done = (
            f"({code.listed(definition.parameters)})",
            code.returned(definition.outputs),
        )
        return [
            f"if not grid if type(grid) is int else is_empty(grid): {done}",
            f"try: kernels[types]{launch}{arguments}; {done}",
            "except (KeyError, ArgumentError): pass",
            f"choose({arguments}, types){launch}{arguments}",
            done,
        ]

    def run_fake(self, *inputs: Any) -> list[Any]:
        definition = self._definition
        arrays = array_positions(definition, inputs)
        device = inputs[arrays[0]].device if arrays else f"cuda:{definition.kernel.device.index}"
        values, needed = [*inputs], definition.needed_for_outputs
        for key, rule in definition.rules.items():
            value = rule(values) if key in needed else UNKNOWN
            if key in definition.outputs and not torch.is_tensor(value):
                layout = self._layout_of(_shape_of(value), values)
                value = torch.empty(layout.shape, dtype=getattr(torch, layout.dtype), device=device)
            values.append(value)
        return [values[at] for at in definition.positions_of(definition.outputs)]

    def _choose(self, arguments: Sequence[object], types: object) -> Kernel:
        kernel = self._definition.kernel
        overloads = overloads_of(kernel)
        if overloads and overloads.axes_that_matter is None:  # or else each call's shapes choose
            kernel = kernel_for(kernel, arguments)
        self._kernels[types] = kernel
        return kernel

    def _output(self, result: Any, earlier: Sequence[Any], types: object) -> Any:
        """Returns the output after the `earlier` values, whose rule gave a shape or a tensor."""
        if isinstance(result, torch.Tensor):
            return self._own_tensor(self._definition.names[len(earlier)], result, earlier)
        key = len(earlier), _shape_of(result), types
        if not (make := self._makers.get(key)):
            layout = self._layout_of(tuple(map(operator.index, key[1])), earlier)
            make = remember(
                self._makers, key, maker_of(self._definition.kernel.device.index, layout)
            )
        return make()

    def _own_tensor(self, key: str, tensor: Any, earlier: Sequence[Any]) -> Any:
        definition = self._definition
        for name, other in zip(definition.names, earlier, strict=False):
            is_visible = name in definition.arrays or name in definition.outputs
            if is_visible and other is not None and torch._C._is_alias_of(tensor, other):
                evidence = f"The output {key} shares its memory with {name}."
                raise definition_error(definition.name, evidence, "return a new tensor")
        return tensor.detach() if tensor.requires_grad else tensor

    def _layout_of(self, shape: tuple[Any, ...], earlier: Sequence[Any]) -> ArrayLayout:
        """Returns the layout of the output after the `earlier` values, whose rule gave a shape."""
        definition, key = self._definition, self._definition.names[len(earlier)]
        values = [layout_of_array(value) if torch.is_tensor(value) else value for value in earlier]
        values.append(ArrayLayout(shape, DType()))
        values += [UNKNOWN] * (len(definition.names) - len(values))
        if not hasattr(torch, dtype := definition.dtype_of(key, values)):
            evidence = f"A shape is not enough for the output {definition.parameters[key].text}."
            raise definition_error(
                definition.name, evidence, "have its function return a new tensor"
            )
        return ArrayLayout(shape, DType(dtype))


def _shape_of(extents: Any) -> tuple[Any, ...]:
    return tuple(extents) if isinstance(extents, Collection) else (extents,)
