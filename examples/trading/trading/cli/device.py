"""What each command does around its work on the GPU."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

import cukiln
from trading import kernels
from trading.algorithms import ALGORITHMS
from trading.architecture import Architecture
from trading.errors import InputError, TradingError
from trading.flags import flag


@contextmanager
def on_gpu() -> Iterator[None]:
    """Stops unless both cukiln and PyTorch can use the GPU."""
    device = cukiln.device()
    import torch

    from trading import gpu

    gpu.device()
    click.echo(f"{device.name} ({device.target})")
    try:
        with cukiln.explaining():
            yield
    except torch.OutOfMemoryError:
        fix = "Lower --batch or --episodes, or for dqn --replay-rounds."
        raise TradingError(f"The GPU's memory ran out. {fix}") from None


def prepare(architectures: list[Architecture]) -> None:
    started = time.perf_counter()
    try:
        compiled = kernels.prepare(architectures)
    except cukiln.CompileError as error:
        if any("block's shared memory" in diagnostic.message for diagnostic in error.diagnostics):
            sizes = ALGORITHMS[architectures[0].algorithm].sizes
            fix = f"Lower {' or '.join(map(flag, sizes))}."
            raise InputError(f"The network does not fit a block's shared memory. {fix}") from None
        raise
    click.echo(f"Kernels: {compiled} compiled, in {time.perf_counter() - started:.1f} s")


def report_tuning(tune: Callable[[], cukiln.Tuning]) -> None:
    """Tunes, and prints the outcome. A GPU may allow no search, as in exclusive-process mode."""
    try:
        tuning = tune()
    except cukiln.Error as error:
        click.echo(
            f"Collector: untuned, as with --no-tune, since the search failed.\n{error}", err=True
        )
        return
    (untuned,) = (trial for trial in tuning.trials if trial.configuration == kernels.DEFAULT_SHAPE)
    default, best = untuned.seconds, tuning.winner.seconds
    shape = "{WARPS} warps and {SHARED_KIB} KiB a block".format_map(tuning.winner.configuration)
    gain = f", {default / best:.2f} times as fast as untuned" if default and best else ""
    effort = "from the cache" if tuning.cached else f"found in {tuning.seconds:.1f} s"
    click.echo(f"Collector: {shape}{gain} ({effort})")
