"""How good a configuration the tuner's search finds, replayed on recorded times with no GPU.

FOLDER holds one CSV file for each space: a column for each parameter, then one for the time. Each
row is an allowed configuration. An empty time is a failure, which still costs a measurement.

A search's score is the best time in the space, divided by the best time that the search found.
"""

import argparse
import csv
import functools
import importlib.util
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from cukiln.tuning.search.space import Space
from cukiln.tuning.search.strategy import Strategy

IN_FLIGHT = 16
# The best of Kernel Tuner's strategies, when all of them were run on a few seeds.
PEER_STRATEGIES = [
    "adaptive_tabu_greywolf",
    "dual_annealing",
    "genetic_algorithm",
    "hybrid_vndx",
    "minimize",
    "nsga2",
    "nsga3",
    "pso",
    "simulated_annealing",
]

# Prints the seconds since before the imports, and the peak memory in kB.
SEARCH_PROGRAM = """
import time
started = time.perf_counter()
from cukiln.tuning.search.space import Space
from cukiln.tuning.search.strategy import Strategy
choices = {{f"P{{number}}": range(10) for number in range({parameters})}}
strategy = Strategy(Space(choices, lambda values: hash(values) % {one_in} == 0))
waiting = [strategy.propose() for _ in range({in_flight})]
for _ in range({results}):
    point = waiting.pop(0)
    strategy.tell(point, 1 + sum(point))
    waiting.append(strategy.propose())
seconds = time.perf_counter() - started
print(seconds, next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
START_RESULTS = 64


class Recording:
    """A space in which every allowed configuration has been timed."""

    def __init__(self, path):
        with path.open(newline="") as file:
            header, *rows = csv.reader(file)
        self.name = path.stem
        self.times = {
            tuple(map(parse_value, values)): float(elapsed) if elapsed else None
            for *values, elapsed in rows
        }
        columns = zip(header[:-1], zip(*self.times, strict=True), strict=True)
        self.choices = {name: sorted(set(values)) for name, values in columns}
        self.best = min(filter(None, self.times.values()))

    def score(self, configurations):
        times = filter(None, map(self.times.__getitem__, configurations))
        return self.best / min(times, default=float("inf"))


def parse_value(text):
    for number in int, float:
        try:
            return number(text)
        except ValueError:
            continue
    return text


def cukiln_search(recording, budget, seed, *, in_flight):
    """Keeps `in_flight` proposals waiting, and finishes them in a random order."""
    space = Space(recording.choices, recording.times.__contains__)
    strategy = Strategy(space, seed)
    proposals = iter(strategy.propose, None)
    finishing = random.Random(seed)
    waiting, measured = [], []
    while len(measured) < budget:
        while len(waiting) < in_flight and (point := next(proposals, None)) is not None:
            waiting.append(point)
        point = waiting.pop(finishing.randrange(len(waiting)))
        measured.append(space.values_at(point))
        strategy.tell(point, recording.times[measured[-1]])
    return measured


def random_search(recording, budget, seed):
    return random.Random(seed).sample(list(recording.times), budget)


def kernel_tuner_searches(strategies):
    if not strategies or not importlib.util.find_spec("kernel_tuner"):
        return {}
    from benchmarks import search_peer

    return {
        f"Kernel Tuner {search_peer.VERSION}, {name}": functools.partial(search_peer.search, name)
        for name in (search_peer.STRATEGIES if strategies == ["all"] else strategies)
    }


def report_quality(recording, searches, budget, seeds):
    """Prints each search's mean score with its standard error. Returns the means."""
    budget = min(budget, len(recording.times))
    print(f"\n{recording.name}: {budget} of {len(recording.times)} configurations, {seeds} seeds")
    means = {}
    for name, search in searches.items():
        started = time.perf_counter()
        try:
            runs = [set(search(recording, budget, seed)) for seed in range(seeds)]
        except ImportError as error:  # some of Kernel Tuner's strategies need other packages
            print(f"  {name:44} skipped: {error}")
            continue
        cost = (time.perf_counter() - started) / seeds
        counts = [len(run) for run in runs]
        assert max(counts) <= budget, f"{name} measured {max(counts)} configurations"
        scores = [recording.score(run) for run in runs]
        means[name] = statistics.mean(scores)
        error = statistics.stdev(scores) / seeds**0.5 if seeds > 1 else float("nan")
        shortfall = f", measured only {statistics.mean(counts):.1f}" if min(counts) < budget else ""
        print(f"  {name:44} {means[name]:.3f} +- {error:.3f} {cost:6.2f} s a search{shortfall}")
    return means


def cost_in_new_process(**settings):
    code = SEARCH_PROGRAM.format(in_flight=IN_FLIGHT, **settings)
    seconds, peak = map(float, subprocess.check_output([sys.executable, "-c", code]).split())
    return f"{seconds:5.2f} s {peak / 1024:4.0f} MB"


def report_start():
    print(
        f"\nWith imports: the first {IN_FLIGHT} proposals; and {START_RESULTS} more, by the model"
    )
    for parameters in 6, 12:
        for one_in in 1, 1_000, 10_000:
            title = f"10^{parameters} combinations, 1 in {one_in} allowed"
            first, later = (
                cost_in_new_process(parameters=parameters, one_in=one_in, results=results)
                for results in (0, START_RESULTS)
            )
            print(f"  {title:44} {first}   {later}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--budget", type=int, default=200, help="measurements in each search")
    parser.add_argument("--seeds", type=int, default=50, help="searches of each space")
    parser.add_argument(
        "--strategies",
        nargs="*",
        default=PEER_STRATEGIES,
        help="Kernel Tuner's strategies to run, or 'all'; name none to leave it out",
    )
    options = parser.parse_args()
    paths = sorted(options.folder.glob("*.csv"))
    if not paths:
        parser.error(f"{options.folder} holds no CSV files")

    searches = {
        f"cukiln, {count} in flight": functools.partial(cukiln_search, in_flight=count)
        for count in (IN_FLIGHT, 1)
    }
    searches |= {"random search": random_search, **kernel_tuner_searches(options.strategies)}
    means = [
        report_quality(Recording(path), searches, options.budget, options.seeds) for path in paths
    ]
    print(f"\nMean and worst of {len(paths)} spaces")
    for name in means[0]:
        scores = [by_search[name] for by_search in means]
        print(f"  {name:44} {statistics.mean(scores):.3f} {min(scores):.3f}")
    report_start()


if __name__ == "__main__":
    main()
