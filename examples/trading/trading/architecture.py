"""What an agent sees and chooses, and the size of its network. Each algorithm adds its own head."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from trading.errors import InputError
from trading.features import BOOK_FEATURES, FLOW_FEATURES, MARKET_FEATURES
from trading.flags import check_ranges, number, switch
from trading.layout import FRAGMENT, Layout, round_up

PORTFOLIO_FEATURES = 3
LEVELS, ORDER_TYPES = 5, 2


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    """A network's sizes and options. The kernels are specialised for each distinct one."""

    algorithm: ClassVar[str]

    hidden: int = number(128, FRAGMENT, 2**12, f"Units in a layer: a multiple of {FRAGMENT}.")
    branching: bool = switch("Also choose between market and limit orders.")
    order_flow: bool = switch("Add the order-flow features to the state.")
    order_book: bool = False  # whether those include the features that only order books give

    def __post_init__(self) -> None:
        check_ranges(self)
        if self.hidden % FRAGMENT:
            raise InputError(f"--hidden must be a multiple of {FRAGMENT}, not {self.hidden}")

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def flow_features(self) -> int:
        return self.order_flow * FLOW_FEATURES + self.order_book * BOOK_FEATURES

    @property
    def state_width(self) -> int:
        return round_up(MARKET_FEATURES + PORTFOLIO_FEATURES + self.flow_features, 8)

    @property
    def branches(self) -> tuple[int, ...]:
        """The number of choices in each branch."""
        return (LEVELS, ORDER_TYPES) if self.branching else (LEVELS,)

    @property
    def actions(self) -> int:
        return LEVELS * ORDER_TYPES if self.branching else LEVELS

    @property
    def defines(self) -> dict[str, int]:
        return {
            "STATE_DIM": self.state_width,
            "MARKET_DIM": MARKET_FEATURES,
            "PORTFOLIO_DIM": PORTFOLIO_FEATURES,
            "FLOW_DIM": self.flow_features,
            "HIDDEN": self.hidden,
            "HEAD_DIM": self.layout.outputs,
            "NOISY": int(self.layout.noisy),
            "BRANCHES": len(self.branches),
        }
