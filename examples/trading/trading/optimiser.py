"""Trains a network in bfloat16, and notices when its gradient collapses."""

from typing import Any

import torch

from trading.errors import GradientCollapse
from trading.layout import Layout
from trading.network import Network, initial_weights

_MAX_GRADIENT_NORM = 10.0
_VANISHED, _EXPLODED = 1e-8, 1e3  # a healthy first layer's gradient has a norm of 1e-3 to 1


class Optimiser:
    """A network's weights, and Adam's state for them.

    `weights` is the bfloat16 vector that PyTorch differentiates and the kernels read. It is only
    ever changed in place. Adam updates the float32 `master` copy, as its small steps would round
    away in bfloat16.
    """

    def __init__(self, layout: Layout, learning_rate: float, generator: torch.Generator) -> None:
        self._layout = layout
        self.master = initial_weights(layout, generator)
        self.weights = self.master.bfloat16()
        self._adam = torch.optim.Adam(
            [self.master], learning_rate, fused=True, capturable=self.master.is_cuda
        )

    def network(self) -> Network:
        """Returns the network as it is now, for computing one loss."""
        return Network(self._layout, self.weights.detach().requires_grad_())

    def step(self, network: Network, loss: torch.Tensor) -> torch.Tensor:
        """Takes a gradient step. Returns the norm of the first layer's gradient."""
        (gradient,) = torch.autograd.grad(loss, network.vector)
        self.master.grad = gradient = gradient.float()
        # The head's biases still learn when every unit below is dead, so the whole norm tells less.
        norm = Network(self._layout, gradient).layers[0].weights[0].norm()
        torch.nn.utils.clip_grad_norm_(self.master, _MAX_GRADIENT_NORM)
        self._adam.step()
        self.weights.copy_(self.master)
        return norm

    def state(self) -> dict[str, Any]:
        return {"weights": self.master, "adam": self._adam.state_dict()["state"]}

    def restore(self, state: dict[str, Any]) -> None:
        """Loads a result of `state`, but keeps the learning rate. Adam's moments get new memory."""
        self.master.copy_(state["weights"])
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["adam"]})
        self.weights.copy_(self.master)


def check_gradients(norms: torch.Tensor) -> None:
    """Raises if a round's gradients exploded or vanished, so that no checkpoint holds it."""
    if not (largest := norms.max().item()) < _EXPLODED:
        raise GradientCollapse(f"the first layer's gradient has exploded, to {largest:.1e}")
    if (last := norms[-1].item()) < _VANISHED:
        raise GradientCollapse(f"the first layer's gradient has vanished, to {last:.1e}")
