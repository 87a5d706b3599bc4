"""Both collectors against the NumPy reference."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from numpy.linalg import norm
from support.scenes import BARS, Scene
from support.trading import host, lively_weights, reference_layers, usable
from trading import gpu
from trading.algorithms import ALGORITHMS
from trading.dqn.head import branch_logits, support
from trading.episodes import Episodes
from trading.kernels import DEFAULT_SHAPE, FLOAT4, LAUNCH_SHAPES, TMA, VARIANTS
from trading.network import Network
from trading.reference import dqn, ppo

import cukiln

pytestmark = pytest.mark.gpu

BOTH = pytest.mark.parametrize("algorithm", ALGORITHMS)
# The biases are a multiple of 16 bytes in the second and the last, and so go by the TMA.
NETWORKS = {
    "48": {},
    "56-branching": {"branching": True, "order_flow": True},
    "56-narrow": {"hidden": 16, "atoms": 3, "order_flow": True},
    "48-wide": {"hidden": 256, "atoms": 101, "branching": True},
}


def scene_of(algorithm, **flags):
    """DQN's collector also records its Q-values."""
    scene = Scene(algorithm, **flags)
    if algorithm == "dqn":
        values = gpu.empty(*scene.rollout.episodes.actions.shape, sum(scene.architecture.branches))
        estimates = scene.rollout.estimates._replace(values=values)
        scene.rollout = scene.rollout._replace(estimates=estimates)
    return scene


def assert_close_but_for_rounding(name, tensor, expected):
    # A sum that lands beside a rounding boundary moves by a step of bfloat16. The rest are exact.
    errors = np.abs(host(tensor) - expected)
    exact, overall = (errors < 1e-4).mean(), norm(errors) / norm(expected)
    print(f"{name}: {exact:.2%} within 1e-4, and {overall:.1e} apart in all")
    assert exact > 0.95 and overall < 2e-3


