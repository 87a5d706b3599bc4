"""Trains a small network with the fused RMS norm, and again with the framework's own operations."""

import argparse
import importlib
import sys

import numpy as np

import cukiln

STEPS = 300


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "jax"])
    framework = parser.parse_args().framework
    try:
        from norm import rms_norm

        trainer = importlib.import_module(f"with_{framework}")
    except (cukiln.Error, ModuleNotFoundError) as error:
        sys.exit(str(error))
    fused, own = (np.array(trainer.train(norm, STEPS)) for norm in (rms_norm, trainer.own_norm))

    print(f"{'step':>5} {'fused':>10} {framework:>10}")
    for step in np.linspace(0, STEPS - 1, 7, dtype=int):
        print(f"{step + 1:5} {fused[step]:10.6f} {own[step]:10.6f}")
    difference = np.abs(fused / own - 1).max()
    print(f"The losses differ by at most {difference:.1e} of their size.")
    if not difference <= trainer.TOLERANCE:
        sys.exit(f"That is over the tolerance of {trainer.TOLERANCE:.1e}.")


if __name__ == "__main__":
    main()
