import numpy as np
import pytest
from trading import synthetic
from trading.errors import InputError
from trading.features import MARKET_FEATURES, WARM_UP, flow_features, market_features, next_moves
from trading.synthetic import generate

COUNT = 200_000


@pytest.fixture(scope="module")
def planted():
    return generate(COUNT, 1)


@pytest.fixture(scope="module")
def fair():
    return generate(COUNT, 1, signal=0)


def features_and_returns(bars):
    features = np.hstack((market_features(bars), flow_features(bars)))
    return features[WARM_UP:-1].astype(float), next_moves(bars)[WARM_UP:-1, 3].astype(float)


def ridge_correlation(features, returns):
    """Fitted on the first half, and scored on the second."""
    half = len(returns) // 2
    seen = features[:half]
    weights = np.linalg.solve(seen.T @ seen + 1000 * np.eye(seen.shape[1]), seen.T @ returns[:half])
    return np.corrcoef(features[half:] @ weights, returns[half:])[0, 1]


def score(gains):
    """How many standard errors each column's mean is from 0."""
    return gains.sum(axis=0) / np.sqrt((gains**2).sum(axis=0))


def test_the_seed_decides_the_market():
    np.testing.assert_array_equal(generate(50, 3).close, generate(50, 3).close)
    assert not np.isin(generate(50, 3).close, generate(50, 4).close).any()


def test_bars_are_consistent(planted):
    assert len(planted) == COUNT
    assert (planted.low <= np.minimum(planted.open, planted.close)).all()
    assert (planted.high >= np.maximum(planted.open, planted.close)).all()
    assert min(column.min() for column in vars(planted.flow).values()) > 0
    np.testing.assert_allclose(planted.flow.buy_volume + planted.flow.sell_volume, planted.volume)


def test_returns_have_the_stated_size_and_cluster(fair):
    returns = np.diff(np.log(fair.close))
    assert returns.std() == pytest.approx(0.001, rel=0.03)
    assert 0.05 < np.corrcoef(abs(returns[1:]), abs(returns[:-1]))[0, 1] < 0.2


def test_the_drift_has_the_stated_size_and_persistence(planted, fair):
    drift = np.diff(np.log(planted.close / fair.close))
    assert drift.std() == pytest.approx(0.25 * 0.001, rel=0.03)
    assert np.corrcoef(drift[1:], drift[:-1])[0, 1] == pytest.approx(0.97, abs=0.003)


def test_buyers_lift_the_price_of_their_own_bar(fair):
    buying = fair.flow.buy_volume / fair.volume
    assert np.corrcoef(buying[1:], np.diff(np.log(fair.close)))[0, 1] > 0.3


def test_without_a_signal_the_price_and_not_its_logarithm_is_fair(monkeypatch):
    monkeypatch.setattr(synthetic, "NOISE", 0.05)  # at 0.001, the two differ too little to see
    close = generate(COUNT, 2, signal=0).close
    assert abs(score(close[1:] / close[:-1] - 1)) < 3
    assert score(np.diff(np.log(close))) < -7


@pytest.mark.parametrize("delay", [0, 1, 10, 50])
def test_without_a_signal_no_feature_predicts_a_later_return(fair, delay):
    features, returns = features_and_returns(fair)
    gains = features[: len(features) - delay] * returns[delay:, np.newaxis]
    assert abs(score(gains)).max() < 4


def test_without_a_signal_a_regression_finds_nothing(fair):
    assert abs(ridge_correlation(*features_and_returns(fair))) < 0.01


@pytest.mark.parametrize("distance", [0, 0.0001, 0.001])
def test_without_a_signal_limit_orders_gain_nothing(fair, distance):
    _, high, low, close = next_moves(fair).astype(float).T
    assert score((low < -distance) * (close + distance)) < 0
    assert score((high > distance) * (distance - close)) < 0


def test_a_regression_finds_the_signal_and_order_flow_helps_it(planted):
    features, returns = features_and_returns(planted)
    without_flow = ridge_correlation(features[:, :MARKET_FEATURES], returns)
    assert without_flow == pytest.approx(0.15, abs=0.01)
    assert ridge_correlation(features, returns) == pytest.approx(0.19, abs=0.01)


@pytest.mark.parametrize(
    ("count", "seed", "signal", "cause"),
    [(0, 1, 0, "bars"), (10**9, 1, 0, "bars"), (9, -1, 0, "seed"), (9, 1, np.nan, "signal")],
)
def test_an_unusable_setting_is_named(count, seed, signal, cause):
    with pytest.raises(InputError, match=cause):
        generate(count, seed, signal=signal)
