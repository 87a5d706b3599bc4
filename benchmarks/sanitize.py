"""Kernels under `cukiln.sanitize()`: their results, and their time beside compute-sanitizer's.

A case is a function that returns a `functools.partial` of a launch and its arguments. The built-in
ones are in sanitize_cases.py. A time is the median wall time of one launch and the wait for it.
"""

import argparse
import json
import os
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import torch

import cukiln
from benchmarks import sanitize_cases
from benchmarks.harness import SCRATCH, interleave, limit, seconds_of

ROUNDS, CHECKERS = 15, min(len(os.sched_getaffinity(0)), 12)
TOLERANCE = 1e-4  # of an array's largest item, for sums that atomics add up in any order
ROW = "{:28} {:>9} {:>9} {:>8} {:>17} {:>8}  {}".format


def tensors_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def same_bits(a, b):
    return torch.equal(a.flatten().view(torch.uint8), b.flatten().view(torch.uint8))


def close(a, b):
    return a.is_floating_point() and bool((a - b).abs().max() <= TOLERANCE * b.abs().max())


def check(launch):
    """Compares a sanitized run with a plain one, from the same inputs.

    An array gets a tolerance only if two plain runs also leave different bits in it.
    """
    tensors = tensors_in([launch.args, launch.keywords])
    tensors = [tensor for tensor in tensors if not hasattr(tensor, "holds_clock_ticks")]
    inputs = [tensor.clone() for tensor in tensors]

    def run(mode):
        for tensor, values in zip(tensors, inputs, strict=True):
            tensor.copy_(values)
        with mode():
            launch()
        torch.cuda.synchronize()
        return tensors

    expected = [tensor.clone() for tensor in run(nullcontext)]
    repeatable = list(map(same_bits, run(nullcontext), expected))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cukiln.FallbackWarning)
        results = zip(repeatable, run(cukiln.sanitize), expected, strict=True)
    if not all(same_bits(a, b) if exact else close(a, b) for exact, a, b in results):
        verdict = "DIFFERENT"
    else:
        verdict = "same bits" if all(repeatable) else "close; plain runs differ too"
    messages = [str(warning.message) for warning in caught]
    return {"verdict": verdict, "unchecked": [text for text in messages if "unchecked" in text]}


def seconds_until_done(launch, mode=nullcontext):
    with mode():
        return seconds_of(lambda: (launch(), torch.cuda.synchronize()))


def time_both(launch):
    warnings.simplefilter("ignore", cukiln.FallbackWarning)  # `check` has reported them
    modes = {"plain": nullcontext, "sanitized": cukiln.sanitize}
    times = interleave(modes, ROUNDS, measure=partial(seconds_until_done, launch))
    return {mode: statistics.median(samples) for mode, samples in times.items()}


def time_peer(launch):
    """Times a plain launch, in a process that compute-sanitizer has started."""
    seconds_until_done(launch)
    samples = []
    while len(samples) < 5 and sum(samples) < 0.2:
        samples.append(seconds_until_done(launch))
    return {"peer": statistics.median(samples)}


STEPS = {step.__name__: step for step in (check, time_both, time_peer)}


def work(step, cases, output):
    """Runs one step on each case in this process, and appends the results to a file."""
    for name, case in cases.items():
        torch.manual_seed(0)
        try:
            with torch.device("cuda"):
                launch = case()
            result = STEPS[step](launch)
        except Exception as error:
            result = {"failure": f"{step}: {type(error).__name__}: {error}"}
        with open(output, "a") as file:
            print(json.dumps([name, result]), file=file)
        torch.cuda.synchronize()  # raises if a fault has ruined the context
        torch.cuda.empty_cache()


def in_child(step, files, names, prefix=()):
    """Returns a step's results from a child process. If that dies, another takes the cases left."""
    results = {}
    while left := [name for name in names if name not in results]:
        with tempfile.NamedTemporaryFile("r", dir=SCRATCH) as output:
            child = ["--child", step, output.name, os.environ["CUKILN_CACHE_DIR"]]
            command = [*prefix, sys.executable, "-m", __spec__.name, *left, *child]
            status = subprocess.call(command + [f"--cases={file}" for file in files])
            died = {left[0]: {"failure": f"{step}: the process ended with status {status}"}}
            results |= dict(map(json.loads, output)) or died
        if "failure" in results.get("empty", {}):
            break  # then nothing can run
    return results


