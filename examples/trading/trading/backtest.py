"""Trades a fold's windows side by side, as one CUDA graph."""

from dataclasses import dataclass

import torch

import cukiln
from trading import gpu
from trading.kernels import Kernels, configure_metrics
from trading.market import Market
from trading.results import Evaluation, Metrics


@dataclass(frozen=True)
class Windows:
    """The kernels' struct `Windows`. Each tensor has a row for each window."""

    starts: torch.Tensor
    accounts: torch.Tensor
    states: torch.Tensor
    actions: torch.Tensor
    exposures: torch.Tensor
    returns: torch.Tensor
    count: int
    steps: int


class Backtest:
    """A backtest of a fixed number of windows, captured once and run for any starting bars.

    The graph holds the address of `weights`, so each replay sees them as they are by then.
    """

    def __init__(
        self, kernels: Kernels, market: Market, weights: torch.Tensor, count: int, steps: int
    ) -> None:
        self._kernels, self._market, self._weights = kernels, market, weights
        self._windows = Windows(
            starts=gpu.empty(count, dtype=torch.int32),
            accounts=gpu.empty(count, kernels.account_bytes, dtype=torch.uint8),
            states=gpu.empty(count, kernels.architecture.state_width, dtype=torch.bfloat16),
            actions=gpu.empty(count, steps, dtype=torch.uint8),
            exposures=gpu.empty(count, steps),
            returns=gpu.empty(count, steps),
            count=count,
            steps=steps,
        )
        self._table = gpu.empty(count, len(Metrics._fields), dtype=torch.float64)
        self._measure = configure_metrics(count)
        with cukiln.capture() as self._graph:
            self._launch(use_policy=True)

    def run_policy(self, starts: range) -> Evaluation:
        """Trades the windows that begin at `starts`, with the network's own actions."""
        self._set_starts(starts)
        self._graph.replay()
        return self._download()

    def run_actions(self, starts: range, actions: torch.Tensor) -> Evaluation:
        """Trades a baseline's fixed actions, through the same fills and metrics as the policy's."""
        self._set_starts(starts)
        self._windows.actions.copy_(actions)
        self._launch(use_policy=False)
        return self._download()

    def _set_starts(self, starts: range) -> None:
        bars, count, steps = len(self._market.moves), self._windows.count, self._windows.steps
        if len(starts) != count or min(starts) < 0 or max(starts) + steps >= bars:
            raise ValueError(f"{starts} is not {count} windows within {bars} bars")
        self._windows.starts.copy_(torch.tensor(starts))

    def _launch(self, *, use_policy: bool) -> None:
        market, windows = self._market, self._windows
        open_accounts, gather, forward, trade = (
            self._kernels.configure(name, windows.count)
            for name in ("open_accounts", "gather", "forward", "trade")
        )
        open_accounts(market, windows)
        for step in range(windows.steps):
            if use_policy:
                gather(market, windows, step)
                forward(self._weights, windows, step)
            trade(market, windows, step)
        self._measure(
            windows.returns, windows.actions, windows.exposures, windows.steps, self._table
        )

    def _download(self) -> Evaluation:
        windows = self._windows
        tensors = self._table, windows.actions, windows.exposures, windows.returns
        return Evaluation(*(tensor.cpu().numpy() for tensor in tensors))
