"""A rollout of the trading example, ready to be played, and its answer by the NumPy reference."""

import torch
from trading import gpu
from trading.agents import new_agent
from trading.collector import Collector
from trading.kernels import DEFAULT_SHAPE, VARIANTS, Kernels
from trading.market import Market
from trading.reference import dqn, ppo
from trading.synthetic import generate

from support.trading import host, lively_weights, reference_layers, reference_market, small

BARS = 3000


class Scene:
    def __init__(self, algorithm="dqn", **flags):
        defaults = {"hidden": 128, "atoms": 51, "episodes": 37, "steps": 120, "epsilon_floor": 0.2}
        self.settings = settings = small(algorithm, **defaults | flags)
        self.architecture = settings.architecture
        self.market = Market.from_bars(generate(BARS, 1), settings)
        self.weights = lively_weights(self.architecture)
        agent = new_agent(settings, gpu.generator(2))
        self.rollout = agent.plan(settings.total_rounds, range(BARS - settings.steps))

    def outputs(self):
        members = *self.rollout.episodes, *self.rollout.estimates
        return [member for member in members if torch.is_tensor(member)]

    def collector(self, variants=VARIANTS, shape=DEFAULT_SHAPE):
        return Collector(Kernels(self.architecture, variants, shape), self.market)

    def collect(self, collector=None):
        """Plays the rollout over outputs that have been spoilt. Returns a copy of them."""
        for tensor in self.outputs():
            tensor.fill_(torch.nan if tensor.is_floating_point() else 255)
        (collector or self.collector()).collect(self.weights, self.rollout)
        return [tensor.clone() for tensor in self.outputs()]

    def expected(self, starts, steps, follow, **randomness):
        layers = reference_layers(self.architecture.layout, self.weights)
        arguments = reference_market(self.market), starts, steps
        if self.architecture.algorithm == "ppo":
            return ppo.rollout(layers, *arguments, follow=follow, **randomness)
        network = dqn.Network(layers, self.architecture.atoms)
        return dqn.rollout(network, *arguments, follow=follow, **randomness)

    def expected_rollout(self):
        """Returns the reference's episodes, which follow the actions that were collected."""
        randomness = {
            name: host(member) if torch.is_tensor(member) else member
            for name, member in self.rollout.randomness._asdict().items()
        }
        follow = self.rollout.episodes.actions.cpu().numpy()
        return self.expected(steps=self.settings.steps, follow=follow, **randomness)
