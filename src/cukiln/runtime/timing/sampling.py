"""Runs pieces of work in turn, until each one's median time is known well or time is up."""

import math
import random
import statistics
import time
from collections.abc import Sequence

from cukiln.runtime.timing.stopwatch import MOST_RUNS, Stopwatch, Work

_WARM_UP_SECONDS = 0.025
_BATCH_SECONDS = 0.002
_LONGEST_HOLD = 0.1
_MOST_MISSES = 3
_FEWEST_RUNS, _FEWEST_BATCHES = 10, 5
_PRECISION, _CLOCK_STEP = 0.005, 32e-9  # of a median: a share of it, or else in seconds


class Sampler:
    """Times one piece of work, a batch at a time, and learns how long to hold the stream for it.

    Attributes:
        samples: The seconds that each run took.
    """

    def __init__(self, stopwatch: Stopwatch, work: Work, before: Work = tuple) -> None:
        self._stopwatch, self._work, self._before = stopwatch, work, before
        self.samples: list[float] = []
        self._batches = self._misses = 0
        self._host_seconds, self._gpu_seconds = math.inf, 0.0

    @property
    def includes_host(self) -> bool:
        """Whether the work could not be queued ahead of the GPU, as when it waits for the GPU."""
        return self._misses >= _MOST_MISSES

    @property
    def is_stable(self) -> bool:
        """Whether the median's 95% confidence interval is narrow, as a notched box plot has it."""
        if len(self.samples) < _FEWEST_RUNS or self._batches < _FEWEST_BATCHES:
            return False
        low, median, high = statistics.quantiles(self.samples)
        margin = 1.57 * (high - low) / math.sqrt(len(self.samples))
        return margin <= max(_PRECISION * median, _CLOCK_STEP)

    def warm_up(self) -> None:
        """Runs once with the stream free, which shows how long the host takes over a run."""
        queued_at: list[float] = []

        def work() -> None:
            self._work()
            queued_at.append(time.perf_counter())

        started = time.perf_counter()
        (lap,) = self._stopwatch.time(work, 1, 0, self._before)
        self._host_seconds = min(self._host_seconds, queued_at[0] - started)
        self._gpu_seconds = lap.seconds

    def run_batch(self) -> None:
        count = int(_BATCH_SECONDS / max(self._host_seconds, self._gpu_seconds))
        count = min(max(count, 1), MOST_RUNS)
        hold = min((count + 1) * self._host_seconds * 1.5 * 2**self._misses, _LONGEST_HOLD)
        laps = self._stopwatch.time(
            self._work, count, hold * (not self.includes_host), self._before
        )
        kept = [lap.seconds for lap in laps if lap.was_queued or self.includes_host]
        if not self.includes_host:
            self._misses = 0 if kept else self._misses + 1
        self.samples += kept
        self._batches += bool(kept)


def take_samples(samplers: Sequence[Sampler], seconds: float, cutoff: float = math.inf) -> None:
    """Gives each sampler at least one sample. Work that is slower than `cutoff` gets no more.

    Each round goes in a new order, so that a drift in the GPU's speed falls on all alike.
    """
    started, order, shuffler = time.perf_counter(), list(samplers), random.Random(0)
    while True:
        for sampler in order:
            sampler.warm_up()
        if time.perf_counter() - started >= min(_WARM_UP_SECONDS, seconds / 10):
            break
    while order:
        shuffler.shuffle(order)
        for sampler in order:
            sampler.run_batch()
        is_done = all(each.is_stable or min(each.samples, default=0) > cutoff for each in order)
        if is_done or time.perf_counter() - started >= seconds:
            order = [sampler for sampler in order if not sampler.samples]
