"""PPO's head and its settings."""

from dataclasses import dataclass, field

from trading.architecture import Architecture
from trading.flags import number
from trading.layout import Layout
from trading.settings import Settings


@dataclass(frozen=True, kw_only=True)
class PpoArchitecture(Architecture):
    algorithm = "ppo"

    @property
    def layout(self) -> Layout:
        return Layout(self.state_width, self.hidden, 1 + sum(self.branches))


@dataclass(frozen=True)
class PpoSettings(Settings):
    rates = Settings.rates | {"clip": (0.05, 0.5), "entropy": (1e-3, 0.1)}

    architecture: PpoArchitecture = field(default_factory=PpoArchitecture)
    clip: float = number(0.2, 0.0, 1.0, "The change in an action's probability that earns credit.")
    entropy: float = number(0.01, 0.0, 1e3, "The weight of the entropy bonus.")
    gae_lambda: float = number(0.9, 0.0, 1.0, "How far an advantage trusts later rewards.")

    @property
    def agent_bytes(self) -> int:
        layout = self.architecture.layout
        # A state, an action, a reward, three estimates and two draws.
        transition = 2 * layout.inputs + 1 + 4 + 12 + 8
        # Each layer's outputs and their gradients, and the terms of the loss.
        sample = 2 * layout.inputs + 12 * layout.hidden + 256
        return self.episodes * (self.steps + 1) * transition + self.batch * sample
