"""Keeps `jax.shard_map`'s record of the mesh axes along which each array varies.

A custom call's results have no such record. Without one, JAX would not sum the gradient of an input
that every shard shares.
"""

from collections.abc import Iterable
from typing import Any

import jax


def varying_axes(arrays: Iterable[Any]) -> set[str]:
    """Returns the axes along which any of the arrays varies. Outside `shard_map` there are none."""
    axes: set[str] = set()
    for type_ in map(jax.typeof, arrays):
        manual = getattr(type_, "manual_axis_type", None)  # which JAX 0.10 put in place of `vma`
        axes |= manual.varying if manual else type_.vma
    return axes


def varying(array: Any, axes: set[str]) -> Any:
    if not (missing := tuple(axes - varying_axes([array]))):
        return array
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, missing, to="varying")
    return jax.lax.pvary(array, missing)
