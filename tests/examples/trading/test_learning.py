"""PPO's loss and curiosity's bonus, which are all PyTorch and so also run on the CPU."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy, zscore
from support.trading import host, reference_layers, small
from trading.reference.network import head


def test_ppo_loss_is_the_clipped_objective_with_its_two_other_terms(torch_on_cpu):
    from trading.ppo.loss import Batch, loss

    random, settings = np.random.default_rng(0), small("ppo", branching=True, entropy=0.3, clip=0.1)
    outputs, actions = random.normal(size=(200, 8)), random.integers(10, size=200)
    old_values, advantages = random.normal(size=(2, 200))
    levels, order_types = softmax(outputs[:, 1:6], axis=1), softmax(outputs[:, 6:], axis=1)
    chosen = levels[range(200), actions % 5] * order_types[range(200), actions // 5]
    ratios = random.uniform(0.7, 1.3, 200)

    gains = zscore(advantages)
    objectives = gains * np.where(gains > 0, np.minimum(ratios, 1.1), np.maximum(ratios, 0.9))
    entropies = entropy(levels, axis=1) + entropy(order_types, axis=1)
    errors = outputs[:, 0] - old_values - advantages
    expected = np.mean(errors**2 / 2 - objectives - 0.3 * entropies)
    columns = actions, np.log(chosen / ratios), old_values, advantages
    batch = Batch(*map(torch_on_cpu.tensor, columns))
    assert loss(settings, torch_on_cpu.tensor(outputs), batch).item() == pytest.approx(expected)


def test_ppo_stops_pushing_a_probability_that_is_past_the_clip(torch_on_cpu):
    from trading.ppo.loss import Batch, loss

    torch, settings = torch_on_cpu, small("ppo", entropy=0.0)
    outputs = torch.zeros(4, 6, requires_grad=True)
    ratios, advantages = torch.tensor([1.3, 1.1, 0.7, 1.3]), torch.tensor([1.0, 1, -1, -1])
    batch = Batch(torch.zeros(4), (0.2 / ratios).log(), -advantages, advantages)
    loss(settings, outputs, batch).backward()
    assert outputs.grad[:, 1].sign().tolist() == [0, -1, 0, 1]


def test_bonus_is_the_weighted_error_of_the_forward_model(torch_on_cpu, monkeypatch):
    from trading import curiosity
    from trading.episodes import Episodes

    torch, settings = torch_on_cpu, small(curiosity=0.25, episodes=7, steps=9)
    monkeypatch.setattr(curiosity, "SCORED_AT_ONCE", 20)
    torch.manual_seed(0)
    episodes = Episodes(
        torch.randn(7, 10, 48).bfloat16(), torch.randint(5, (7, 9)), torch.ones(7, 9)
    )
    model = curiosity.Curiosity(settings)
    mean_error = model.add_bonus(episodes)

    states = host(episodes.states)
    inputs = np.dstack([states[:, :-1], np.eye(5)[episodes.actions]]).reshape(63, 53)
    layers = reference_layers(model._layout, model.state()["weights"].bfloat16())
    errors = ((head(layers, inputs).reshape(7, 9, 48) - states[:, 1:]) ** 2).mean(axis=2)
    np.testing.assert_allclose(host(episodes.rewards), 1 + 0.25 * errors, rtol=1e-4)
    assert mean_error == pytest.approx(errors.mean(), rel=1e-4)
