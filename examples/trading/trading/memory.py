"""How much of the GPU's memory a run takes, known before it starts."""

from trading.features import MARKET_FEATURES
from trading.settings import Settings

SCORED_AT_ONCE = 2**15  # transitions that curiosity's forward model is run on together

_FIXED = 192 * 2**20  # cuBLAS's workspaces, and the allocator's rounding
_FORWARD_MODEL = 2560  # for each transition in a pass


def estimate_bytes(settings: Settings, bars: int) -> int:
    """Returns a little more than PyTorch reserves at its peak, which is in a gradient step."""
    architecture = settings.architecture
    market = bars * (4 * (MARKET_FEATURES + architecture.flow_features + 4) + 9)  # with a backtest
    weights = 32 * architecture.layout.weight_count  # their copies, gradients and Adam's moments
    transitions = settings.batch + max(SCORED_AT_ONCE, settings.steps)
    curiosity = transitions * _FORWARD_MODEL if settings.curiosity else 0
    return _FIXED + market + weights + settings.agent_bytes + curiosity
