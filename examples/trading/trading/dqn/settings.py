"""DQN's head and its settings."""

from dataclasses import dataclass, field

from trading.architecture import Architecture
from trading.flags import number
from trading.layout import Layout
from trading.settings import Settings

VALUE_LIMIT = 10  # the atoms run from minus this to this


@dataclass(frozen=True, kw_only=True)
class DqnArchitecture(Architecture):
    algorithm = "dqn"

    atoms: int = number(51, 2, 2**12, "Returns in a C51 distribution.")

    @property
    def layout(self) -> Layout:
        outputs = (1 + sum(self.branches)) * self.atoms
        return Layout(self.state_width, self.hidden, outputs, noisy=True)

    @property
    def defines(self) -> dict[str, int]:
        return super().defines | {"ATOMS": self.atoms, "VALUE_LIMIT": VALUE_LIMIT}


@dataclass(frozen=True)
class DqnSettings(Settings):
    sizes = Settings.sizes | {"atoms": (21, 51)}
    rates = Settings.rates | {"target_rate": (0.01, 0.5), "epsilon_floor": (0.01, 0.3)}

    architecture: DqnArchitecture = field(default_factory=DqnArchitecture)
    replay_rounds: int = number(4, 1, 10**3, "Rounds that the replay memory holds.")
    target_rate: float = number(0.05, 0.0, 1.0, "How far the target network follows, a step.")
    epsilon_floor: float = number(0.05, 0.0, 1.0, "The least share of random choices.")
    n_step: int = number(3, 1, 100, "Rewards summed before the network's estimate is added.")

    def epsilon(self, round_: int) -> float:
        """Returns a round's share of random choices.

        The share falls from 1 to its floor in the first half of the first fold's rounds.
        """
        return max(1 - 2 * round_ / self.rounds, self.epsilon_floor)

    @property
    def agent_bytes(self) -> int:
        layout = self.architecture.layout
        # A state, an action, a reward, an n-step return, a priority and its running sum.
        transition = 2 * layout.inputs + 1 + 4 + 4 + 8 + 8
        replay = self.replay_rounds * self.episodes * (self.steps + 1) * transition
        randomness = self.episodes * (4 * layout.noise_count + 8 * self.steps)

        # Two noise vectors, three passes through the network, and the projection's table of shares.
        outputs = sum(layer.outputs for layer in layout.layers)
        sample = 8 * layout.noise_count + 16 * outputs + 4 * self.architecture.atoms**2
        return replay + randomness + self.batch * sample
