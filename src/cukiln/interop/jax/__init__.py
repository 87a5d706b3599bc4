"""Runs a `function` on JAX's arrays, as a call through XLA's foreign function interface."""

from functools import partial
from typing import Any

import jax

from cukiln.interop.jax.derivatives import differentiable
from cukiln.interop.jax.ffi import launch
from cukiln.interop.jax.sharding import varying, varying_axes
from cukiln.operators.definition import Definition
from cukiln.operators.inputs import host_array_error
from cukiln.operators.plans import Plan, plan_finder
from cukiln.operators.unrolling import Run
from cukiln.runtime.launch.frozen import errors_unwrapped
from cukiln.runtime.launch.sanitizing import is_sanitizing

PLATFORM = "gpu"


def run_in_jax(definition: Definition) -> Run:
    """Returns what runs a call, and gives its outputs and its updated inputs."""

    def jitted(plan: Plan) -> Any:
        """It is jitted so that a call outside `jax.jit` is also traced only once."""

        def call(constants: tuple[tuple[str, object], ...], _: str, arrays: dict[str, Any]) -> Any:
            vary = partial(varying, axes=varying_axes(arrays.values()))

            def forward(arrays: dict[str, Any]) -> Any:
                return jax.tree.map(vary, launch(definition, plan, dict(constants), arrays))

            return differentiable(definition, forward, dict(constants))(jax.tree.map(vary, arrays))

        call.__name__ = definition.name  # which JAX shows in its traces and profiles
        return jax.jit(call, static_argnums=(0, 1))

    find_jitted = plan_finder(definition, jitted)

    def run(*inputs: Any) -> Any:
        constants = dict(zip(definition.inputs, inputs, strict=True))
        given = [name for name in definition.arrays if constants[name] is not None]
        arrays = {name: _on_gpu(definition, name, constants.pop(name)) for name in given}
        # The text tells 0.0 from -0.0, which are equal.
        arguments = tuple(constants.items()), repr(constants), arrays
        if is_sanitizing():
            with errors_unwrapped():
                results = jax.block_until_ready(find_jitted(*inputs)(*arguments))
        else:
            results = find_jitted(*inputs)(*arguments)
        return results[0] if len(results) == 1 else results

    return run


def _on_gpu(definition: Definition, name: str, array: Any) -> Any:
    """Returns the array. Where a tracer will lie is not known yet, so the handler checks that."""
    if not isinstance(array, jax.core.Tracer) and next(iter(array.devices())).platform != PLATFORM:
        raise host_array_error(definition, name)
    return array
