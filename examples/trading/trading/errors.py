"""The failures that are reported as a message, with no traceback."""


class TradingError(Exception):
    """A failure whose message is all that the user needs."""


class InputError(TradingError):
    """A file or a setting cannot be used."""


class GradientCollapse(TradingError):
    """The network can learn no more."""
