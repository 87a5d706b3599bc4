import warnings

import pytest

import cukiln

# The sanitizer cannot check these. The float4 variant and a backtest with no graph cover for them.
UNCHECKED = [
    "A graph's kernels run unchecked",
    r"\w+ runs unchecked, since its launch is being recorded in a graph",
    r"Some accesses of \w+ are unchecked:(\n.*cp\.async\.bulk.*)+$",
]


@pytest.fixture(autouse=True)
def sanitized(driver_for_this_test, monkeypatch):
    """Checks each access of the example's kernels, also in the programs that a test starts."""
    monkeypatch.setenv("CUKILN_SANITIZE", "1")
    with warnings.catch_warnings(), cukiln.sanitize():
        for message in UNCHECKED:
            warnings.filterwarnings("ignore", message, cukiln.FallbackWarning)
        yield
