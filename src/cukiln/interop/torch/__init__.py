"""Registers a kernel as a PyTorch operator, with the schema that its C++ signature implies."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from cukiln.interop.torch.backward import Backward
from cukiln.interop.torch.operator import Operator
from cukiln.interop.torch.rules import refusal
from cukiln.runtime.kernel import Kernel
from cukiln.runtime.keywords import python_name

__all__ = ["custom_op"]


def custom_op(
    name: str,
    kernel: Kernel,
    *,
    grid: Any,
    block: Any,
    outputs: Mapping[str, Any] | None = None,
    derived: Mapping[str, Any] | None = None,
    mutates: Iterable[str] | None = None,
    backward: Callable[..., Mapping[str, Any]] | None = None,
    **settings: Any,
) -> Any:
    """Define `torch.ops.<namespace>.<op>` from a `name` of `namespace::op`, and return it.

    The operator takes the kernel's parameters, less those in `outputs` and `derived`. Any value
    here may be a function, which is called with the kernel parameters that it names.

    `derived` gives parameters that the caller does not pass, as `{"n": lambda x: x.numel()}`.
    `outputs` gives, for each pointer that is returned, its shape or a new tensor.
    `mutates` names the inputs that are written. The default is every pointer that is not const.
    `backward` may also name `grad_<output>`, and returns the inputs' gradients by name.
    `grid`, `block` and `settings`, such as `shared_bytes`, are those of `Kernel.configure`.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", str(name), re.ASCII):
        raise refusal(name, "Its name is not namespace::op.", 'write it as "my_package::scale"')
    if not isinstance(kernel, Kernel):
        raise refusal(name, f"A {type(kernel).__name__} is no kernel.", 'pass module["name"]')
    settings |= {"grid": grid, "block": block}
    given = _by_name(name, "outputs", outputs), _by_name(name, "derived", derived)
    operator = Operator(name, kernel, settings, *given, mutates)
    gradients = backward and Backward(operator, backward)
    schema, mutated = operator.schema(), operator.mutated
    definition = torch.library.custom_op(name, operator.run, mutates_args=mutated, schema=schema)
    definition.register_fake(operator.run_fake)
    if gradients:
        definition.register_autograd(gradients.compute, setup_context=gradients.save)
    return definition


def _by_name(name: str, what: str, given: object) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise refusal(name, f"Its {what} are no dict.", 'write {"y": lambda x: ...}')
    return {python_name(key): it for key, it in (given or {}).items()}
