"""Gives a launch its gradients, from the user's backward function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from cukiln.operators.definition import Definition
from cukiln.operators.gradients import explain_write
from cukiln.operators.rules import definition_error

Arrays = dict[str, Any]


@jax.tree_util.register_dataclass
@dataclass
class Residuals:
    """What the backward pass gets from the forward one.

    `needed` has the name and dtype of each input that is being differentiated.
    """

    saved: Arrays
    needed: tuple[tuple[str, Any], ...] = field(metadata={"static": True})
    inputs: tuple[str, ...] = field(metadata={"static": True})


def differentiable(
    definition: Definition,
    launch: Callable[[Arrays], tuple[Any, ...]],
    constants: Mapping[str, object],
) -> Any:
    """Returns `launch`, with a rule for reverse mode. `constants` are the inputs that it lacks."""
    backward, names = definition.backward, [*definition.outputs, *definition.mutated]
    function = jax.custom_vjp(launch)

    def save(primals: Arrays) -> tuple[tuple[Any, ...], Residuals]:
        arrays = {name: primal.value for name, primal in primals.items()}
        results = function(arrays)  # and not `launch`, which a second derivative could not follow
        values = arrays | dict(zip(names, results, strict=True))
        saved = {name: values[name] for name in backward.saved_arrays if name in values}
        needed = [
            (name, array.dtype)
            for name, array in arrays.items()
            if primals[name].perturbed and jnp.issubdtype(array.dtype, jnp.inexact)
        ]
        return results, Residuals(saved, tuple(needed), tuple(arrays))

    def compute(residuals: Residuals, cotangents: tuple[Any, ...]) -> tuple[Arrays]:
        gradients = {}
        for name, cotangent in zip(names, cotangents, strict=True):
            if name in definition.outputs and name not in backward.ignored:
                gradients[name] = _materialized(cotangent)
            elif not _is_zero(cotangent):
                raise _unused_gradient_error(definition, name)
        needed = dict(residuals.needed)
        results = backward({**constants, **residuals.saved}, gradients, needed)
        # PyTorch converts a gradient to its input's dtype, so one backward serves both.
        converted = {
            name: jnp.asarray(results[name], dtype)
            for name, dtype in needed.items()
            if results[name] is not None
        }
        return (dict.fromkeys(residuals.inputs) | converted,)

    function.defvjp(save, compute, symbolic_zeros=True)
    return function


def _is_zero(cotangent: Any) -> bool:
    is_absent = cotangent is None or isinstance(cotangent, SymbolicZero)
    return is_absent or cotangent.dtype == jax.dtypes.float0


def _materialized(cotangent: Any) -> Any:
    if not _is_zero(cotangent):
        return cotangent
    return jnp.zeros(
        cotangent.shape, int if cotangent.dtype == jax.dtypes.float0 else cotangent.dtype
    )


def _unused_gradient_error(definition: Definition, name: str) -> Exception:
    constant = f"jax.lax.stop_gradient({name})"
    if name in definition.outputs:
        return definition_error(
            definition.name, *definition.backward.explain_ignored(name, constant)
        )
    return definition_error(
        definition.name, *explain_write(name), f"use {constant}, if it needs no gradient"
    )
