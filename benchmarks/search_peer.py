"""Replays a recording through Kernel Tuner's simulation mode, for `benchmarks.search`."""

import contextlib
import functools
import importlib.metadata
import io
import json
import random
import warnings

import kernel_tuner
import numpy as np

from benchmarks.harness import SCRATCH

VERSION = importlib.metadata.version("kernel_tuner")
RESTARTS = 100
# Brute force is no search, and the pyATF strategies fail with pyATF 0.0.13.
STRATEGIES = sorted(
    kernel_tuner.interface.strategy_map.keys() - {"brute_force", "pyatf_strategies"}
)


@functools.cache
def cache_file(recording):
    """Writes the recording as a cache file of Kernel Tuner's."""
    entries = {}
    for values, elapsed in recording.times.items():
        outcome = {"time": elapsed} if elapsed else {"__error__": "RuntimeFailedConfig"}
        entry = dict(zip(recording.choices, values, strict=True))
        entries[",".join(map(str, values))] = entry | outcome
    contents = {
        "device_name": "recorded",
        "kernel_name": "recorded",
        "tune_params_keys": list(recording.choices),
        "tune_params": recording.choices,
        "objective": "time",
        "cache": entries,
    }
    path = SCRATCH / f"{recording.name}.json"
    path.write_text(json.dumps(contents, indent=""))
    return path


def search(strategy, recording, budget, seed):
    """Returns the configurations that a strategy measures, with its default settings.

    Some strategies stop short of the budget. They are started again with other seeds until the
    budget is spent, and a configuration that is measured twice counts once.
    """
    measured = {}
    for restart in range(RESTARTS):
        measured |= dict.fromkeys(run_once(strategy, recording, budget, seed * RESTARTS + restart))
        if len(measured) >= budget:
            break
    return list(measured)[:budget]


def run_once(strategy, recording, budget, seed):
    names = list(recording.choices)

    def allows(configuration):
        return tuple(map(configuration.__getitem__, names)) in recording.times

    random.seed(seed)
    np.random.seed(seed)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        results, _ = kernel_tuner.tune_kernel(
            "recorded",
            "__global__ void recorded() {}",
            problem_size=1,
            arguments=[],
            tune_params=recording.choices,
            restrictions=allows,
            strategy=strategy,
            strategy_options={"max_fevals": budget},
            cache=cache_file(recording),
            simulation_mode=True,
            quiet=True,
            seed=seed,
        )
    return [tuple(result[name] for name in names) for result in results if allows(result)]
