"""Trades a fold's windows side by side, as one CUDA graph."""

import torch

import cukiln
from trading import gpu
from trading.kernels import Kernels, measurer
from trading.market import Market
from trading.results import Evaluation, Metrics


class Backtest:
    """The graph holds the address of `weights`, so each replay sees them as they are by then."""

    def __init__(
        self, kernels: Kernels, market: Market, weights: torch.Tensor, windows: int, steps: int
    ) -> None:
        self._kernels, self._market, self._weights = kernels, market, weights
        self._windows, self._steps = windows, steps
        self._measure = measurer(windows)

        self._starts = gpu.empty(windows, dtype=torch.int32)
        self._accounts = gpu.empty(windows, kernels.account_bytes, dtype=torch.uint8)
        self._states = gpu.empty(windows, kernels.architecture.state_width, dtype=torch.bfloat16)
        self._actions = gpu.empty(windows, steps, dtype=torch.uint8)
        self._exposures, self._returns = gpu.empty(windows, steps), gpu.empty(windows, steps)
        self._table = gpu.empty(windows, len(Metrics._fields), dtype=torch.float64)

        with cukiln.capture() as self._graph:
            self._launch(deciding=True)

    def of_policy(self, starts: range) -> Evaluation:
        self._place(starts)
        self._graph.replay()
        return self._download()

    def of_actions(self, starts: range, actions: torch.Tensor) -> Evaluation:
        """A baseline, through the same fills and metrics."""
        self._place(starts)
        self._actions.copy_(actions)
        self._launch(deciding=False)
        return self._download()

    def _place(self, starts: range) -> None:
        bars = len(self._market.moves)
        if len(starts) != self._windows or min(starts) < 0 or max(starts) + self._steps >= bars:
            raise ValueError(f"{starts} is not {self._windows} windows within {bars} bars")
        self._starts.copy_(torch.tensor(starts))

    def _launch(self, *, deciding: bool) -> None:
        market, windows, steps = self._market, self._windows, self._steps
        open_accounts, gather, forward, trade = (
            self._kernels.warp_each(name, windows)
            for name in ("open_accounts", "gather", "forward", "trade")
        )
        books = {"starts": self._starts, "accounts": self._accounts, "windows": windows}
        record = {"actions": self._actions, "exposures": self._exposures, "returns": self._returns}

        open_accounts(market.volatility, windows, self._accounts)
        for step in range(steps):
            if deciding:
                gather(step=step, states=self._states, **market.view, **books)
                forward(self._weights, self._states, windows, steps, step, self._actions)
            trade(step=step, steps=steps, **market.terms, **books, **record)
        self._measure(steps=steps, metrics=self._table, **record)

    def _download(self) -> Evaluation:
        tensors = self._table, self._actions, self._exposures, self._returns
        return Evaluation(*(it.cpu().numpy() for it in tensors))
