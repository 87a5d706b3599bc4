"""A network in PyTorch, as views of the one vector of weights that the kernels read."""

import torch
from torch.nn.functional import linear

from trading.layout import Layer, Layout

_INITIAL_NOISE_SCALE = 0.5


class Parameters:
    """One layer's weights and biases. Each is a list: the means, and then any scales of noise."""

    def __init__(self, layer: Layer, rows: torch.Tensor, biases: torch.Tensor) -> None:
        parts = rows.view(layer.outputs, layer.row).split(layer.depth, dim=1)[: layer.parts]
        self.weights = [part[:, : layer.inputs] for part in parts]
        self.biases = biases.chunk(layer.parts)

    def __call__(self, x: torch.Tensor, *noise: torch.Tensor) -> torch.Tensor:
        if not noise:
            return linear(x, self.weights[0], self.biases[0])
        noise_in, noise_out = noise
        scaled = linear(x * noise_in, self.weights[1], self.biases[1])
        return self(x).addcmul(noise_out, scaled)


class Network:
    def __init__(self, layout: Layout, vector: torch.Tensor) -> None:
        self.layout, self.vector = layout, vector
        row_sizes = [layer.outputs * layer.row for layer in layout.layers]
        bias_sizes = [layer.outputs * layer.parts for layer in layout.layers]
        pieces = vector.split(row_sizes + bias_sizes)
        self.layers = list(map(Parameters, layout.layers, pieces, pieces[len(row_sizes) :]))

    def __call__(self, x: torch.Tensor, noise: torch.Tensor | None = None) -> torch.Tensor:
        """Returns the last layer's outputs in float32. The passes have the weights' dtype."""
        factors = () if noise is None else noise.split(self.layout.noise_sizes, dim=-1)
        for index, layer in enumerate(self.layers):
            x = layer(x.relu() if index else x, *factors[2 * index : 2 * index + 2])
        return x.float()


def initial_weights(layout: Layout, generator: torch.Generator) -> torch.Tensor:
    """Returns a new network's random weights, in float32.

    The padding is zero, and stays so since it has no gradient.
    """
    vector = torch.zeros(layout.weight_count, device=generator.device)
    for layer in Network(layout, vector).layers:
        bound = layer.weights[0].shape[1] ** -0.5
        for mean, *scales in (layer.weights, layer.biases):
            mean.uniform_(-bound, bound, generator=generator)
            for scale in scales:
                scale.fill_(_INITIAL_NOISE_SCALE * bound)
    return vector