def assert_estimates_follow_from_the_rewards(scene):
    rewards, estimates = host(scene.rollout.episodes.rewards), scene.rollout.estimates
    if scene.architecture.algorithm == "dqn":
        found = host(estimates.returns)
        expected = dqn.n_step_returns(rewards, estimates.n_step, estimates.discount)
    else:
        found, values = host(estimates.advantages), host(estimates.values)
        expected = ppo.advantages(rewards, values, estimates.discount, estimates.gae_lambda)
    print(f"returns or advantages: {np.abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=5e-5)


def assert_matches_reference(scene):
    (_, episodes, estimates), expected = scene.rollout, scene.expected_rollout()
    actions, rewards = episodes.actions.cpu().numpy(), host(episodes.rewards)
    np.testing.assert_allclose(host(episodes.states), expected.states, rtol=2**-7, atol=2e-6)
    np.testing.assert_allclose(rewards, expected.rewards, rtol=1e-4, atol=2e-5)
    same = (actions == expected.actions).mean()
    print(f"actions: {same:.2%}; rewards: {np.abs(rewards - expected.rewards).max():.1e}")
    assert same > 0.998

    if scene.architecture.algorithm == "dqn":
        assert_close_but_for_rounding("Q-values", estimates.values, expected.scores)
    else:
        layers = reference_layers(scene.architecture.layout, scene.weights)
        values = ppo.values(layers, expected.states)
        assert_close_but_for_rounding("values", estimates.values, values)
        chosen = ppo.log_probabilities(expected.scores, actions)
        assert_close_but_for_rounding("log-probabilities", estimates.log_probabilities, chosen)
    assert_estimates_follow_from_the_rewards(scene)
    return expected


def same_bits(tensors, others):
    return all(map(torch.equal, tensors, others))


@BOTH
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
@pytest.mark.parametrize("name", NETWORKS)
def test_episodes_match_the_reference(name, variant, algorithm):
    scene = scene_of(algorithm, **NETWORKS[name])
    scene.collect(scene.collector(usable(variant)))
    expected = assert_matches_reference(scene)
    assert len(np.unique(expected.actions)) == scene.architecture.actions


@BOTH
@pytest.mark.parametrize("name", NETWORKS)
def test_variants_give_the_same_bits_on_a_full_gpu(name, algorithm):
    scene = scene_of(algorithm, episodes=4099, steps=40, **NETWORKS[name])
    assert same_bits(*(scene.collect(scene.collector(usable(each))) for each in (TMA, FLOAT4)))


@BOTH
def test_every_launch_shape_gives_the_same_bits_and_the_fastest_is_used(algorithm):
    scene = scene_of(algorithm, steps=40, **NETWORKS["56-branching"])
    untuned, collector = scene.collect(), scene.collector()
    tuning = collector.tune(scene.weights, scene.rollout)
    assert len(tuning.trials) == len(list(product(*LAUNCH_SHAPES.values())))
    ran = [trial for trial in tuning.trials if trial.outcome in ("winner", "slower")]
    assert {trial.configuration["WARPS"] for trial in ran} == set(LAUNCH_SHAPES["WARPS"])
    assert DEFAULT_SHAPE in [trial.configuration for trial in ran]
    assert not {"wrong-result", "fault", "timeout"} & {trial.outcome for trial in tuning.trials}
    assert same_bits(scene.collect(collector), untuned)


@BOTH
@pytest.mark.parametrize(
    "shape", [{"WARPS": 4, "SHARED_KIB": 55}, {"WARPS": 32, "SHARED_KIB": 99}], ids=str
)
def test_smallest_and_largest_blocks_stay_within_their_arrays(shape, algorithm):
    scene = scene_of(algorithm, steps=10)
    assert same_bits(scene.collect(scene.collector([FLOAT4], shape)), scene.collect())


@BOTH
def test_weights_that_the_tma_cannot_reach_take_the_other_path(algorithm):
    scene = scene_of(algorithm)
    aligned = scene.collect()
    scene.weights = torch.cat([scene.weights[:1], scene.weights])[1:]
    assert scene.weights.data_ptr() % 16 and same_bits(scene.collect(), aligned)


@BOTH
@pytest.mark.parametrize(("episodes", "steps"), [(1, 1), (16, 2), (3, 32), (17, 33)])
def test_small_batches_match_the_reference(episodes, steps, algorithm):
    scene = scene_of(algorithm, episodes=episodes, steps=steps)
    scene.collect()
    assert_matches_reference(scene)


@BOTH
def test_estimates_are_made_again_for_changed_rewards(algorithm):
    scene = scene_of(algorithm, gae_lambda=0.99, discount=0.99)
    before = scene.collect()
    scene.collector().reestimate(scene.rollout)
    assert same_bits(scene.outputs(), before)
    scene.rollout.episodes.rewards[:, ::7] += 1
    scene.collector().reestimate(scene.rollout)
    assert_estimates_follow_from_the_rewards(scene)


@BOTH
def test_ruined_accounts_stop_as_in_the_reference(algorithm):
    scene = scene_of(algorithm)
    scene.market.moves[::40, 3] = 2.5
    scene.collect()
    assert 0 < (assert_matches_reference(scene).returns == -1).sum() < scene.settings.episodes


@BOTH
def test_reference_notices_another_fee(algorithm):
    scene = scene_of(algorithm)
    scene.collect()
    scene.market = replace(scene.market, fee=1.01 * scene.market.fee)
    with pytest.raises(AssertionError):
        assert_matches_reference(scene)


@pytest.mark.parametrize("name", NETWORKS)
def test_pytorch_trains_the_q_network_that_the_kernel_runs(name):
    scene = scene_of("dqn", **NETWORKS[name])
    scene.collect()
    (randomness, episodes, estimates), architecture = scene.rollout, scene.architecture
    outputs = Network(architecture.layout, scene.weights)(episodes.states[:, 9], randomness.noise)
    logits = torch.cat(branch_logits(architecture, outputs), dim=1)
    values = logits.softmax(-1) @ support(architecture, logits.device)
    assert (values - estimates.values[:, 9]).norm() < 0.03 * values.norm()


@pytest.mark.parametrize("name", NETWORKS)
def test_pytorch_trains_the_policy_that_the_kernel_runs(name):
    scene = scene_of("ppo", **NETWORKS[name])
    scene.collect()
    (_, episodes, estimates), architecture = scene.rollout, scene.architecture
    outputs = Network(architecture.layout, scene.weights)(episodes.states)
    values, *branches = outputs.split([1, *architecture.branches], dim=2)
    scores = host(torch.cat([logits[:, :-1].log_softmax(2) for logits in branches], dim=2))
    chosen = ppo.log_probabilities(scores, episodes.actions.cpu().numpy())
    assert norm(chosen - host(estimates.log_probabilities)) < 0.01 * norm(chosen)
    assert (values[..., 0] - estimates.values).norm() < 0.01 * values.norm()


def test_cukiln_catches_what_is_wrong_at_the_boundary():
    scene = Scene()
    weights = scene.weights
    for wrong, words in [
        (weights.float(), r"\(weights\): float32 given"),
        (weights.half(), r"\(weights\): float16 given"),
        (weights.cpu(), r"\(weights\)"),
        (lively_weights(Scene(atoms=21).architecture), r"\(weights\): bfloat16\[\d+\] given"),
    ]:
        scene.weights = wrong
        with pytest.raises(cukiln.Error, match=words):
            scene.collect()
    wider = Episodes.zeros(Scene(order_flow=True).architecture, 37, 120)
    scene.weights, scene.rollout = weights, scene.rollout._replace(episodes=wider)
    with pytest.raises(cukiln.Error, match=r"\(episodes.states\).*56"):
        scene.collect()


@BOTH
def test_sanitizer_catches_an_episode_that_runs_past_the_last_bar(algorithm):
    scene = Scene(algorithm)
    scene.rollout.randomness.starts[5] = BARS - scene.settings.steps
    with pytest.raises(cukiln.BoundsError) as caught:
        scene.collect()
    assert caught.value.argument == "market.features" and caught.value.file.endswith("market.cuh")
