"""Walks forward: trains on all the bars before a fold, trades that fold, and goes on."""

from typing import Any

import torch

from trading import gpu
from trading.architecture import LEVELS
from trading.backtest import Backtest
from trading.collector import Chance, Collector
from trading.errors import GradientCollapse
from trading.folds import Fold, plan
from trading.kernels import Kernels
from trading.learner import Learner, check_gradients
from trading.market import Market
from trading.replay import Replay
from trading.results import Evaluation, Round, Run, joined
from trading.settings import Settings
from trading.updates import Updates

_FIRST_BETA = 0.6  # the sampling's bias is undone in part at first, and wholly by the end


class Trainer:
    def __init__(self, market: Market, settings: Settings) -> None:
        self.settings = settings
        self.folds = plan(len(market.moves), settings)
        self.kernels = Kernels(settings.architecture)
        self._generator = gpu.generator(settings.seed)
        self.learner = Learner(settings, self._generator)
        self._replay = Replay(settings)
        self._updates = Updates(self.learner, self._replay, settings)
        self._collector = Collector(self.kernels, market, settings)
        self._shape = len(self.folds[0].window_starts), settings.window
        self._backtest = Backtest(self.kernels, market, self.learner.weights, *self._shape)
        self.rounds: list[Round] = []
        self._traded: list[Evaluation] = []

    @property
    def finished(self) -> bool:
        return len(self.rounds) == self.settings.total_rounds

    def play_round(self) -> Round:
        settings, number = self.settings, len(self.rounds)
        fold = self.folds[number // settings.rounds]
        episodes = self._replay.room_for(number)
        chance = Chance.draw(settings, fold.episode_starts, self._generator)
        self._collector.collect(self.learner.weights, chance, settings.epsilon(number), episodes)

        beta = _FIRST_BETA + (1 - _FIRST_BETA) * (number + 1) / settings.total_rounds
        losses, norms = self._updates.run(settings.updates, beta, self._generator)
        try:
            check_gradients(norms)
        except GradientCollapse as error:
            raise GradientCollapse(f"Training halted in round {number + 1}: {error}.") from None

        evaluation = self._backtest.of_policy(fold.window_starts)
        if (number + 1) % settings.rounds == 0:
            self._traded.append(evaluation)
        measures = losses, norms, episodes.rewards, evaluation.metrics.sharpe
        self.rounds.append(Round(*(it.mean().item() for it in measures)))
        return self.rounds[-1]

    def finish(self) -> Run:
        """Play the rounds that are left, and trade the same windows by the baselines."""
        while not self.finished:
            self.play_round()
        dice, actions = gpu.generator(self.settings.seed), self.settings.architecture.actions

        def at_random(fold: Fold) -> Evaluation:
            drawn = torch.randint(actions, self._shape, generator=dice, device=dice.device)
            return self._backtest.of_actions(fold.window_starts, drawn)

        def holding(fold: Fold) -> Evaluation:
            return self._backtest.of_actions(fold.window_starts, torch.tensor(LEVELS - 1))

        evaluations = {
            "policy": joined(self._traded),
            "random": joined([at_random(it) for it in self.folds]),
            "buy-and-hold": joined([holding(it) for it in self.folds]),
        }
        return Run(self.rounds, evaluations)

    def state(self) -> dict[str, Any]:
        """Only tensors and plain values, which PyTorch loads without running any code."""
        return {
            "learner": self.learner.state(),
            "replay": self._replay.tensors(),
            "generator": self._generator.get_state(),
            "rounds": [list(it) for it in self.rounds],
            "traded": [list(map(torch.from_numpy, it)) for it in self._traded],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.restore(state["learner"])
        for tensor, saved in zip(self._replay.tensors(), state["replay"], strict=True):
            tensor.copy_(saved)
        # The old graph steps Adam's old moments.
        self._updates = Updates(self.learner, self._replay, self.settings)
        self._generator.set_state(state["generator"])
        self.rounds = [Round(*it) for it in state["rounds"]]
        self._traded = [Evaluation(*(it.numpy() for it in fold)) for fold in state["traded"]]
