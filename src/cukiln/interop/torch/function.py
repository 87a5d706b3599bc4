"""Registers a `function` as a PyTorch operator, with all that its transforms ask of one."""

from functools import partial
from typing import Any

import numpy as np
import torch

from cukiln.errors import ArgumentError
from cukiln.interop.eager import run_on_dense
from cukiln.interop.torch.allocation import maker_of
from cukiln.interop.torch.autocast import cast_inputs, register_autocast
from cukiln.interop.torch.backward import Autograd
from cukiln.interop.torch.registration import register
from cukiln.interop.torch.shortcuts import plain_or
from cukiln.interop.torch.transforms import run_item_by_item, transformable
from cukiln.operators.definition import Definition
from cukiln.operators.inputs import array_positions
from cukiln.operators.plans import values_for
from cukiln.operators.unrolling import Run


class TorchFunction:
    """A function as PyTorch runs it. `operator` is registered under the `name`."""

    def __init__(self, name: str, definition: Definition) -> None:
        self._definition = definition
        self._run_dense = run_on_dense(
            definition, partial(maker_of, definition.kernel.device.index)
        )
        registered = register(name, definition, self._run_dense, self._run_fake)
        self.operator = registered._opoverload
        register_autocast(registered, definition)
        registered.register_vmap(partial(run_item_by_item, self.operator, definition))
        autograd = Autograd(definition)
        if definition.outputs:
            # Not `register_autograd`, which refuses an operator that mutates. For one of those,
            # this only raises when a gradient reaches an output.
            registered._setup_context_fn, registered._backward_fn = autograd.save, autograd.compute
        self._under_transforms = transformable(self.operator, definition, autograd)

    def dispatch(self, *inputs: Any) -> Any:
        """Runs a call through the operator."""
        inputs = tuple(map(self._for_dispatcher, inputs))
        if torch._C._are_functorch_transforms_active():
            # The cast comes first, so that the backward is given what the kernel was.
            return self._under_transforms(*cast_inputs(self._definition, inputs))
        return self.operator(*inputs)

    def _for_dispatcher(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, int) and value >= 2**63:
            raise ArgumentError(
                f"{self._definition.name}: {value} is too large for PyTorch to pass to an operator",
                cause="argument-mismatch",
                fix="keep it below 2**63",
            )
        return value

    def shortcut(self, otherwise: Run) -> Run:
        """Returns a function that runs plain calls itself, and hands the rest to `otherwise`."""
        return plain_or(otherwise, self._definition, self._run_dense)

    def _run_fake(self, *inputs: Any) -> list[Any]:
        definition = self._definition
        values = values_for(definition, inputs, definition.needed_for_outputs)
        layouts = (values[at] for at in definition.positions_of(definition.outputs))
        make = inputs[array_positions(definition, inputs)[0]].new_empty
        return [make(layout.shape, dtype=getattr(torch, layout.dtype)) for layout in layouts]
