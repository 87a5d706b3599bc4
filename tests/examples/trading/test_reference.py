"""The trading reference, against cases worked out by hand or by another method."""

import math
import statistics
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from trading.reference import dqn, ppo
from trading.reference.arrays import bf16
from trading.reference.episodes import Market, Rollout
from trading.reference.metrics import metrics
from trading.reference.network import Layer

SHORT, HALF_SHORT, FLAT, HALF_LONG, LONG = range(5)
LIMIT = 5
EXPOSURE, SHARPE, DRAWDOWN = 42, 43, 44
STILL = (0, 0, 0, 0)


def plain_layer(weight, bias=0.0):
    weight = np.array(weight, float)
    return Layer(weight, 0 * weight, np.zeros(len(weight)) + bias, np.zeros(len(weight)))


def fixed_network(rows, width=48):
    """A network whose head gives these rows in every state."""
    rows = np.array(rows, float)
    return dqn.Network([plain_layer(np.zeros((rows.size, width)), rows.ravel())], len(rows.T))


def preferring(*advantages, width=48):
    """With two atoms, a choice's Q-value rises with the logit of the second."""
    return fixed_network([(0, 0), *((0, advantage) for advantage in advantages)], width)


def random_network(rng, rows=8, atoms=3):
    shapes = [(16, 48), (16, 16), (rows * atoms, 16)]
    layers = [
        Layer(*(rng.normal(0, 0.25, size) for size in (shape, shape, shape[0], shape[0])))
        for shape in shapes
    ]
    return dqn.Network(layers, atoms), sum(map(sum, shapes))


def market_of(moves, spread=0.0, fee=0.0):
    moves = np.array([*moves, STILL], np.float32)
    return Market(np.zeros((len(moves), 42)), None, moves, 0.01, spread, fee)


def random_market(rng, bars=60):
    moves = np.sort(rng.normal(0, 0.01, (bars - 1, 4)))[:, [1, 3, 0, 2]]
    return replace(market_of(moves, 0.01, 0.001), features=rng.normal(size=(bars, 42)))


def closes(*returns):
    return [(0, max(r, 0), min(r, 0), r) for r in returns]


def trade(actions, moves, **costs):
    """One episode that takes these actions."""
    network, follow = preferring(*[0] * 7), np.array([actions], np.uint8)
    run = dqn.rollout(network, market_of(moves, **costs), [0], len(actions), follow=follow)
    return Rollout(**{name: array[0] for name, array in vars(run).items()})


def measure(returns, actions=None, exposures=None):
    actions, exposures = actions or [FLAT] * len(returns), exposures or [0] * len(returns)
    return metrics(np.array(returns), np.array(actions, np.uint8), np.array(exposures))


@pytest.mark.parametrize(
    ("exact", "rounded"),
    [
        (1 + 2**-8, 1),
        (1 + 3 * 2**-8, 1 + 2**-6),
        (2 - 2**-8, 2),
        (1 + 2**-8 + 2**-40, 1 + 2**-7),  # float32 would make this a tie
        (2**-134, 0),
        (3 * 2**-134, 2**-132),
        (255.25 * 2.0**120, 255 * 2.0**120),
        (255.5 * 2.0**120, math.inf),
        (math.inf, math.inf),
    ],
)
def test_bf16_rounds_to_nearest_with_ties_to_even(exact, rounded):
    assert bf16([exact, -exact]).tolist() == [rounded, -rounded]


def test_bf16_agrees_with_rounding_the_bits_of_a_float32():
    bits = np.random.default_rng(0).integers(0, 0x7F80_0000, 100_000, np.uint32)
    bits[::2] &= 0xFFFF_8000  # half of these are ties
    upper, lower = np.divmod(bits, 0x1_0000)
    upper += (lower > 0x8000) | ((lower == 0x8000) & (upper % 2 == 1))
    assert np.array_equal(bf16(bits.view(np.float32)), (upper << 16).view(np.float32))


