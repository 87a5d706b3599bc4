"""The ten levels of an order book, as an MBP-10 message and cuda/imbalance.cu lay them out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Books = NDArray[Any]  # of the shape [messages, BOOK_LEVELS], and the dtype LEVEL

# Takes books, and the index of the book before the first bar and of each bar's last book.
# Returns each bar's order-flow imbalance at each level.
Imbalance = Callable[[Books, Integers], Integers]

BOOK_LEVELS = 10
LEVEL = np.dtype(
    [("bid_price", "i8"), ("ask_price", "i8"), ("bid_size", "u4"), ("ask_size", "u4"), ("", "V8")]
)


def books_of(messages: NDArray[Any]) -> Books:
    """Returns a view of the levels, with which each MBP-10 message ends."""
    rows = messages.view(np.uint8).reshape(len(messages), -1)
    return rows[:, -BOOK_LEVELS * LEVEL.itemsize :].view(LEVEL)
