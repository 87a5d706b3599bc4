"""Where a run of messages ends, so that a file which repeats some of them can leave those out."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from trading.books.dbn import Messages
from trading.errors import InputError

_MAX_SIMULTANEOUS = 100_000


@dataclass(frozen=True)
class End:
    """The last time in a run of messages, and the messages of that time.

    Those are needed since a file may end between two messages that were received together.
    """

    time: int = -1
    messages: Counter[bytes] = field(default_factory=Counter)

    def extended(self, chunk: Messages) -> "End":
        """Returns the end of this run with a chunk of new messages after it."""
        time = int(chunk["ts_recv"][-1])
        messages = Counter(_bytes_of(chunk[bisect_left(chunk["ts_recv"], time) :]))
        if time == self.time:
            messages += self.messages
        if messages.total() > _MAX_SIMULTANEOUS:
            raise InputError(f"over {_MAX_SIMULTANEOUS:,} messages have the ts_recv {time}")
        return End(time, messages)

    def merged(self, other: "End") -> "End":
        """Returns the end of two runs together, which may share messages."""
        if self.time == other.time:
            return End(self.time, self.messages | other.messages)
        return self if self.time > other.time else other

    def messages_after(self, chunks: Iterable[Messages]) -> Iterator[Messages]:
        """Yields the messages that come after this end, in chunks that are not empty."""
        repeats = self.messages.copy()
        for chunk in chunks:
            if int(chunk["ts_recv"][0]) <= self.time:
                is_new = chunk["ts_recv"] > self.time
                ties = np.flatnonzero(chunk["ts_recv"] == self.time)
                for index, message in zip(ties, _bytes_of(chunk[ties]), strict=True):
                    repeats[message] -= 1
                    is_new[index] = repeats[message] < 0
                chunk = chunk[is_new]
            if len(chunk):
                yield chunk


def _bytes_of(messages: Messages) -> list[bytes]:
    return list(messages.view(f"V{messages.itemsize}").tolist())