def test_q_values_centre_each_branch_on_its_own_mean():
    network = fixed_network([(0, 1), (0, -2), (0, -1), (0, 0), (0, 1), (0, 7), (0, -8), (0, -4)])
    # Over the atoms -10 and 10, logits that differ by d have the mean 10 tanh(d / 2).
    expected = 10 * np.tanh(np.array([-2, -1, 0, 1, 7, -1, 3]) / 2)
    assert dqn.q_values(network, np.zeros((1, 48)))[0] == approx(expected)


@pytest.mark.parametrize(("atom", "worth"), [(0, -10), (1, -5), (2, 0), (4, 10)])
def test_a_certain_atom_gives_its_own_return(atom, worth):
    rows = np.zeros((6, 5))
    rows[0, atom] = 4096
    assert dqn.q_values(fixed_network(rows), np.zeros((1, 48))).tolist() == [[worth] * 5]


def test_hidden_layers_are_rounded_and_rectified_but_the_head_is_not_rectified():
    head = np.zeros((12, 2))
    head[1] = -1
    network = dqn.Network([plain_layer([[1, 1], [-1, 0]]), plain_layer(head)], 2)
    values = dqn.q_values(network, np.array([[1, 2**-8]]))
    assert values[0] == approx([10 * math.tanh(-1 / 2)] * 5)


def test_factorised_noise_equals_an_outer_product_added_to_the_weights():
    rng = np.random.default_rng(1)
    network, size = random_network(rng)
    # Scaling by a power of two is exact, so both forms round the same numbers.
    states, noise = rng.normal(size=(4, 48)), rng.choice([-2, -1, -0.5, 0.5, 1, 2], (4, size))
    noisy = dqn.q_values(network, states, noise)
    for state, vector, values in zip(states, noise, noisy, strict=True):
        stream, layers = iter(vector), []
        for layer in network.layers:
            noise_in = np.fromiter(stream, float, layer.mean_weight.shape[1])
            noise_out = np.fromiter(stream, float, layer.mean_weight.shape[0])
            weight = layer.mean_weight + layer.scale_weight * np.outer(noise_out, noise_in)
            layers.append(plain_layer(weight, layer.mean_bias + layer.scale_bias * noise_out))
        assert values == approx(dqn.q_values(dqn.Network(layers, 3), state[None])[0])
    assert not np.allclose(noisy, dqn.q_values(network, states))


def test_the_noisy_input_is_rounded_before_it_is_weighted():
    weight, bias = np.zeros((12, 1)), np.zeros(12)
    weight[1], bias[1] = 1, -(1 + 2**-6)
    network = dqn.Network([Layer(0 * weight, weight, 0 * bias, bias)], 2)
    x = 1 + 2**-7  # the square is 1 + 2**-6 + 2**-14, and its last term must be lost
    assert not dqn.q_values(network, np.array([[x]]), np.array([[x] + [2**14] * 12])).any()


@pytest.mark.parametrize(
    ("advantages", "action"),
    [
        ((0, 0, 0, 1, 0), HALF_LONG),
        ((0, 1, 0, 1, 1), HALF_SHORT),
        ((0, 0, 0, 0, 1, 0, 1), LONG + LIMIT),
        ((0, 0, 1, 0, 0, 1, 1), FLAT),
    ],
)
def test_each_branch_takes_its_first_best_choice(advantages, action):
    run = dqn.rollout(preferring(*advantages), market_of([STILL]), [0], 1)
    assert run.actions.dtype == np.uint8
    assert run.actions.tolist() == [[action]]


@pytest.mark.parametrize(
    ("epsilon", "draws", "action"),
    [
        (0.5, (0, 0.9), SHORT),
        (0.5, (0.499, 0.25), LONG + LIMIT),
        (0.5, (0.5, 0.249), FLAT),
        (0.0, (0, 0), FLAT),
        (0.7, (0.7, 0.7), FLAT),  # in float64 these draws are below epsilon
        (0.19, (0.038, 0.9), HALF_SHORT),  # in float64 the quotient falls just short
        (0.5, (0.35, 0.9), HALF_LONG),
    ],
)
def test_a_draw_below_epsilon_picks_the_choice(epsilon, draws, action):
    network, draws = preferring(0, 0, 1, 0, 0, 1, 0), np.array([[draws]], np.float32)
    run = dqn.rollout(network, market_of([STILL]), [0], 1, draws=draws, epsilon=epsilon)
    assert run.actions.item() == action


