"""Finds one configuration that compiles, since only a build shows the kernel's parameters."""

import itertools
from concurrent.futures import Executor, ThreadPoolExecutor
from threading import Event

import numpy as np

from cukiln.compiler.processes.slots import usable_cores
from cukiln.errors import CompileError, Error, NotFoundError
from cukiln.tuning.candidates import reason_for
from cukiln.tuning.configurations import configuration_at, configuration_text, empty_space_error
from cukiln.tuning.failures import commonest_failure
from cukiln.tuning.records import Hints
from cukiln.tuning.search.space import Point, Space
from cukiln.tuning.source import TunableSource
from cukiln.tuning.trials import NOT_COMPILED, Trial
from cukiln.tuning.variables import Configured

_MOST_TRIED = 128


def load_example(source: TunableSource, space: Space, executor: Executor | None) -> Configured:
    """Loads the first configuration. If that fails, it tries a random few."""
    if (first := space.first()) is None:
        raise empty_space_error(source.kernel, space)
    hints, cancelled = Hints(source.fingerprint, source.kernel, space.names, space.choices), Event()
    errors: dict[Point, Error] = {}

    def compiles(point: Point) -> bool:
        try:
            source.load(configuration_at(space, point), executor, cancelled)
        except (CompileError, NotFoundError) as error:
            if error.cause == "worker-lost":
                raise
            errors[point] = error
        return point not in errors

    hinted = space.point_of(hints.get("example"))
    if not compiles(point := hinted or first):
        others = list(itertools.islice(space.shuffled(np.random.default_rng(0)), _MOST_TRIED))
        with ThreadPoolExecutor(usable_cores(), "cukiln") as threads:
            try:
                found = next(itertools.compress(others, threads.map(compiles, others)), None)
            finally:
                cancelled.set()
                threads.shutdown(cancel_futures=True)
        if found is None:
            raise _commonest_error(space, errors)
        hints.set("example", space.values_at(point := found))
    return source.load(configuration_at(space, point))


def _commonest_error(space: Space, errors: dict[Point, Error]) -> Error:
    """Returns the compiler's own error, which says more than a search's summary could."""
    points = sorted(errors)
    trials = [
        Trial(configuration_at(space, point), NOT_COMPILED, reason_for(errors[point]))
        for point in points
    ]
    count, trial = commonest_failure(trials)
    error = errors[points[trials.index(trial)]]
    error.summary += f", with {configuration_text(trial.configuration)}"
    error.evidence += (
        f"\nNone of the {len(errors):,} configurations that were tried can be built. "
        f"This is the reason for {count:,} of them."
    )
    return error