def measure(files, names, peer):
    """Returns each case's results. Only the checks, which compile and time nothing, overlap."""
    results = {name: {} for name in ["empty", *names]}

    def run(step, names, prefix=()):
        sound = [name for name in names if "failure" not in results[name]]
        for name, result in in_child(step, files, sound, prefix).items():
            results[name] |= result

    def check_all():
        with ThreadPoolExecutor(CHECKERS) as pool:
            list(pool.map(partial(run, "check"), (names[i::CHECKERS] for i in range(CHECKERS))))

    print(f"Compiled and checked in {seconds_of(check_all):.0f} s")
    print(f"Timed in {seconds_of(partial(run, 'time_both', results)):.0f} s")
    if peer:
        seconds = seconds_of(partial(run, "time_peer", results, ["compute-sanitizer"]))
        print(f"Timed under compute-sanitizer in {seconds:.0f} s")
    return results


def ratios(results, over, under):
    timed = {name: result for name, result in results.items() if {over, under} <= set(result)}
    return {name: result[over] / result[under] for name, result in timed.items()}


def report(results):
    def cell(values, key, form, scale=1):
        return form.format(values[key] * scale) if key in values else "-"

    for name, result in results.items():
        for message in filter(None, [result.get("failure"), *result.get("unchecked", [])]):
            print(f"\n{name}: {message}")
    empty = results.pop("empty")
    slowdowns = ratios(results, "sanitized", "plain")
    speedups = ratios(results, "peer", "sanitized")
    titles = "Plain", "Sanitized", "Slowdown", "compute-sanitizer", "Speed-up", "Result"
    print("\n" + ROW("Milliseconds", *titles))
    for name, result in results.items():
        plain, sanitized, peer = (
            cell(result, key, "{:.3f}", 1e3) for key in ("plain", "sanitized", "peer")
        )
        slowdown, speedup = cell(slowdowns, name, "{:.2f}x"), cell(speedups, name, "{:.1f}x")
        verdict = "FAILED" if "failure" in result else result["verdict"]
        verdict += "; partly unchecked" if result.get("unchecked") else ""
        print(ROW(name, plain, sanitized, slowdown, peer, speedup, verdict))

    costs = (cell(empty, key, "{:.1f} us", 1e6) for key in ("plain", "sanitized", "peer"))
    print("\nAn empty launch: {} plain, {} sanitized, {} under compute-sanitizer".format(*costs))
    clean = sum("failure" not in r and r["verdict"] != "DIFFERENT" for r in results.values())
    limit(f"all run clean, with the same results: {clean} of {len(results)}", clean == len(results))
    if slowdowns:
        median = statistics.median(slowdowns.values())
        limit(f"a median slowdown of at most 2: {median:.2f}", median <= 2)
    if speedups:
        least, name = min((speedup, name) for name, speedup in speedups.items())
        limit(f"each 10 times as fast as compute-sanitizer: {least:.1f} for {name}", least >= 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="cases to run, such as 'alp*'")
    parser.add_argument(
        "--cases", action="append", default=[], type=Path, help="a file whose CASES dict has more"
    )
    parser.add_argument("--no-compute-sanitizer", dest="peer", action="store_false")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = dict(sanitize_cases.CASES)
    for file in options.cases:
        cases |= runpy.run_path(str(file.resolve()))["CASES"]

    if options.child:
        step, output, os.environ["CUKILN_CACHE_DIR"] = options.child
        cases["empty"] = sanitize_cases.empty
        work(step, {name: cases[name] for name in options.patterns}, output)
        return
    for pattern in options.patterns:
        if not any(fnmatch(name, pattern) for name in cases):
            parser.error(f"no case matches {pattern}. The cases are: {', '.join(cases)}")
    if options.peer and not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on PATH. Pass --no-compute-sanitizer")
    names = [name for name in cases if any(fnmatch(name, pattern) for pattern in options.patterns)]
    print(cukiln.device().name)
    report(measure(options.cases, names, options.peer))


if __name__ == "__main__":
    main()