@pytest.mark.parametrize("flow", [None, np.arange(32.0).reshape(4, 8)])
def test_a_state_holds_the_bar_the_account_the_flow_and_zeros(flow):
    features = np.arange(168.0).reshape(4, 42)
    market = replace(market_of(closes(0, 0, -0.02)), features=features, flow=flow)
    network = preferring(0, 0, 0, 1, 0, width=48 if flow is None else 56)
    first, second = dqn.rollout(network, market, [2], 1).states[0].tolist()
    extra = [[]] * 4 if flow is None else flow
    account = bf16([0.5, -1e-4 / math.sqrt(1e-4 - 1e-8), 0.01])
    assert first == [*features[2], 0, 0, 0, *extra[2], 0, 0, 0]
    assert second == [*features[3], *account, *extra[3], 0, 0, 0]


@pytest.mark.parametrize(
    ("action", "exposure", "r"),
    [
        (LONG, 1, 0.03 - 0.012 - 0.001),
        (HALF_SHORT, -0.5, (0.008 - 0.03 - 0.001) / 2),
        (HALF_LONG + LIMIT, 0.5, (0.03 + 0.002 - 0.001) / 2),
        (SHORT + LIMIT, -1, 0.002 - 0.03 - 0.001),
        (FLAT, 0, 0),
        (FLAT + LIMIT, 0, 0),
    ],
)
def test_an_order_fills_at_its_price_and_pays_the_fee(action, exposure, r):
    run = trade([action], [(0.01, 0.05, -0.02, 0.03)], spread=0.004, fee=0.001)
    assert (run.exposures[0], run.returns[0]) == approx((exposure, r))


def test_holding_is_free_and_a_reversal_pays_for_both_legs():
    bar = (0.01, 0.05, -0.02, 0.03)
    run = trade([LONG, LONG, SHORT], [bar] * 3, spread=0.004, fee=0.001)
    # The long is sold at 0.008, and the short loses from there to the close.
    assert run.returns[1:] == approx([0.03, 0.008 - (0.03 - 0.008) - 0.002])


@pytest.mark.parametrize("spread", [0.002, 0.02])  # float32 rounds one up and the other down
@pytest.mark.parametrize(("level", "side"), [(LONG, 1), (SHORT, -1)])
def test_a_limit_order_lapses_unless_the_price_goes_through_it(level, side, spread):
    touch = np.float32(-side * spread / 2)
    through = np.nextafter(touch, np.float32(-side))
    bars = [(0, max(price, side), min(price, side), 0) for price in (touch, through)]
    run = trade([level + LIMIT] * 2, bars, spread=spread, fee=0.0001)
    assert run.exposures.tolist() == [0, side]
    assert run.returns == approx([0, spread / 2 - 0.0001])


def test_a_lapsed_order_leaves_the_old_position_running():
    run = trade([HALF_LONG, SHORT + LIMIT], closes(0, -0.04), spread=0.004, fee=0.001)
    assert (run.exposures[1], run.returns[1]) == approx((0.5, -0.02))


@pytest.mark.parametrize("rise", [1, 1.5])
def test_ruin_closes_the_position_and_freezes_the_account(rise):
    run = trade([SHORT, SHORT, LONG, SHORT], closes(0, rise, 0.1, 2))
    assert run.returns.tolist() == [0, -1, 0, 0]
    assert run.exposures.tolist() == [-1, 0, 0, 0]
    assert run.rewards == approx([0, -5, 0, 0])
    assert run.states[2, [EXPOSURE, DRAWDOWN]].tolist() == [0, 1]
    assert (run.states[3:] == run.states[2]).all()


def test_drawdown_in_the_state_is_measured_from_the_peak():
    run = trade([LONG] * 4, closes(1, -0.25, -0.5, 3))
    assert run.states[:, DRAWDOWN].tolist() == [0, 0, 0.25, 0.625, 0]


