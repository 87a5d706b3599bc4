"""Registers a kernel as a PyTorch operator, with the schema that its C++ signature implies."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cukiln.interop.torch.backward import Autograd
from cukiln.interop.torch.registration import register
from cukiln.interop.torch.tensor_rules import TensorRules
from cukiln.operators.definition import Definition
from cukiln.operators.rules import require_qualified
from cukiln.runtime.launch.kernel import Kernel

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
    """Defines `torch.ops.<namespace>.<op>` from a kernel, and returns that operator.

    The operator takes the kernel's parameters, less those in `outputs` and `derived`. Any value
    here may be a function, which is called with the kernel parameters that it names.

    Args:
        name: The operator's name, as `namespace::op`.
        kernel: A kernel or a template.
        grid: As for `Kernel.configure`.
        block: As for `Kernel.configure`.
        outputs: For each pointer that is returned, its shape or a new tensor.
        derived: The parameters that the caller does not pass, as `{"n": lambda x: x.numel()}`.
        mutates: The inputs that are written. The default is every pointer that is not const.
        backward: Returns the inputs' gradients by name. It may also name `grad_<output>`.
        **settings: Other arguments of `Kernel.configure`, such as `shared_bytes`.
    """
    definition = Definition(
        require_qualified(name),
        kernel,
        settings | {"grid": grid, "block": block},
        derived=derived,
        outputs=outputs,
        mutates=mutates,
        backward=backward,
    )
    rules = TensorRules(definition)
    operator = register(name, definition, rules.unrolled(), rules.run_fake)
    if definition.backward.is_given:
        autograd = Autograd(definition)
        operator.register_autograd(autograd.compute, setup_context=autograd.save)
    return operator
