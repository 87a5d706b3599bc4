"""DQN's gradient step."""

from typing import Any

import torch
from torch.nn.functional import kl_div

from trading.dqn.head import branch_logits, support
from trading.dqn.replay import Batch
from trading.dqn.settings import DqnSettings
from trading.episodes import choices_in
from trading.network import Network
from trading.optimiser import Optimiser


class Learner:
    """The online network, and the target network that follows it."""

    def __init__(self, settings: DqnSettings, generator: torch.Generator) -> None:
        self._architecture, self._target_rate = settings.architecture, settings.target_rate
        self._optimiser = Optimiser(self._architecture.layout, settings.learning_rate, generator)
        self._target = self._optimiser.master.clone()
        self._support = support(self._architecture, generator.device)
        self.weights = self._optimiser.weights

    def update(
        self, batch: Batch, noise: torch.Tensor, next_noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Takes a gradient step.

        Returns each transition's loss, and the norm of the first layer's gradient.
        """
        online = self._optimiser.network()
        losses = self._losses(online, batch, noise, next_noise)
        norm = self._optimiser.step(online, (losses * batch.weights).mean())
        self._target.lerp_(self._optimiser.master, self._target_rate)
        return losses.detach(), norm

    def _losses(
        self, online: Network, batch: Batch, noise: torch.Tensor, next_noise: torch.Tensor
    ) -> torch.Tensor:
        architecture = self._architecture
        with torch.no_grad():
            target = Network(architecture.layout, self._target.bfloat16())
            next_online = branch_logits(architecture, online(batch.next_states, next_noise))
            next_target = branch_logits(architecture, target(batch.next_states, next_noise))
            shifted_atoms = batch.returns[:, None] + batch.discounts[:, None] * self._support

        losses, choices = [], choices_in(batch.actions)
        for branch, logits in enumerate(branch_logits(architecture, online(batch.states, noise))):
            best = (next_online[branch].softmax(-1) @ self._support).argmax(-1)
            projected = project(
                _chosen(next_target[branch], best).softmax(-1), shifted_atoms, self._support
            )
            predicted = _chosen(logits, choices[branch]).log_softmax(-1)
            losses.append(kl_div(predicted, projected, reduction="none").sum(-1))
        return torch.stack(losses).mean(0)

    def state(self) -> dict[str, Any]:
        return self._optimiser.state() | {"target": self._target}

    def restore(self, state: dict[str, Any]) -> None:
        self._optimiser.restore(state)
        self._target.copy_(state["target"])


def _chosen(logits: torch.Tensor, choices: torch.Tensor) -> torch.Tensor:
    return logits.take_along_dim(choices[:, None, None], dim=1).squeeze(1)


def project(masses: torch.Tensor, shifted_atoms: torch.Tensor, atoms: torch.Tensor) -> torch.Tensor:
    """Shares the mass of each shifted atom between the two fixed atoms beside it.

    It uses a matrix product and not a scatter, whose atomic adds would differ from run to run.
    """
    distances = shifted_atoms.clamp(atoms[0], atoms[-1])[:, :, None] - atoms
    shares = distances.abs_().div_(atoms[0] - atoms[1]).add_(1).relu_()
    return (masses[:, None] @ shares).squeeze(1)