def test_reward_is_the_derivative_of_the_moving_sharpe_ratio():
    def sharpe(moments):
        return moments[0] / math.sqrt(moments[1] - moments[0] ** 2)

    run = trade([LONG] * 50, closes(*np.random.default_rng(2).normal(0.005, 0.01, 50)))
    moments, rate = np.array([0, 1e-4]), 1e-6
    for r, reward, state in zip(run.returns, run.rewards, run.states[:-1], strict=True):
        pull = np.array([r, r * r]) - moments
        slope = (sharpe(moments + rate * pull) - sharpe(moments - rate * pull)) / (2 * rate)
        assert reward == approx(slope)
        assert state[SHARPE] == bf16(sharpe(moments))
        moments += pull / 100


def test_the_variance_floor_holds_after_a_long_idle_spell():
    run = trade([FLAT] * 300 + [LONG], closes(*[0.01] * 301))
    assert run.rewards[-1] == approx(0.01 / 0.0025)


def test_a_crash_after_losses_is_punished():
    run = trade([LONG] * 11, closes(*[-0.01] * 10, -0.5))
    assert run.rewards[-1] < 3 * run.rewards[-2] < 0


def test_following_moves_the_account_but_keeps_the_networks_own_choices():
    run = trade([LONG, HALF_LONG], [STILL] * 2)
    assert run.exposures.tolist() == [1, 0.5]
    assert run.actions.tolist() == [SHORT, SHORT]


@pytest.mark.parametrize(("rows", "branches"), [(6, 1), (8, 2)])
def test_an_episode_run_alone_repeats_its_part_of_a_batch(rows, branches):
    rng = np.random.default_rng(3)
    (network, size), market, starts = random_network(rng, rows), random_market(rng), [0, 7, 29]
    noise, draws = rng.normal(size=(3, size)), rng.random((3, 30, branches), np.float32)
    batch = dqn.rollout(network, market, starts, 30, noise=noise, draws=draws, epsilon=0.5)
    assert len(np.unique(batch.actions)) == 5 * branches
    for i, start in enumerate(starts):
        randomness = {"noise": noise[[i]], "draws": draws[[i]], "epsilon": 0.5}
        alone = dqn.rollout(network, market, [start], 30, follow=batch.actions[[i]], **randomness)
        for name, array in vars(alone).items():
            assert array[0] == approx(getattr(batch, name)[i]), name


def test_a_state_does_not_depend_on_later_bars():
    rng = np.random.default_rng(4)
    (network, _), market, other = random_network(rng), random_market(rng), random_market(rng)
    other.features[:21], other.moves[:20] = market.features[:21], market.moves[:20]
    first, second = (dqn.rollout(network, bars, [0], 40) for bars in (market, other))
    assert np.array_equal(first.states[0, :21], second.states[0, :21])
    assert not np.array_equal(first.states[0, 21], second.states[0, 21])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"starts": [-1]}, "cannot take 2 steps from bars -1"),
        ({"starts": [1]}, "in a market of 3 bars"),
        ({"steps": 0}, "cannot take 0 steps"),
        ({"epsilon": 0.1}, "needs draws"),
        ({"noise": np.zeros((1, 59))}, r"noise must have the shape \(1, 60\)"),
        ({"draws": np.zeros((1, 2, 2))}, r"draws must have the shape \(1, 2, 1\)"),
        ({"follow": np.zeros(2, np.uint8)}, r"follow must have the shape \(1, 2\)"),
        ({"network": preferring(*[0] * 6)}, "5 or 7 choices, not 6"),
    ],
)
def test_a_bad_rollout_is_refused(change, message):
    good = {"network": preferring(*[0] * 5), "starts": [0], "steps": 2}
    with pytest.raises(ValueError, match=message):
        dqn.rollout(market=market_of([STILL] * 2), **good | change)


@pytest.mark.parametrize(
    ("n", "expected"), [(1, [1, 2, 4, 8]), (3, [3, 6, 8, 8]), (9, [4, 6, 8, 8])]
)
def test_n_step_returns_stop_at_the_end_of_their_episode(n, expected):
    rewards = np.array([[1.0, 2, 4, 8], [-1, -2, -4, -8]])
    negated = [-total for total in expected]
    assert dqn.n_step_returns(rewards, n, 0.5).tolist() == [expected, negated]


