"""Double DQN on C51 distributions, in bfloat16."""

from typing import Any

import torch
from torch.nn.functional import kl_div

from trading.architecture import LEVELS
from trading.errors import GradientCollapse
from trading.network import Network, first_weights, support
from trading.replay import Batch
from trading.settings import Settings

_LARGEST_GRADIENT = 10.0
_VANISHED, _EXPLODED = 1e-8, 1e3  # a healthy first layer's gradient has a norm of 1e-3 to 0.1


class Learner:
    """`weights` is the bfloat16 vector that PyTorch differentiates and the kernels read.

    It is only ever changed in place. Adam steps a float32 twin, as its small steps would round
    away in bfloat16.
    """

    def __init__(self, settings: Settings, generator: torch.Generator) -> None:
        self._settings, self._architecture = settings, settings.architecture
        self._precise = first_weights(self._architecture, generator)
        self._target = self._precise.clone()
        self._optimiser = torch.optim.Adam(
            [self._precise], settings.learning_rate, fused=True, capturable=True
        )
        self._support = support(self._architecture, generator.device)
        self.weights = self._precise.bfloat16()

    def update(
        self, batch: Batch, noise: torch.Tensor, next_noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """One step. Gives each transition's loss, and the norm of the first layer's gradient."""
        leaf = self.weights.detach().requires_grad_()
        losses = self._losses(Network(self._architecture, leaf), batch, noise, next_noise)
        (gradient,) = torch.autograd.grad((losses * batch.weights).mean(), leaf)

        self._precise.grad = gradient = gradient.float()
        # The head's biases still learn when every unit below is dead, so the whole norm tells less.
        norm = Network(self._architecture, gradient).layers[0].mean_weight.norm()
        torch.nn.utils.clip_grad_norm_(self._precise, _LARGEST_GRADIENT)
        self._optimiser.step()
        self.weights.copy_(self._precise)
        self._target.lerp_(self._precise, self._settings.target_rate)
        return losses.detach(), norm

    def _losses(
        self, online: Network, batch: Batch, noise: torch.Tensor, next_noise: torch.Tensor
    ) -> torch.Tensor:
        with torch.no_grad():
            target = Network(self._architecture, self._target.bfloat16())
            choosing = online.logits(batch.next_states, next_noise)
            valuing = target.logits(batch.next_states, next_noise)
            landings = batch.returns[:, None] + batch.discounts[:, None] * self._support

        losses, choices = [], (batch.actions % LEVELS, batch.actions // LEVELS)
        for branch, logits in enumerate(online.logits(batch.states, noise)):
            best = (choosing[branch].softmax(-1) @ self._support).argmax(-1)
            wanted = project(_chosen(valuing[branch], best).softmax(-1), landings, self._support)
            believed = _chosen(logits, choices[branch]).log_softmax(-1)
            losses.append(kl_div(believed, wanted, reduction="none").sum(-1))
        return torch.stack(losses).mean(0)

    def state(self) -> dict[str, Any]:
        adam = self._optimiser.state_dict()["state"]
        return {"weights": self._precise, "target": self._target, "adam": adam}

    def restore(self, state: dict[str, Any]) -> None:
        """The learning rate stays that of the settings."""
        self._precise.copy_(state["weights"])
        self._target.copy_(state["target"])
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state["adam"]})
        self.weights.copy_(self._precise)


def _chosen(logits: torch.Tensor, choices: torch.Tensor) -> torch.Tensor:
    return logits.take_along_dim(choices[:, None, None], dim=1).squeeze(1)


def project(masses: torch.Tensor, landings: torch.Tensor, atoms: torch.Tensor) -> torch.Tensor:
    """Share each mass between the two atoms beside its landing.

    It is a product and not a scatter, whose atomic adds would differ from run to run.
    """
    distances = landings.clamp(atoms[0], atoms[-1])[:, :, None] - atoms
    shares = distances.abs_().div_(atoms[0] - atoms[1]).add_(1).relu_()
    return (masses[:, None] @ shares).squeeze(1)


def check_gradients(norms: torch.Tensor) -> None:
    """Raise if a round's gradients blew up or died out, so that no checkpoint holds its result."""
    if not (largest := norms.max().item()) < _EXPLODED:
        raise GradientCollapse(f"the first layer's gradient has exploded, to {largest:.1e}")
    if (last := norms[-1].item()) < _VANISHED:
        raise GradientCollapse(f"the first layer's gradient has vanished, to {last:.1e}")
