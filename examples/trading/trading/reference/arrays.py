"""The reference's arrays, and the narrow type that it rounds them to."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


def bf16(x: ArrayLike) -> Floats:
    """Rounds to the nearest bfloat16, with ties to even, and returns that as float64."""
    # Going by way of float32's bits would round twice.
    exact = np.asarray(x, np.float64)
    _, exponent = np.frexp(exact)
    spacing = np.ldexp(1.0, np.maximum(exponent, -125) - 8)  # subnormals are evenly spaced
    rounded = np.rint(exact / spacing) * spacing
    return np.where(np.abs(rounded) >= 2.0**128, np.copysign(np.inf, exact), rounded)


def require_shape(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
