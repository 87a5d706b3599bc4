"""Runs a function at once: allocates its arrays, and launches. Only JAX does neither."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cukiln.operators.definition import Definition
from cukiln.operators.plans import Plan, Run, array_positions, planned
from cukiln.operators.rules import picker
from cukiln.runtime.arguments.buffer import Buffer
from cukiln.runtime.arguments.layouts import ArrayLayout

# Given a layout and whether it starts as zeros, returns what makes such an array beside another.
Allocator = Callable[[ArrayLayout, bool], Callable[[Any], Any]]


def run_for_buffers(definition: Definition, example: Sequence[object]) -> Run:
    def allocator(layout: ArrayLayout, _: bool) -> Callable[[Any], Buffer]:
        return lambda beside: Buffer(layout.shape, layout.dtype.name, beside.device)

    return run_for_dense(definition, example, allocator)


def run_for_cupy(definition: Definition, example: Sequence[object]) -> Run:
    cupy = sys.modules["cupy"]
    arrays_in = picker(array_positions(definition, example))

    def allocator(layout: ArrayLayout, is_zeroed: bool) -> Callable[[Any], Any]:
        make, dtype = cupy.zeros if is_zeroed else cupy.empty, cupy.dtype(layout.dtype.name)
        return lambda _: make(layout.shape, dtype)

    run_dense = run_for_dense(definition, example, allocator)

    def run(*inputs: Any) -> Any:
        arrays = arrays_in(inputs)
        with arrays[0].device:
            if all(array.flags.c_contiguous for array in arrays):
                return run_dense(*inputs)
            return run_on_copies(definition, run_dense, inputs, partial(cupy.asarray, order="C"))

    return run


def run_for_dense(definition: Definition, example: Sequence[object], allocator: Allocator) -> Run:
    """Returns what runs the calls that have the example's types, and contiguous arrays."""
    first_array, count = array_positions(definition, example)[0], len(definition.outputs)
    in_kernel_order = definition.in_kernel_order

    def prepare(plan: Plan) -> Run:
        launch, derived = plan.launch, plan.derived
        makers = [
            allocator(layout, key in definition.zeroed) for key, layout in plan.allocated.items()
        ]

        def run(*inputs: object) -> Any:
            made, beside = [], inputs[first_array]
            for make in makers:
                made.append(make(beside))
            if launch:
                launch(*in_kernel_order((*inputs, *derived, *made)))
            return made[0] if count == 1 else tuple(made[:count]) or None

        return run

    return planned(definition, example, prepare)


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


def with_mutated(outputs: Any, inputs: Sequence[Any], positions: Sequence[int]) -> Any:
    """Adds those inputs to the outputs, which are None, one array or a tuple, as is the result."""
    several = outputs if isinstance(outputs, tuple) else () if outputs is None else (outputs,)
    results = *several, *(inputs[at] for at in positions)
    return results[0] if len(results) == 1 else results
