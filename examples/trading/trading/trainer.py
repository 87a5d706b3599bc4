"""Walks forward: trains on all the bars before a fold, trades that fold, and goes on."""

from dataclasses import replace
from typing import Any

import torch

import cukiln
from trading import gpu
from trading.agents import new_agent
from trading.architecture import LEVELS
from trading.backtest import Backtest
from trading.collector import Collector, Rollout
from trading.curiosity import Curiosity
from trading.errors import GradientCollapse
from trading.folds import Fold, plan
from trading.kernels import FULL_GPU, Kernels
from trading.market import Market
from trading.optimiser import check_gradients
from trading.results import Evaluation, Round, Run, concatenate_folds
from trading.settings import Settings

_TUNING_STEPS = 100  # all steps cost the same, so short episodes will do


class Trainer:
    def __init__(self, market: Market, settings: Settings) -> None:
        self.settings = settings
        self.folds = plan(len(market.moves), settings)
        self.kernels = Kernels(settings.architecture)
        self._generator = gpu.generator(settings.seed)
        self.agent = new_agent(settings, self._generator)
        self._curiosity = Curiosity(settings) if settings.curiosity else None
        self._collector = Collector(self.kernels, market)
        self._backtest_shape = len(self.folds[0].window_starts), settings.window
        self._backtest = Backtest(self.kernels, market, self.agent.weights, *self._backtest_shape)
        self.rounds: list[Round] = []
        self._traded: list[Evaluation] = []

    @property
    def finished(self) -> bool:
        return len(self.rounds) == self.settings.total_rounds

    def tune(self) -> cukiln.Tuning:
        """Finds the collector's fastest launch shape. This changes no result of the run."""
        settings = replace(
            self.settings,
            episodes=min(self.settings.episodes, FULL_GPU),
            steps=min(self.settings.steps, _TUNING_STEPS),
        )
        agent = new_agent(settings, gpu.generator(0))
        # In an early round an agent may ignore its network, and then a wrong shape would pass.
        rollout = agent.plan(settings.total_rounds, self.folds[0].episode_starts)
        return self._collector.tune(agent.weights, rollout)

    def play_round(self) -> Round:
        """Collects a batch of episodes, learns from them, and tests the result."""
        number = len(self.rounds)
        fold = self.folds[number // self.settings.rounds]
        rollout = self.agent.plan(number, fold.episode_starts)
        self._collector.collect(self.agent.weights, rollout)
        reward = rollout.episodes.rewards.mean().item()
        model_error = self._reward_curiosity(rollout)

        losses, norms = self.agent.learn(number)
        try:
            check_gradients(norms)
        except GradientCollapse as error:
            raise GradientCollapse(f"Training halted in round {number + 1}: {error}.") from None

        evaluation = self._backtest.run_policy(fold.window_starts)
        if (number + 1) % self.settings.rounds == 0:
            self._traded.append(evaluation)
        loss, gradient = losses.mean().item(), norms.mean().item()
        sharpe = evaluation.metrics.sharpe.mean().item()
        self.rounds.append(Round(loss, gradient, reward, sharpe, model_error))
        return self.rounds[-1]

    def _reward_curiosity(self, rollout: Rollout) -> float:
        """Returns the forward model's mean error, from before it learnt from these episodes."""
        if not self._curiosity:
            return 0.0
        model_error = self._curiosity.add_bonus(rollout.episodes)
        self._collector.reestimate(rollout)
        self._curiosity.learn(rollout.episodes)
        return model_error

    def finish(self) -> Run:
        """Plays the rounds that are left, and trades the same windows by the baselines."""
        while not self.finished:
            self.play_round()
        generator, actions = gpu.generator(self.settings.seed), self.settings.architecture.actions

        def trade_at_random(fold: Fold) -> Evaluation:
            drawn = torch.randint(
                actions, self._backtest_shape, generator=generator, device=generator.device
            )
            return self._backtest.run_actions(fold.window_starts, drawn)

        def buy_and_hold(fold: Fold) -> Evaluation:
            return self._backtest.run_actions(fold.window_starts, torch.tensor(LEVELS - 1))

        evaluations = {
            "policy": concatenate_folds(self._traded),
            "random": concatenate_folds([trade_at_random(fold) for fold in self.folds]),
            "buy-and-hold": concatenate_folds([buy_and_hold(fold) for fold in self.folds]),
        }
        return Run(self.rounds, evaluations)

    def state(self) -> dict[str, Any]:
        """Returns all that a checkpoint stores of the trainer.

        It holds only tensors and plain values, which PyTorch loads without running any code.
        """
        return {
            **self.agent.state(),
            **({"curiosity": self._curiosity.state()} if self._curiosity else {}),
            "generator": self._generator.get_state(),
            "rounds": [list(round_) for round_ in self.rounds],
            "traded": [list(map(torch.from_numpy, evaluation)) for evaluation in self._traded],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.agent.restore(state)
        if self._curiosity:
            self._curiosity.restore(state["curiosity"])
        self._generator.set_state(state["generator"])
        self.rounds = [Round(*values) for values in state["rounds"]]
        self._traded = [
            Evaluation(*(tensor.numpy() for tensor in fold)) for fold in state["traded"]
        ]
