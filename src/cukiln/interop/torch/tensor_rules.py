"""Runs a `custom_op`. Its rules see the tensors themselves, so they are run at every call."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from cukiln.operators.definition import UNKNOWN, Definition, is_empty
from cukiln.operators.rules import definition_error, picker
from cukiln.runtime.arguments.layouts import ArrayLayout, DType, layout_of_array


class TensorRules:
    """Computes the derived parameters and the outputs of one operator, and launches its kernel."""

    def __init__(self, definition: Definition) -> None:
        self._definition, self._kernel = definition, definition.kernel
        self._steps = [
            (rule.function, rule.pick, key if key in definition.outputs else None)
            for key, rule in definition.rules.items()
        ]
        self._tensors_in = picker(definition.positions_of(definition.arrays))
        self._outputs_in = picker(definition.positions_of(definition.outputs))
        self._grid, self._block = (definition.settings[key] for key in ("grid", "block"))
        self._has_more_settings = len(definition.settings) > 2
        # By an output's name. If a template decides, the key also has the inputs' types.
        self._dtypes: dict[object, Any] = {}
        self._open_outputs = {
            key for key in definition.outputs if not definition.parameters[key].dtype
        }
        for key in definition.outputs:
            if definition.rules[key].is_constant and torch.is_tensor(definition.rules[key](())):
                evidence = f"The output {key} would be one and the same tensor at every call."
                raise definition_error(
                    definition.name, evidence, "give a function that makes a new one"
                )

    def run(self, *inputs: Any) -> Any:
        values = [*inputs]
        for function, pick, output in self._steps:
            value = function(*pick(values))
            values.append(self._output(output, value, values) if output else value)
        grid = self._grid.function(*self._grid.pick(values))
        if not is_empty(grid):
            if self._has_more_settings:
                settings = {key: rule(values) for key, rule in self._definition.settings.items()}
                launch = self._kernel.configure(**settings)
            else:
                launch = self._kernel[grid, self._block.function(*self._block.pick(values))]
            launch(*self._definition.in_kernel_order(values))
        outputs = self._outputs_in(values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def run_fake(self, *inputs: Any) -> Any:
        values, needed = [*inputs], self._definition.needed_for_outputs
        for key, rule in self._definition.rules.items():
            value = rule(values) if key in needed else UNKNOWN
            is_output = key in self._definition.outputs
            values.append(self._output(key, value, values) if is_output else value)
        outputs = self._outputs_in(values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _output(self, key: str, result: Any, values: list[Any]) -> Any:
        """Returns an output, for which its rule gave a shape or a tensor."""
        if isinstance(result, torch.Tensor):
            return self._own_tensor(key, result, values)
        known_as: object = key
        if key in self._open_outputs:
            known_as = key, *[getattr(value, "dtype", type(value)) for value in values]
        if (dtype := self._dtypes.get(known_as)) is None:
            dtype = self._dtypes[known_as] = self._dtype_for(key, result, values)
        for tensor in self._tensors_in(values):
            if tensor is not None:
                return tensor.new_empty(result, dtype=dtype)
        return torch.empty(result, dtype=dtype, device=f"cuda:{self._kernel.device.index}")

    def _own_tensor(self, key: str, tensor: Any, values: Sequence[Any]) -> Any:
        for other in values:
            if isinstance(other, torch.Tensor) and torch._C._is_alias_of(tensor, other):
                evidence = f"The output {key} shares its memory with another of its tensors."
                raise definition_error(self._definition.name, evidence, "return a new tensor")
        return tensor.detach() if tensor.requires_grad else tensor

    def _dtype_for(self, key: str, shape: Any, values: Sequence[Any]) -> Any:
        definition = self._definition
        known = [layout_of_array(value) if torch.is_tensor(value) else value for value in values]
        known.append(
            ArrayLayout(tuple(shape) if isinstance(shape, Collection) else (shape,), DType())
        )
        known += [UNKNOWN] * (len(definition.names) - len(known))
        if (dtype := getattr(torch, definition.dtype_of(key, known), None)) is None:
            evidence = f"A shape is not enough for the output {definition.parameters[key].text}."
            raise definition_error(
                definition.name, evidence, "have its function return a new tensor"
            )
        return dtype
