"""Runs a `custom_op`. Its rules see the tensors themselves, so they are run at every call."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from cukiln.interop.torch.allocation import maker_of
from cukiln.memo import remember
from cukiln.operators.definition import UNKNOWN, Definition, is_empty
from cukiln.operators.inputs import array_positions
from cukiln.operators.rules import Rule, definition_error
from cukiln.operators.unrolling import Run, Unroller
from cukiln.runtime.arguments.layouts import ArrayLayout, DType, layout_of_array


class TensorRules:
    """Computes the derived parameters and the outputs of one operator, and launches its kernel."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._makers: dict[object, Callable[[], Any]] = {}  # by the output, its shape and `types`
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
        names = {"SHAPES": {tuple, torch.Size}, "makers": self._makers, "output": self._output}
        names |= {"kernel": definition.kernel, "is_empty": is_empty}

        def result_of(rule: Rule) -> str:
            names[function := f"rule{len(names)}"] = rule.function
            return f"{function}({code.listed(rule.needs)})"

        deducing = [key for key in definition.inputs if not definition.parameters[key].dtype]
        lines = [f"types = ({code.types_of(deducing)})"]
        for at, (key, rule) in enumerate(definition.rules.items(), len(definition.inputs)):
            lines.append(f"{(value := code.variable(key))} = {result_of(rule)}")
            if key in definition.outputs:
                earlier = code.listed(definition.names[:at])
                lines += [
                    f"make = type({value}) in SHAPES and makers.get(({at}, {value}, types))",
                    f"if make: {value} = make()",
                    f"else: {value} = output({value}, ({earlier}), types)",
                ]
        lines += (f"{key} = {result_of(rule)}" for key, rule in definition.settings.items())
        settings = ", ".join(f"{key}={key}" for key in definition.settings)
        launch = "[grid, block]" if len(definition.settings) == 2 else f".configure({settings})"
        lines.append(f"if not is_empty(grid): kernel{launch}({code.listed(definition.parameters)})")
        lines.append(code.returned(definition.outputs))
        # Autograd does not follow what an operator does inside, and a shortcut leaves it on.
        names |= {
            "is_grad_enabled": torch.is_grad_enabled,
            "enable_grad": torch._C._set_grad_enabled,
        }
        prologue = "was_enabled = is_grad_enabled()", "enable_grad(False)", "try:"
        body = (f"    {line}" for line in lines)
        return code.function([*prologue, *body, "finally: enable_grad(was_enabled)"], names)

    def run_fake(self, *inputs: Any) -> list[Any]:
        definition = self._definition
        arrays = array_positions(definition, inputs)
        device = inputs[arrays[0]].device if arrays else f"cuda:{definition.kernel.device.index}"
        values, needed = [*inputs], definition.needed_for_outputs
        for key, rule in definition.rules.items():
            value = rule(values) if key in needed else UNKNOWN
            if key in definition.outputs and not torch.is_tensor(value):
                layout = self._layout_of(value, values)
                value = torch.empty(layout.shape, dtype=getattr(torch, layout.dtype), device=device)
            values.append(value)
        return [values[at] for at in definition.positions_of(definition.outputs)]

    def _output(self, result: Any, earlier: Sequence[Any], types: object) -> Any:
        """Returns the output after the `earlier` values, whose rule gave a shape or a tensor."""
        if isinstance(result, torch.Tensor):
            return self._own_tensor(self._definition.names[len(earlier)], result, earlier)
        key = len(earlier), _shape_of(result), types
        if not (make := self._makers.get(key)):
            layout = self._layout_of([operator.index(extent) for extent in key[1]], earlier)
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

    def _layout_of(self, shape: Any, earlier: Sequence[Any]) -> ArrayLayout:
        """Returns the layout of the output after the `earlier` values, whose rule gave a shape."""
        definition, key = self._definition, self._definition.names[len(earlier)]
        values = [layout_of_array(value) if torch.is_tensor(value) else value for value in earlier]
        values.append(ArrayLayout(_shape_of(shape), DType()))
        values += [UNKNOWN] * (len(definition.names) - len(values))
        if not hasattr(torch, dtype := definition.dtype_of(key, values)):
            evidence = f"A shape is not enough for the output {definition.parameters[key].text}."
            raise definition_error(
                definition.name, evidence, "have its function return a new tensor"
            )
        return ArrayLayout(_shape_of(shape), DType(dtype))


def _shape_of(extents: Any) -> tuple[Any, ...]:
    return tuple(extents) if isinstance(extents, Collection) else (extents,)
