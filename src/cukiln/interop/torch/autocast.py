"""Under autocast, converts a function's tensors so that they fit its kernel."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from cukiln.operators.definition import Definition

_CONVERTIBLE = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}


def register_autocast(operator: Any, definition: Definition) -> None:
    """Has a `CustomOpDef` convert its inputs, also when it is traced or called by its name."""
    for key in ("AutocastCUDA", "AutocastCPU"):
        keys = torch.DispatchKeySet(getattr(torch._C.DispatchKey, key))

        def call(*inputs: Any, keys: Any = keys) -> Any:
            converted = cast_inputs(definition, inputs)
            with torch._C._ExcludeDispatchKeyGuard(keys):
                return operator(*converted)

        operator._lib.impl(operator._opoverload, call, key)


def cast_inputs(definition: Definition, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Converts each tensor to its pointer's dtype, or to the widest that its `T` is given.

    A tensor that the kernel writes stays as it is, and the others of its type follow it.
    """
    by_element: dict[str, dict[str, Any]] = {}
    for name, value in zip(definition.inputs, inputs, strict=True):
        is_convertible = torch.is_tensor(value) and value.dtype in _CONVERTIBLE.values()
        if is_convertible and torch.is_autocast_enabled(value.device.type):
            by_element.setdefault(definition.parameters[name].element, {})[name] = value
    converted = {}
    for tensors in by_element.values():
        written = [tensors.pop(name).dtype for name in definition.mutated if name in tensors]
        widest = reduce(torch.promote_types, written or (each.dtype for each in tensors.values()))
        for name, tensor in tensors.items():
            declared = definition.parameters[name].dtype
            converted[name] = tensor.to(
                _CONVERTIBLE.get(declared, tensor.dtype) if declared else widest
            )
    return tuple(map(converted.get, definition.inputs, inputs))
