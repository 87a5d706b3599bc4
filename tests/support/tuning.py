"""Searches over the kernels of tuning.cu. On the stand-in, few blocks of 128 threads are fastest."""

from pathlib import Path

import numpy as np

import cukiln

SOURCE = Path(__file__).with_name("tuning.cu")
NONE, LAST_IS_WRONG, DOES_NOTHING, FAULTS, IS_SLOW, WRITES_PAST_THE_END = range(6)
ROUNDS, DOES_NOT_COMPILE, READS_PAST_THE_END, ACCUMULATES = range(6, 10)
N = 1000


def tune(kernel="twice", source=SOURCE, **arguments):
    rules = {"grid": lambda n, BLOCK: cukiln.cdiv(n, BLOCK), "block": lambda BLOCK: BLOCK}
    return cukiln.tune(source, kernel, **{"space": {"BLOCK": [32, 128, 64]}} | rules | arguments)


def tune_flaws(*flaws, **arguments):
    return tune(space={"FLAW": flaws, "BLOCK": [128]}, **arguments)


def tune_stretch(source=SOURCE, **arguments):
    defaults = {
        "space": {"ITEMS": [1, 2, 4], "BLOCK": [64, 128]},
        "grid": lambda n, ITEMS, BLOCK: cukiln.cdiv(n, ITEMS * BLOCK),
    }
    return tune("stretch", source, **defaults | arguments)


def arrays(n=N, dtype="float32", device=0):
    """Returns the arguments of `twice` or `stretch`."""
    values = np.arange(1, n + 1).astype(dtype)
    return cukiln.Buffer.from_numpy(values, device), cukiln.Buffer(n, dtype, device), n


def doubled(x):
    return {"y": 2 * x.numpy()}


def outcomes(tuning, name="FLAW"):
    return {trial.configuration[name]: trial.outcome for trial in tuning.trials}


def trial_of(tuning, **values):
    return next(each for each in tuning.trials if values.items() <= each.configuration.items())
