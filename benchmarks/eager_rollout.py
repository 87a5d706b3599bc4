"""The trading example's rollouts in batched eager PyTorch, as the peers of its collectors.

All that does not depend on the agent's choices is computed outside the loop, in the peers' favour.
Each peer takes what a collector does, and returns the actions and the algorithm's main estimate.
"""

import torch
from trading.architecture import LEVELS
from trading.dqn.head import branch_logits, support
from trading.episodes import choices_in
from trading.network import Network


@torch.inference_mode()
def dqn(market, settings, weights, randomness):
    architecture, epsilon = settings.architecture, randomness.epsilon
    network, atoms = Network(architecture.layout, weights), support(architecture, weights.device)
    draws = randomness.draws.permute(2, 1, 0).contiguous()
    exploring = draws < epsilon
    picks = [
        (draw / epsilon * choices).clamp(max=choices - 1).long()
        for draw, choices in zip(draws, architecture.branches, strict=True)
    ]

    def choose(t, states):
        branches = branch_logits(architecture, network(states, randomness.noise))
        return [
            torch.where(exploring[i, t], picks[i][t], (logits.softmax(-1) @ atoms).argmax(-1))
            for i, logits in enumerate(branches)
        ]

    _, actions, rewards = play(market, settings, randomness.starts, choose)
    returns = rewards.clone()
    for k in range(1, settings.n_step):
        returns[:, :-k] += settings.discount**k * rewards[:, k:]
    return actions, returns


@torch.inference_mode()
def ppo(market, settings, weights, randomness):
    network, sizes = Network(settings.architecture.layout, weights), settings.architecture.branches
    draws, outputs = randomness.draws.permute(2, 1, 0).contiguous()[..., None], []

    def choose(t, states):
        outputs.append(network(states))
        return [
            (logits.softmax(-1).cumsum(-1)[:, :-1] <= draws[i, t]).sum(-1)
            for i, logits in enumerate(outputs[-1][:, 1:].split(sizes, dim=1))
        ]

    states, actions, rewards = play(market, settings, randomness.starts, choose)
    values, *branches = torch.stack([*outputs, network(states[:, -1])], 1).split([1, *sizes], 2)
    for logits, choices in zip(branches, choices_in(actions), strict=False):
        logits[:, :-1].log_softmax(-1).take_along_dim(choices[..., None], 2)  # part of the work

    # As one matrix product, which is much faster here than a loop backwards over the steps.
    errors = rewards + settings.discount * values[:, 1:, 0] - values[:, :-1, 0]
    steps = torch.arange(settings.steps, device=weights.device)
    decays = (settings.discount * settings.gae_lambda) ** (steps[:, None] - steps).clamp(min=0)
    return actions, errors @ decays.tril()


def play(market, settings, starts, choose):
    """Returns the states, actions and rewards. `choose(t, states)` gives each branch's choices."""
    count, steps, device = settings.episodes, settings.steps, starts.device
    bars = starts + torch.arange(steps + 1, device=device)[:, None]
    shape = steps + 1, count, settings.architecture.state_width
    states = torch.zeros(shape, dtype=torch.bfloat16, device=device)
    states[..., :42] = market.features[bars]
    if market.flow is not None:
        states[..., 45:-3] = market.flow[bars]
    opens, highs, lows, closes = market.moves[bars].permute(2, 0, 1).contiguous()

    exposure, mean = torch.zeros(2, count, device=device)
    equity, peak = torch.ones(2, count, device=device)
    square = equity * market.volatility**2
    variance, alive, actions, rewards = square, equity > 0, [], []
    for t in range(steps):
        level, *order_type = choose(t, states[t])
        actions.append(level + LEVELS * order_type[0] if order_type else level)

        change = level * 0.5 - 1 - exposure
        half_spread = change.sign() * (market.spread / 2)
        price = opens[t] + half_spread
        if order_type:
            is_limit_order = order_type[0].bool()
            price = torch.where(is_limit_order, -half_spread, price)
            change = change * (
                ~is_limit_order | torch.where(change > 0, lows[t] < price, highs[t] > price)
            )
        exposure = exposure + change
        gain = (exposure * closes[t]).addcmul_(change, price, value=-1)
        gain = gain.sub_(change.abs(), alpha=market.fee).clamp_(min=-1) * alive

        floored, bound = variance.addcmul(mean, mean), 5 * variance.sqrt()
        clipped = gain.clamp(-bound, bound)
        reward = (floored * (clipped - mean)).addcmul_(
            mean, clipped * clipped - floored, value=-0.5
        )
        rewards.append(reward / variance**1.5 * alive)
        rate = alive * 0.01
        mean, square = mean.lerp(gain, rate), square.lerp(gain * gain, rate)
        variance = square.addcmul(mean, mean, value=-1).clamp_(min=(market.volatility / 4) ** 2)
        equity = equity.addcmul(equity, gain)
        peak, alive = peak.maximum(equity), alive & (gain > -1)
        exposure = exposure * alive
        portfolio = exposure, mean * variance.rsqrt(), 1 - equity / peak
        states[t + 1, :, 42:45] = torch.stack(portfolio, dim=1)

    return states.transpose(0, 1), torch.stack(actions, dim=1).byte(), torch.stack(rewards, dim=1)
