"""The algorithms that the command offers. It needs no PyTorch, unlike agents.py."""

from trading.dqn.settings import DqnSettings
from trading.ppo.settings import PpoSettings
from trading.settings import Settings

# Each one's default settings, by its name.
ALGORITHMS: dict[str, Settings] = {
    settings.architecture.algorithm: settings for settings in (DqnSettings(), PpoSettings())
}
