"""DQN's replay memory and its loss."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from scipy.special import rel_entr
from support.trading import host, lively_weights, small
from trading import gpu
from trading.dqn.head import branch_logits, noise_from
from trading.dqn.learner import Learner, project
from trading.dqn.replay import Batch, Replay
from trading.network import Network

pytestmark = pytest.mark.gpu


def sample(replay, count):
    uniform = gpu.empty(count, dtype=torch.float64).uniform_(generator=gpu.generator(0))
    return replay.sample(uniform, gpu.empty().fill_(1))


def test_projection_shares_a_mass_between_its_neighbours():
    atoms, masses = torch.tensor([-2.0, 0, 2]), torch.tensor([[0.5, 0.25, 0.25]])
    shares = project(masses, torch.tensor([[-9.0, 0, 1.5]]), atoms)
    assert shares.tolist() == [[0.5, 0.25 + 0.25 / 4, 0.25 * 3 / 4]]


def test_replay_samples_by_priority_and_only_what_was_collected():
    replay = Replay(small(episodes=1, steps=4, replay_rounds=3))
    replay.reserve(1)
    indices = torch.arange(4, 8, device=gpu.device())
    replay.reprioritise(indices, torch.tensor([1.0, 4, 9, 16], device=gpu.device()))
    batch = sample(replay, 1000)
    assert batch.indices.bincount().tolist() == pytest.approx([0] * 4 + [100, 200, 300, 400], abs=1)
    np.testing.assert_allclose(host(batch.weights), 1 / (host(batch.indices) - 3), rtol=1e-5)

    replay.reserve(4)  # which takes round 1's place
    assert replay.priorities.count_nonzero() == 4 and len(replay.priorities[1].unique()) == 1


def test_transition_leads_n_steps_on_or_to_the_episodes_end():
    replay = Replay(small(episodes=2, steps=5, n_step=3, discount=0.5))
    replay.reserve(0)[0].states.copy_(torch.arange(12).view(2, 6, 1))
    batch = sample(replay, 10)
    assert batch.states[:, 0].tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert batch.next_states[:, 0].tolist() == [3, 4, 5, 5, 5, 9, 10, 11, 11, 11]
    assert batch.discounts.tolist() == [0.125, 0.125, 0.125, 0.25, 0.5] * 2


def test_loss_is_that_of_double_dqn_and_a_weight_of_zero_teaches_nothing():
    settings, generator = small(hidden=16, atoms=5, branching=True), gpu.generator(0)
    architecture, learner = settings.architecture, Learner(settings, generator)
    online, target = (lively_weights(architecture, seed) for seed in (1, 2))
    learner.restore({"weights": online, "target": target, "adam": {}})

    def normal(*shape):
        return gpu.empty(*shape, dtype=torch.bfloat16).normal_(generator=generator)

    (states, later), (noise, later_noise) = (
        normal(2, 10, 48),
        noise_from(normal(2, 10, architecture.layout.noise_count)),
    )
    actions, returns = torch.arange(10, device=gpu.device()), 3 * normal(10).float()
    batch = Batch(actions, states, actions, returns, actions / 10, later, weights=0 * returns)
    losses, gradient = learner.update(batch, noise, later_noise)
    assert gradient == 0

    def probabilities(weights, *inputs):
        outputs = Network(architecture.layout, weights)(*inputs)
        return [host(logits.softmax(-1)) for logits in branch_logits(architecture, outputs)]

    atoms, expected = np.linspace(-10, 10, 5), np.zeros(10)
    now, next_online, next_target = (
        probabilities(online, states, noise),
        probabilities(online, later, later_noise),
        probabilities(target, later, later_noise),
    )
    for row in range(10):
        shifted_atoms = returns[row].item() + row / 10 * atoms
        for branch, choice in enumerate((row % 5, row // 5)):
            masses = next_target[branch][row, (next_online[branch][row] @ atoms).argmax()]
            projected = [masses @ np.interp(shifted_atoms, atoms, peak) for peak in np.eye(5)]
            expected[row] += rel_entr(projected, now[branch][row, choice]).sum() / 2
    np.testing.assert_allclose(host(losses), expected, rtol=1e-3, atol=1e-4)
