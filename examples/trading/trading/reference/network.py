"""The forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trading.reference.arrays import Floats, bf16, require_shape


@dataclass(frozen=True)
class Layer:
    """The weights are [out, in] and the biases [out]. A layer with no noise has scales of 0."""

    mean_weight: Floats
    scale_weight: Floats
    mean_bias: Floats
    scale_bias: Floats


def head(layers: Sequence[Layer], states: Floats, noise: Floats | None = None) -> Floats:
    """Returns the last layer's outputs for each state."""
    sizes = [size for layer in layers for size in reversed(layer.mean_weight.shape)]
    shape = (len(states), sum(sizes))
    noise = np.zeros(shape) if noise is None else noise
    require_shape("noise", noise, shape)
    pieces = np.split(bf16(noise).astype(np.float32), np.cumsum(sizes)[:-1], axis=1)
    x = bf16(states)
    for layer, noise_in, noise_out in zip(layers, pieces[::2], pieces[1::2], strict=True):
        mean = _affine(layer.mean_weight, x, layer.mean_bias)
        scale = _affine(layer.scale_weight, bf16(noise_in * x), layer.scale_bias)
        y = bf16(mean + noise_out * scale)
        x = np.maximum(y, 0)
    return y


def _affine(weight: Floats, x: Floats, bias: Floats) -> Floats:
    # The rules leave the order of a float32 sum open. Rounding it once favours no order.
    return (x @ weight.T + bias).astype(np.float32)
