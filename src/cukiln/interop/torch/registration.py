"""Registers an operator with PyTorch's dispatcher, with the schema that its signature implies."""

from collections.abc import Callable
from typing import Any

import torch

from cukiln.interop.eager import dense_inputs, run_on_copies
from cukiln.interop.torch import allocation, shortcuts
from cukiln.interop.torch.derivatives import mark_writes, refuse_tangents
from cukiln.operators.definition import Definition
from cukiln.operators.unrolling import Run


def register(
    name: str, definition: Definition, run_dense: Run, run_fake: Callable[..., list[Any]]
) -> Any:
    """Defines `torch.ops.<name>`, and returns its `CustomOpDef`.

    Both functions get contiguous tensors. `run_fake` gets ones that have shapes and no data.
    """

    def run_strided(*inputs: Any) -> Any:  # gradients often come as views of one number
        return run_on_copies(definition, run_dense, inputs, torch.Tensor.contiguous)

    def infer_outputs(*inputs: Any) -> Any:
        outputs = run_fake(*dense_inputs(definition, inputs, torch.Tensor.contiguous))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    run, schema = shortcuts.dense_or(run_strided, definition, run_dense), schema_of(definition)
    operator = torch.library.custom_op(name, run, mutates_args=definition.mutated, schema=schema)
    operator.register_fake(infer_outputs)
    # A device's own key goes before the general one, under which PyTorch has put its functions.
    backend, watched = allocation.BACKEND, _watched(operator, definition)
    first = shortcuts.plain_or(watched, definition, run_dense, at_autograd=True)
    operator._lib.impl(operator._opoverload, run, backend)
    for key, step in {"AutogradCPU": watched, f"Autograd{backend}": first}.items():
        operator._lib.impl(operator._opoverload, step, key, with_keyset=True)
    return operator


def _watched(operator: Any, definition: Definition) -> Run:
    """Returns PyTorch's step for autograd, made to notice forward mode and writes."""
    from torch._library.autograd import make_autograd_impl

    differentiate = make_autograd_impl(operator._opoverload, operator)

    def call(keys: Any, *inputs: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0:
            refuse_tangents(definition, inputs)
        outputs = differentiate(keys, *inputs)
        if definition.mutated and torch._C._any_requires_grad(*inputs) and torch.is_grad_enabled():
            mark_writes(definition, inputs)
        return outputs

    return call


def schema_of(definition: Definition) -> str:
    inputs = ", ".join(f"{_type_of(definition, key)} {key}" for key in definition.inputs)
    returns = ", ".join(["Tensor"] * len(definition.outputs))
    return f"({inputs}) -> {returns if len(definition.outputs) == 1 else f'({returns})'}"


def _type_of(definition: Definition, key: str) -> str:
    if key in definition.mutated:
        return f"Tensor(a{definition.mutated.index(key)}!)"
    if key in definition.arrays:
        return "Tensor"
    if not (dtype := definition.parameters[key].dtype):
        return "Scalar"
    return next((kind for kind in ("complex", "float", "bool") if kind in dtype), "SymInt")
