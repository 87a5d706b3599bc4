"""All that decides a run, beside its bars. Each algorithm adds its own settings to these."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from trading.architecture import Architecture
from trading.errors import InputError
from trading.flags import check_ranges, flag_fields, number
from trading.kernels import MAX_WINDOW

_MAX_TRANSITIONS = 2**30  # the kernels index them with an int


@dataclass(frozen=True)
class Settings(ABC):
    # What the search chooses. Sizes are few, since each combination is a compile. A rate has the
    # ends of its range, and may also change when a run is resumed, as a cure for a collapse.
    sizes: ClassVar[dict[str, tuple[int, ...]]] = {"hidden": (64, 128, 256)}
    rates: ClassVar[dict[str, tuple[float, float]]] = {"learning_rate": (1e-4, 1e-2)}

    architecture: Architecture
    seed: int = number(0, 0, 2**32 - 1, "Seeds the generator and the training.")

    spread: float = number(1e-4, 0.0, 0.1, "From bid to ask, as a share of the price.")
    fee: float = number(5e-5, 0.0, 0.1, "As a share of what is traded.")

    folds: int = number(3, 1, 100, "Spans that are each traded after training on all before.")
    window: int = number(500, 2, MAX_WINDOW, "Bars in a backtest window.")

    rounds: int = number(10, 1, 10**5, "Rounds of collecting and learning before each fold.")
    episodes: int = number(256, 1, 2**20, "Episodes collected in a round.")
    steps: int = number(500, 1, 10**5, "Bars in an episode.")
    updates: int = number(30, 1, 10**5, "Gradient steps in a round.")
    batch: int = number(4096, 1, 2**20, "Transitions in a gradient step.")

    learning_rate: float = number(1e-3, 0.0, 1e3, "Adam's step size.")
    discount: float = number(0.9, 0.0, 1.0, "What a reward is worth one bar earlier.")
    curiosity: float = number(0.0, 0.0, 1e3, "The weight of a forward model's error as a reward.")

    def __post_init__(self) -> None:
        check_ranges(self)
        if self.episodes * (self.steps + 1) > _MAX_TRANSITIONS:
            raise InputError(f"--episodes times --steps must be under {_MAX_TRANSITIONS:,}")

    @property
    def total_rounds(self) -> int:
        return self.folds * self.rounds

    @property
    def searched(self) -> list[str]:
        return [*self.sizes, *self.rates]

    @property
    def flags(self) -> dict[str, Any]:
        """The value of each flag that these settings stand for, by its name in Python."""
        parts = self.architecture, self
        values = {name: getattr(part, name) for part in parts for name in flag_fields(part)}
        return {"algorithm": self.architecture.algorithm, **values}

    @property
    @abstractmethod
    def agent_bytes(self) -> int:
        """The GPU memory that the agent takes for its episodes and for a gradient step."""

    def with_flags(self, flags: Mapping[str, Any]) -> Self:
        """Returns a copy with these values. Any that are for something else are passed over."""

        def changes_to(part: object) -> dict[str, Any]:
            return {name: flags[name] for name in flag_fields(part) if name in flags}

        architecture = replace(self.architecture, **changes_to(self.architecture))
        return replace(self, architecture=architecture, **changes_to(self))
