"""The backtest's graph and its metrics against the NumPy reference."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.scenes import Scene
from support.trading import host, lively_weights, usable
from trading import gpu
from trading.algorithms import ALGORITHMS
from trading.backtest import Backtest
from trading.kernels import MAX_WINDOW, VARIANTS, Kernels, configure_metrics
from trading.reference.metrics import metrics
from trading.results import Metrics

pytestmark = pytest.mark.gpu

STEPS, STARTS = 100, range(300, 2200, 100)
BOTH = pytest.mark.parametrize("algorithm", ALGORITHMS)
WIDTHS = pytest.mark.parametrize(
    "flags", [{}, {"branching": True, "order_flow": True}], ids=["48", "56"]
)


def prepared(algorithm="dqn", variants=VARIANTS, **flags):
    scene = Scene(algorithm, episodes=len(STARTS), steps=STEPS, **flags)
    kernels = Kernels(scene.architecture, variants)
    return scene, Backtest(kernels, scene.market, scene.weights, len(STARTS), STEPS)


def assert_metrics_match(table, returns, actions, exposures):
    for row, *window in zip(table, returns, actions, exposures, strict=True):
        expected = pytest.approx(metrics(*window), rel=1e-9, abs=1e-12)
        assert Metrics(*row)._asdict() == expected


@BOTH
@WIDTHS
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_windows_match_the_reference(algorithm, flags, variant):
    scene, backtest = prepared(algorithm, usable(variant), **flags)
    table, actions, exposures, returns = evaluation = backtest.run_policy(STARTS)
    expected = scene.expected(STARTS, STEPS, follow=actions)
    assert (actions == expected.actions).mean() > 0.998 and len(np.unique(actions)) > 2
    np.testing.assert_array_equal(exposures, expected.exposures)
    np.testing.assert_allclose(returns, expected.returns, atol=1e-9)
    assert_metrics_match(table, returns, actions, exposures)

    backtest.run_actions(STARTS, torch.tensor(0))
    backtest._launch(use_policy=True)  # the graph's launches, but where the sanitizer sees them
    np.testing.assert_equal(tuple(backtest._download()), tuple(evaluation))


@WIDTHS
def test_dqn_collector_without_randomness_plays_the_backtest(flags):
    scene, backtest = prepared(epsilon_floor=0.0, **flags)
    randomness, episodes, _ = scene.rollout
    randomness.starts.copy_(torch.tensor(STARTS))
    randomness.noise.zero_()
    scene.collect()
    evaluation = backtest.run_policy(STARTS)
    np.testing.assert_array_equal(host(episodes.actions), evaluation.actions)
    np.testing.assert_array_equal(host(episodes.states[:, 1:, 42]), evaluation.exposures)


def test_replay_sees_the_present_weights_and_windows():
    scene, backtest = prepared()
    first = backtest.run_policy(STARTS)
    later = backtest.run_policy(range(400, 2300, 100))
    np.testing.assert_array_equal(later.table[:-1], first.table[1:])
    scene.weights.copy_(lively_weights(scene.architecture, seed=1))
    assert (backtest.run_policy(STARTS).actions != first.actions).mean() > 0.3


def test_holding_earns_the_markets_move():
    scene, backtest = prepared()
    held = backtest.run_actions(STARTS, torch.tensor(4))
    moves = host(scene.market.moves)[300:2200, 3].reshape(-1, STEPS)
    np.testing.assert_array_equal(held.returns[:, 1:], moves[:, 1:])
    assert (held.metrics.trades == 1).all() and (held.metrics.holds == STEPS - 1).all()


def test_window_past_the_last_bar_is_refused():
    with pytest.raises(ValueError, match="within 3000 bars"):
        prepared()[1].run_policy(range(1100, 3000, 100))


@pytest.mark.parametrize("steps", [2, 20, 21, 500, 513, MAX_WINDOW])
def test_metrics_match_the_reference_at_their_edges(steps):
    random = np.random.default_rng(steps)
    returns = random.normal(0, 0.01, (7, steps)).astype(np.float32)
    returns[1], returns[2], returns[3] = 0, 0.001, np.abs(returns[3])
    returns[4], returns[5, steps // 2] = returns[4].round(2), -3  # ties; more than all is lost
    actions = random.integers(0, [[10], [1], [2], [3], [5], [7], [10]], returns.shape, np.uint8)
    exposures = random.choice(np.float32([-1, -0.5, 0, 0.5, 1]), returns.shape)
    table = gpu.empty(7, len(Metrics._fields), dtype=torch.float64).fill_(torch.nan)
    arrays = (torch.from_numpy(array).to(table.device) for array in (returns, actions, exposures))
    configure_metrics(7)(*arrays, steps, table)
    assert_metrics_match(host(table), returns, actions, exposures)
    assert Metrics(*host(table[5])).drawdown == 1
