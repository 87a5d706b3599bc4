"""Small runs of the trading example, and its tensors as the NumPy reference takes them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from trading.algorithms import ALGORITHMS
from trading.bars import Bars
from trading.reference.episodes import Market
from trading.reference.network import Layer

from support.examples import EXAMPLES

FOLDER = EXAMPLES / "trading"
SMALL = {
    "folds": 2,
    "rounds": 3,
    "episodes": 32,
    "steps": 50,
    "window": 50,
    "updates": 5,
    "batch": 256,
}
SMALL_FLAGS = [f"--{name}={value}" for name, value in SMALL.items()]


def small(algorithm="dqn", **flags):
    defaults = {"hidden": 64, "atoms": 21, **SMALL}
    settings = ALGORITHMS[algorithm].with_flags(defaults | flags)
    architecture = replace(settings.architecture, order_book=flags.get("order_book", False))
    return replace(settings, architecture=architecture)


# The stored checkpoints. Their bars are whole numbers, and so the same on every machine.
SAMPLE_FOLDER = Path(__file__).parents[1] / "data"
_CLOSE = 1000.0 + np.arange(600) ** 2 % 17
SAMPLE_BARS = Bars(_CLOSE, _CLOSE + 1, _CLOSE - 1, _CLOSE, _CLOSE)
_TINY = {
    "hidden": 16,
    "atoms": 2,
    "rounds": 1,
    "episodes": 2,
    "steps": 5,
    "replay_rounds": 1,
    "batch": 8,
}
SAMPLES = {
    "trading-1.pt": small(**_TINY),
    "trading-2-dqn.pt": small(**_TINY),
    "trading-2-ppo.pt": small("ppo", curiosity=0.5, **_TINY),
}


def host(tensor):
    return None if tensor is None else tensor.cpu().double().numpy()


def lively_weights(architecture, seed=0):
    """Returns weights so large that the outputs are far apart and depend on the state."""
    from trading import gpu, network

    return (3 * network.initial_weights(architecture.layout, gpu.generator(seed))).bfloat16()


def reference_layers(layout, weights):
    from trading.network import Network

    def mean_and_scale(parts):
        return host(parts[0]), host(parts[1]) if len(parts) > 1 else 0 * host(parts[0])

    layers = Network(layout, weights).layers
    return [Layer(*mean_and_scale(each.weights), *mean_and_scale(each.biases)) for each in layers]


def reference_market(market):
    arrays = map(host, (market.features, market.flow, market.moves))
    return Market(*arrays, market.volatility, market.spread, market.fee)


def usable(variant):
    import cukiln

    if variant.name == "tma" and int(cukiln.device().target[3:]) < 90:
        pytest.skip("needs a GPU with a TMA")
    return [variant]
