"""The bars as the kernels read them, on the GPU."""

from dataclasses import dataclass
from typing import Any

import torch

from trading import gpu
from trading.bars import Bars
from trading.errors import InputError
from trading.features import flow_features, market_features, next_moves, usual_deviation
from trading.folds import first_boundary
from trading.settings import Settings


@dataclass(frozen=True)
class Market:
    """The kernels take this as their struct `Market`, which has the same fields."""

    features: torch.Tensor
    flow: torch.Tensor | None
    moves: torch.Tensor
    volatility: float
    spread: float
    fee: float

    @classmethod
    def from_bars(cls, bars: Bars, settings: Settings) -> "Market":
        def upload(array: Any) -> torch.Tensor:
            return torch.from_numpy(array).contiguous().to(gpu.device())

        moves = next_moves(bars)
        volatility = usual_deviation(moves[: first_boundary(len(bars)), -1])
        if volatility < 1e-9:  # its cube must fit a float
            raise InputError("The close does not move in the first half of the bars.")
        flow = upload(flow_features(bars)) if settings.architecture.order_flow else None
        features = upload(market_features(bars))
        return cls(features, flow, upload(moves), volatility, settings.spread, settings.fee)
