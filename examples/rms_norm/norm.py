"""A fused RMS norm and its gradient, defined once for every framework."""

import math
from pathlib import Path

import cukiln

EPSILON = 1e-6

module = cukiln.jit(Path(__file__).with_name("rms_norm.cu"))


def columns(x, weight):
    if weight.shape != x.shape[-1:]:
        raise ValueError(f"The weight needs the shape {x.shape[-1:]}, and has {weight.shape}")
    return weight.size


BY_ROWS = {
    "derived": {"columns": columns},
    "grid": lambda x: math.prod(x.shape[:-1]),
    "block": lambda columns: min(32 * cukiln.cdiv(columns, 32), 512),
}

gradients = cukiln.function(
    module["rms_norm_backward"],
    outputs={"grad_x": lambda x: x.shape, "grad_weight": lambda weight: weight.shape},
    zeroed=["grad_weight"],
    **BY_ROWS,
)


def backward(grad_y, x, weight, scale):
    grad_x, grad_weight = gradients(grad_y, x, weight, scale)
    return {"x": grad_x, "weight": grad_weight}


forward = cukiln.function(
    module["rms_norm"],
    outputs={"y": lambda x: x.shape, "scale": lambda x: x.shape[:-1]},
    backward=backward,
    **BY_ROWS,
)


def rms_norm(x, weight):
    """Normalises each row of `x`, which is float32, float16 or bfloat16. `weight` is float32."""
    y, _scale = forward(x, weight, EPSILON)
    return y
