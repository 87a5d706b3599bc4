"""Where each of a network's numbers lies in its one vector. cuda/shapes.cuh has the same layout."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cukiln

FRAGMENT = 16  # a side of the tensor cores' product
_SKEW = 8  # added to a row, so that rows start in different banks of shared memory


@dataclass(frozen=True)
class Layer:
    """One layer's sizes.

    In the weights, each output has a row. It holds `parts` runs of `depth` numbers: the means, and
    in a noisy network then the scales of the noise.
    """

    inputs: int
    outputs: int
    parts: int

    @property
    def depth(self) -> int:
        return round_up(self.inputs, FRAGMENT)

    @property
    def row(self) -> int:
        return self.parts * self.depth + _SKEW


@dataclass(frozen=True)
class Layout:
    """A network of three layers. Its vector holds all their rows, and then all their biases."""

    inputs: int
    hidden: int
    outputs: int
    noisy: bool = False

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        widths = self.inputs, self.hidden, self.hidden, self.outputs
        return tuple(Layer(*pair, parts=1 + self.noisy) for pair in pairwise(widths))

    @property
    def weight_count(self) -> int:
        return sum(layer.outputs * (layer.row + layer.parts) for layer in self.layers)

    @property
    def noise_sizes(self) -> list[int]:
        """The pieces of a vector of noise: each layer's factors for its inputs and its outputs."""
        return [size for layer in self.layers for size in (layer.inputs, layer.outputs)]

    @property
    def noise_count(self) -> int:
        return sum(self.noise_sizes)


def round_up(count: int, multiple: int) -> int:
    return cukiln.cdiv(count, multiple) * multiple
