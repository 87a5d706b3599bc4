"""PPO's loss: the clipped objective, an entropy bonus, and the error of the value."""

from typing import NamedTuple

import torch

from trading.episodes import choices_in
from trading.ppo.settings import PpoSettings

_VALUE_WEIGHT = 0.5


class Batch(NamedTuple):
    """Steps that were played, with what the collector estimated for them at the time."""

    actions: torch.Tensor
    log_probabilities: torch.Tensor
    values: torch.Tensor
    advantages: torch.Tensor


def loss(settings: PpoSettings, outputs: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Returns the mean loss, given the network's float32 outputs for the batch's states."""
    values, *branches = outputs.split([1, *settings.architecture.branches], dim=1)
    log_policies = [logits.log_softmax(1) for logits in branches]
    log_probabilities = sum(
        log_policy.take_along_dim(choices[:, None], dim=1).squeeze(1)
        for log_policy, choices in zip(log_policies, choices_in(batch.actions), strict=False)
    )
    entropies = -sum((log_policy.exp() * log_policy).sum(1) for log_policy in log_policies)

    deviation, mean = torch.std_mean(batch.advantages, correction=0)
    advantages = (batch.advantages - mean) / (deviation + 1e-8)
    ratios = torch.exp(log_probabilities - batch.log_probabilities)
    clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
    objectives = torch.minimum(ratios * advantages, clipped * advantages)

    errors = values.squeeze(1) - (batch.values + batch.advantages)
    return (_VALUE_WEIGHT * errors.square() - objectives - settings.entropy * entropies).mean()
