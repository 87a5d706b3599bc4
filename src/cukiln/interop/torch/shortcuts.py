"""Runs a plain call at once, where each step of PyTorch's dispatcher would cost a launch's time.

A call is plain if no part of PyTorch has to see it: it needs no gradient, nothing is tracing or
transforming it, and its tensors are contiguous.
"""

from typing import cast

import torch

from cukiln.errors import ArgumentError
from cukiln.operators.definition import Definition
from cukiln.operators.unrolling import Run, Unroller

_IS_STRIDED = "not ({0} is None or {0}.is_contiguous())"
_NEEDS_GRADIENT = "({0} is not None and {0}.requires_grad and is_grad_enabled())"
# Each is true while a part of PyTorch wants to see every operator.
_MODES_BEFORE_AUTOGRAD = {
    "is_autocasting": torch._C._is_any_autocast_enabled,
    "has_function_mode": torch._C._is_torch_function_mode_enabled,
    "is_jit_tracing": torch._C._is_tracing,
}
_LATER_MODES = {
    "is_transforming": torch._C._are_functorch_transforms_active,
    "has_dispatch_mode": torch._C._len_torch_dispatch_stack,
}
_NAMES = {
    "is_grad_enabled": torch.is_grad_enabled,
    "forward_ad": torch.autograd.forward_ad,
    "note_write": torch.autograd.graph.increment_version,
    # Any other class may have its own meaning for an operator, as a fake tensor does.
    "TENSORS": {torch.Tensor, torch.nn.Parameter, type(None)},
    "NUMBERS": {int, float, bool},
    "ArgumentError": ArgumentError,
}


def plain_or(
    otherwise: Run, definition: Definition, run_dense: Run, *, at_autograd: bool = False
) -> Run:
    """Returns a function that runs a plain call itself, and hands any other to `otherwise`.

    With `at_autograd` it is a step of the dispatcher, so both functions take its keys first.
    """
    code, arrays = Unroller(definition), definition.arrays
    numbers = [] if at_autograd else definition.numbers
    modes = _LATER_MODES if at_autograd else _MODES_BEFORE_AUTOGRAD | _LATER_MODES
    keys = "keys, " if at_autograd else ""
    is_unusual = [
        *code.for_each("type({0}) not in TENSORS", arrays),
        *code.for_each("type({0}) not in NUMBERS", numbers),
        *code.for_each("({0} is not None and {0}.is_meta)", [] if at_autograd else arrays[:1]),
        *(f"{mode}()" for mode in modes),
        "forward_ad._current_level >= 0",
        *code.for_each(_NEEDS_GRADIENT, arrays),
        *code.for_each(_IS_STRIDED, arrays),
    ]
    lines = [
        f"if not ({' or '.join(is_unusual)}):",
        *code.for_each("    if {0} is not None: note_write({0})", definition.mutated),
        f"    try: return run_dense({code.inputs})",
        "    except ArgumentError: pass",  # the dispatcher resolves a lazily conjugated view
        f"return otherwise({keys}{code.inputs})",
    ]
    names = _NAMES | modes | {"run_dense": run_dense, "otherwise": otherwise}
    return _never_compiled(code.function(lines, names, keys))


def dense_or(otherwise: Run, definition: Definition, run_dense: Run) -> Run:
    """Returns the dispatcher's last step, which is its only one in inference mode."""
    code = Unroller(definition)
    is_strided = " or ".join(code.for_each(_IS_STRIDED, definition.arrays)) or "False"
    lines = [f"return (otherwise if {is_strided} else run_dense)({code.inputs})"]
    return _never_compiled(code.function(lines, {"run_dense": run_dense, "otherwise": otherwise}))


def _never_compiled(run: Run) -> Run:
    """Keeps torch.compile out of a function and all that it calls, when it is run eagerly."""
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):  # before 2.7, when it took a slow wrapper
        return cast(Run, torch._disable_dynamo(run))
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(run.__code__, frames._FrameExecStrategy(skip, skip))
    return run
