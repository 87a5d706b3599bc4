"""What the outputs of DQN's network mean, and the noise that it takes."""

import torch

from trading.dqn.settings import VALUE_LIMIT, DqnArchitecture


def branch_logits(architecture: DqnArchitecture, outputs: torch.Tensor) -> list[torch.Tensor]:
    """Returns each branch's logits, in the shape [states, choices, atoms]."""
    rows = outputs.unflatten(1, (-1, architecture.atoms))
    value, *branches = rows.split([1, *architecture.branches], dim=1)
    return [value - advantages.mean(dim=1, keepdim=True) + advantages for advantages in branches]


def support(architecture: DqnArchitecture, device: torch.device) -> torch.Tensor:
    """Returns the atoms: the returns that the network's distributions range over."""
    return torch.linspace(-VALUE_LIMIT, VALUE_LIMIT, architecture.atoms, device=device)


def noise_from(normal: torch.Tensor) -> torch.Tensor:
    """Turns normal samples into factors of noise.

    A weight's noise is a product of two factors, so each is a signed square root.
    """
    return normal.abs().sqrt_().copysign_(normal)
