"""Runs a function at once: allocates its arrays, and launches. Only JAX does neither."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cukiln.operators.definition import Definition
from cukiln.operators.inputs import array_positions
from cukiln.operators.plans import Plan, plan_finder
from cukiln.operators.unrolling import Run, Unroller
from cukiln.runtime.arguments.buffer import Buffer
from cukiln.runtime.arguments.layouts import ArrayLayout

# Given a layout and whether to start with zeros, returns a function that makes such an array.
Allocator = Callable[[ArrayLayout, bool], Callable[[], Any]]


def run_on_buffers(definition: Definition) -> Run:
    def maker_of(layout: ArrayLayout, _: bool) -> Callable[[], Buffer]:
        return partial(Buffer, layout.shape, layout.dtype.name, definition.kernel.device)

    return run_on_dense(definition, maker_of)


def run_in_cupy(definition: Definition) -> Run:
    cupy = sys.modules["cupy"]

    def maker_of(layout: ArrayLayout, is_zeroed: bool) -> Callable[[], Any]:
        dtype = cupy.dtype(layout.dtype.name)
        return partial(cupy.zeros if is_zeroed else cupy.empty, layout.shape, dtype)

    run_dense = run_on_dense(definition, maker_of)

    def run(*inputs: Any) -> Any:
        arrays = [inputs[at] for at in array_positions(definition, inputs)]
        with arrays[0].device:
            if all(array.flags.c_contiguous for array in arrays):
                return run_dense(*inputs)
            return run_on_copies(definition, run_dense, inputs, partial(cupy.asarray, order="C"))

    return run


def run_on_dense(definition: Definition, maker_of: Allocator) -> Run:
    """Returns what runs a call whose arrays are contiguous, and returns its outputs."""

    def prepare(plan: Plan) -> tuple[object, ...]:
        makers = (
            maker_of(each, name in definition.zeroed) for name, each in plan.allocated.items()
        )
        return plan.launch, *plan.derived, *makers

    code = Unroller(definition)
    lines = [
        f"launch, {code.listed(definition.rules)} = find_plan({code.inputs})",
        *code.for_each("{0} = {0}()", definition.allocated),
        f"if launch: launch({code.listed(definition.parameters)})",
        code.returned(definition.outputs),
    ]
    return code.function(lines, {"find_plan": plan_finder(definition, prepare)})


def dense_inputs(
    definition: Definition, inputs: Sequence[Any], make_dense: Callable[[Any], Any]
) -> list[Any]:
    """Returns the inputs with each array contiguous. An array that is given twice stays one."""
    arrays = {id(inputs[at]): inputs[at] for at in array_positions(definition, inputs)}
    dense = {identity: make_dense(array) for identity, array in arrays.items()}
    return [dense.get(id(value), value) for value in inputs]


def run_on_copies(
    definition: Definition, run: Run, inputs: Sequence[Any], make_dense: Callable[[Any], Any]
) -> Any:
    """Runs with contiguous copies of the other arrays, and copies back what the kernel wrote."""
    dense = dense_inputs(definition, inputs, make_dense)
    outputs = run(*dense)
    for at in definition.positions_of(definition.mutated):
        if dense[at] is not inputs[at]:
            inputs[at][...] = dense[at]
    return outputs