def ppo_head(value, *probabilities):
    return [plain_layer(np.zeros((1 + len(probabilities), 48)), [value, *np.log(probabilities)])]


def test_ppo_samples_each_branch_by_its_probabilities():
    layers, count = ppo_head(3, 1, 2, 3, 4, 10, 1, 3), 40_000
    draws = np.random.default_rng(6).random((count, 1, 2))
    run = ppo.rollout(layers, market_of([STILL]), [0] * count, 1, draws=draws)
    expected = np.outer([1 / 4, 3 / 4], [0.05, 0.1, 0.15, 0.2, 0.5]).ravel()
    assert np.bincount(run.actions.ravel()) / count == approx(expected, abs=0.006)
    probabilities = np.exp(ppo.log_probabilities(run.scores, run.actions))
    assert probabilities == approx(expected[run.actions], rel=0.02)
    assert (ppo.values(layers, run.states) == np.full((count, 2), 3)).all()


def test_ppo_without_draws_takes_the_first_likeliest_choice():
    run = ppo.rollout(ppo_head(9, 1, 4, 2, 4, 1, 1, 2), market_of([STILL]), [0], 1)
    assert run.actions.item() == HALF_SHORT + LIMIT


@pytest.mark.parametrize(
    ("gae_lambda", "expected"),
    [(0, [1 + 4 - 4, 2 + 8 - 8]), (1, [1 + 1 + 4 - 4, 2 + 8 - 8]), (0.5, [1.5, 2])],
)
def test_advantages_run_from_one_step_errors_to_whole_returns(gae_lambda, expected):
    rewards, values = np.array([[1.0, 2]]), np.array([[4.0, 8, 16]])
    assert ppo.advantages(rewards, values, 0.5, gae_lambda).tolist() == [expected]


def test_every_metric_of_a_short_window():
    returns = [0.1, -0.2, -0.1, 0.4]
    actions = [LONG, SHORT + LIMIT, LONG, SHORT]  # the limit order lapses
    assert measure(returns, actions, [1, 1, 1, -1]) == approx(
        {
            "total_return": 1.1 * 0.8 * 0.9 * 1.4 - 1,
            "sharpe": 0.05 / statistics.stdev(returns),
            "sortino": 0.05 / math.sqrt((0.04 + 0.01) / 4),
            "drawdown": 1 - 0.8 * 0.9,
            "var": 0.2,
            "cvar": 0.2,
            "trades": 2,
            "buys": 1,
            "sells": 2,
            "holds": 1,
            "distinct": 3,
        }
    )


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([0, 0], {"sharpe": 0, "sortino": 0, "trades": 0, "holds": 2, "distinct": 1}),
        ([0.1] * 3, {"sharpe": 0, "sortino": 0, "drawdown": 0, "var": -0.1, "cvar": -0.1}),
        ([-0.1] * 3, {"sharpe": 0, "sortino": -1}),
        ([-0.1, 0.5], {"drawdown": 0.1}),
        ([0.5, -1, 0], {"total_return": -1, "drawdown": 1}),
        ([-3, -3], {"total_return": -1, "drawdown": 1}),
    ],
)
def test_metrics_of_degenerate_windows(returns, expected):
    figures = measure(returns)
    assert {name: figures[name] for name in expected} == approx(expected)


@pytest.mark.parametrize(("steps", "tail"), [(2, 1), (20, 1), (21, 2), (60, 3), (4096, 205)])
def test_the_tail_is_a_twentieth_of_the_window_rounded_up(steps, tail):
    figures = measure(np.random.default_rng(5).permutation(steps) * 1e-4 - 0.5)
    assert figures["var"] == approx(0.5 - (tail - 1) * 1e-4)
    assert figures["cvar"] == approx(0.5 - (tail - 1) * 1e-4 / 2)


@pytest.mark.parametrize("steps", [1, 4097])
def test_a_window_of_the_wrong_length_is_refused(steps):
    with pytest.raises(ValueError, match=f"2 to 4,096 steps, not {steps}"):
        measure([0] * steps)
