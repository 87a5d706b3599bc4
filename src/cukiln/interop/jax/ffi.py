"""Traces one launch as a custom call, whose handler is in runtime/native/xla.h."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from cukiln.errors import InputError
from cukiln.operators.definition import Definition
from cukiln.operators.plans import Plan
from cukiln.runtime.arguments.layouts import ArrayLayout, layout_of_array
from cukiln.runtime.launch.frozen import Placeholder, freeze
from cukiln.runtime.native import launcher

TARGET = "cukiln_launch"

for _platform in ("CUDA", "cpu"):  # on the CPU, the handler only says why it cannot run
    jax.ffi.register_ffi_target(TARGET, launcher.xla_handler(), platform=_platform)


def launch(
    definition: Definition, plan: Plan, constants: Mapping[str, object], arrays: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Returns the outputs, and then the updated inputs. `constants` are the other inputs."""
    layouts = {name: layout_of_array(array) for name, array in arrays.items()} | plan.allocated
    # All that the kernel writes is a result. One that has a value to start from is an operand too,
    # and XLA gives the two one buffer.
    written = [*plan.allocated, *(name for name in definition.mutated if name in arrays)]
    types = {name: _type_of(definition, name, layouts[name]) for name in written}
    zeroed = definition.zeroed if plan.launch else plan.allocated
    values = {**arrays, **{name: jnp.zeros_like(types[name]) for name in zeroed}}
    if plan.launch:
        operands = list(values)
        buffers = {name: index for index, name in enumerate([*operands, *written])}
        aliases = {operands.index(name): at for at, name in enumerate(written) if name in values}
        device = plan.kernel.device.index
        given = {name: Placeholder(layouts[name], device, at) for name, at in buffers.items()}
        for name in given.keys() - written:
            given[name].is_input_only = True
        inputs = map({**constants, **given}.get, definition.inputs)
        arguments = *inputs, *plan.derived, *map(given.get, plan.allocated)
        frozen = freeze(plan.kernel, plan.settings, definition.in_kernel_order(arguments))
        call = jax.ffi.ffi_call(
            TARGET, list(types.values()), input_output_aliases=aliases, vmap_method="sequential"
        )
        values = dict(zip(written, call(*values.values(), launch=frozen), strict=True))
    return tuple(map(values.get, [*definition.outputs, *definition.mutated]))


def _type_of(definition: Definition, name: str, layout: ArrayLayout) -> Any:
    dtype = jnp.dtype(layout.dtype.name)
    if (narrower := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        raise InputError(
            f"{definition.name} writes {dtype} to {name}, and JAX would make that {narrower}",
            cause="unsupported-framework",
            evidence=definition.signature,
            fix=['call jax.config.update("jax_enable_x64", True)', f"have it write {narrower}"],
        )
    return jax.ShapeDtypeStruct(layout.shape, dtype)
