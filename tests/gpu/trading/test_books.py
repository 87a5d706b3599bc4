"""The imbalance kernel against NumPy, and order books from their files to the agent."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.books import EMPTY, random_books, write
from support.trading import host, small
from trading import gpu
from trading.agents import new_agent
from trading.backtest import Backtest
from trading.books import dbn
from trading.books.imbalance import imbalance
from trading.books.levels import LEVEL
from trading.books.reader import read_books
from trading.collector import Collector
from trading.features import flow_features
from trading.kernels import Kernels
from trading.market import Market
from trading.reference import books as reference
from trading.reference.arrays import bf16

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("count", [1, 2, 33, 34, 5000])
def test_imbalance_equals_numpys(count):
    random, books = np.random.default_rng(count), np.zeros((count, 10), LEVEL)
    for side in ("bid", "ask"):
        books[f"{side}_price"] = random.choice([-5, 0, 2**60, 2**60 + 1, EMPTY], books.shape)
        books[f"{side}_size"] = random.choice([0, 1, 7, 2**32 - 1], books.shape)
    for bounds in ([0, count - 1], [0, *range(count)], np.sort(random.integers(count, size=9))):
        bounds = np.array(bounds)
        np.testing.assert_array_equal(imbalance(books, bounds), reference.imbalance(books, bounds))


def test_files_give_numpys_bars_on_many_threads(tmp_path, monkeypatch):
    messages = random_books(3000, 0)
    expected = read_books([write(tmp_path / "whole", messages)], imbalance=reference.imbalance)
    for start in range(0, 3000, 300):
        write(tmp_path / f"{start}.dbn.zst", messages[start : start + 350])
    monkeypatch.setattr(dbn, "CHUNK", 64)
    bars = read_books([tmp_path], imbalance=imbalance, threads=8)
    np.testing.assert_array_equal(bars.columns(), expected.columns())


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_training_and_evaluation_see_the_same_book_features(tmp_path, algorithm):
    bars = read_books([write(tmp_path / "day.dbn", random_books(1000, 1))], imbalance=imbalance)
    settings = small(algorithm, order_flow=True, order_book=True, episodes=3, steps=20)
    market, kernels = Market.from_bars(bars, settings), Kernels(settings.architecture)
    agent, starts = new_agent(settings, gpu.generator(0)), range(100, 160, 20)
    rollout = agent.plan(0, starts)
    rollout.randomness.starts.copy_(torch.tensor(starts))
    Collector(kernels, market).collect(agent.weights, rollout)
    backtest = Backtest(kernels, market, agent.weights, 3, 20)
    backtest.run_policy(starts)

    # A backtest keeps only the state of its last step.
    expected = bf16(flow_features(bars)[119:160:20])
    for states in (rollout.episodes.states[:, 19], backtest._windows.states):
        assert states.shape == (3, 64) and not states[:, 61:].any()
        np.testing.assert_array_equal(host(states[:, 45:61]), expected)
