"""Registers an operator with PyTorch's dispatcher, with the schema that its signature implies."""

from collections.abc import Callable
from typing import Any

import torch
from torch._library.autograd import make_autograd_impl
from torch.autograd import forward_ad

from cukiln.interop.eager import dense_inputs, run_on_copies
from cukiln.interop.torch.derivatives import mark_writes, refuse_tangents
from cukiln.operators.definition import Definition
from cukiln.operators.plans import Run
from cukiln.operators.rules import picker

BACKEND = "CUDA"


def register(name: str, definition: Definition, run_dense: Run, run_fake: Run) -> Any:
    """Defines `torch.ops.<name>`, and returns its `CustomOpDef`.

    Both functions get contiguous tensors. `run_fake` gets ones that have shapes and no data.
    """
    tensors_in = picker(definition.positions_of(definition.arrays))
    contiguous = torch.Tensor.contiguous

    def run(*inputs: Any) -> Any:
        for tensor in tensors_in(inputs):  # gradients often come as views of one number
            if tensor is not None and not tensor.is_contiguous():
                return run_on_copies(definition, run_dense, inputs, contiguous)
        return run_dense(*inputs)

    schema = schema_of(definition)
    operator = torch.library.custom_op(name, run, mutates_args=definition.mutated, schema=schema)
    operator.register_fake(lambda *inputs: run_fake(*dense_inputs(definition, inputs, contiguous)))
    # A device's own key goes before the general one, under which PyTorch has put slower functions.
    short_name, entry = name.partition("::")[2], _autograd_entry(operator, definition, run)
    operator._lib.impl(short_name, run, BACKEND)
    for key in ("AutogradCUDA", "AutogradCPU"):
        operator._lib.impl(short_name, entry, key, with_keyset=True)
    return operator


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


def version_counter(definition: Definition) -> Callable[[tuple[Any, ...]], None] | None:
    """Returns what tells autograd of a call's writes, as the dispatcher would, if it makes any."""
    mutated_in = picker(definition.positions_of(definition.mutated))

    def count_writes(inputs: tuple[Any, ...]) -> None:
        for tensor in mutated_in(inputs):
            if tensor is not None:
                torch.autograd.graph.increment_version(tensor)

    return count_writes if definition.mutated else None


def _autograd_entry(operator: Any, definition: Definition, run: Run) -> Run:
    """Returns what the dispatcher calls first.

    Each further step of the dispatcher would cost as much as the launch, so a plain call that needs
    no gradient is run from here. It also notices forward mode and writes, which PyTorch ignores.
    """
    differentiate = make_autograd_impl(operator._opoverload, operator)
    count_writes = version_counter(definition)
    is_grad_enabled, any_requires_grad = torch.is_grad_enabled, torch._C._any_requires_grad
    unusual_keys = ~_bits_of(BACKEND, f"Autograd{BACKEND}", "ADInplaceOrView", "BackendSelect")

    def call(keys: Any, *inputs: Any) -> Any:
        if forward_ad._current_level >= 0:
            refuse_tangents(definition, inputs)
        needs_gradient = is_grad_enabled() and any_requires_grad(*inputs)
        if not needs_gradient and not keys.raw_repr() & unusual_keys:
            if count_writes:
                count_writes(inputs)
            return run(*inputs)
        outputs = differentiate(keys, *inputs)
        if needs_gradient:
            mark_writes(definition, inputs)
        return outputs

    return call


def _bits_of(*keys: str) -> int:
    bits = 0
    for key in keys:
        bits |= torch.DispatchKeySet(getattr(torch._C.DispatchKey, key)).raw_repr()
    return bits
