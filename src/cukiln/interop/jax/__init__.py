"""Runs a `function` on JAX's arrays, as a call through XLA's foreign function interface."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from cukiln.interop.jax.derivatives import differentiable
from cukiln.interop.jax.ffi import launch
from cukiln.operators.definition import Definition
from cukiln.operators.inputs import host_array_error
from cukiln.operators.plans import Plan, Run, array_positions, planned

PLATFORM = "gpu"


def run_for(definition: Definition, example: Sequence[object]) -> Run:
    """Returns what runs the calls whose inputs have the same types as the example."""
    array_names = [definition.inputs[at] for at in array_positions(definition, example)]

    def prepare(plan: Plan) -> Run:
        def call(constants: tuple[tuple[str, object], ...], _: str, arrays: dict[str, Any]) -> Any:
            others = dict(constants)
            forward = partial(launch, definition, plan, others)
            results = differentiable(definition, forward, others)(arrays)
            return results[0] if len(results) == 1 else results

        call.__name__ = definition.name  # which JAX shows in its traces and profiles
        # Jitted, so that a call outside `jax.jit` is also traced only once.
        return partial(run, jax.jit(call, static_argnums=(0, 1)))

    def run(jitted: Run, *inputs: Any) -> Any:
        by_name = dict(zip(definition.inputs, inputs, strict=True))
        arrays = {name: _on_gpu(definition, name, by_name.pop(name)) for name in array_names}
        return jitted(tuple(by_name.items()), repr(by_name), arrays)  # the text tells -0.0 from 0.0

    return planned(definition, example, prepare)


def _on_gpu(definition: Definition, name: str, array: Any) -> Any:
    """Returns the array. Where a tracer will lie is not known yet, so the handler checks that."""
    if not isinstance(array, jax.core.Tracer) and next(iter(array.devices())).platform != PLATFORM:
        raise host_array_error(definition, name)
    return array
