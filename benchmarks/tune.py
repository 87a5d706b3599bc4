"""A whole search of a tiled matrix product from a cold cache, beside Kernel Tuner's.

Each tuner runs in a process of its own, and its time includes its import and the start of CUDA.
cukiln checks every result, and Kernel Tuner is given no answer to check. Pass `alone` to leave
Kernel Tuner out.
"""

import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import SAXPY, SCRATCH, limit

GEMM, N = Path(__file__).with_name("gemm.cu"), 2048
SPACE = {
    "block_size_x": [8, 16, 32],
    "block_size_y": [8, 16, 32],
    "ROWS": [2, 4, 8],
    "COLUMNS": [2, 4, 8],
    "DEPTH": [8, 16, 32],
}


def fits_shared_memory(block_size_x, block_size_y, ROWS, COLUMNS, DEPTH):
    return 4 * DEPTH * (block_size_y * ROWS + 4 + block_size_x * COLUMNS) <= 48 * 1024


def grid_of(block_size_x, block_size_y, ROWS, COLUMNS, **_):
    return N // (block_size_x * COLUMNS), N // (block_size_y * ROWS)


def matrices():
    return np.random.default_rng(0).standard_normal((3, N, N), "float32")


def with_cukiln(a, b, c):
    import cukiln

    gemm = cukiln.tune(
        GEMM,
        "gemm",
        space=SPACE,
        where=fits_shared_memory,
        grid=lambda block_size_x, block_size_y, ROWS, COLUMNS: grid_of(
            block_size_x, block_size_y, ROWS, COLUMNS
        ),
        block=lambda block_size_x, block_size_y: (block_size_x, block_size_y),
        expect=lambda: {"c": a @ b},
    )
    result = gemm.search(*map(cukiln.Buffer.from_numpy, (a, b, c)), N)
    print(*str(result).splitlines()[:6], sep="\n", file=sys.stderr)
    return dict(result.winner.configuration), len(result.trials)


def with_kernel_tuner(a, b, c):
    import kernel_tuner

    results, _ = kernel_tuner.tune_kernel(
        *("gemm", GEMM.read_text(), (N, N), [a, b, c, np.int32(N)], SPACE),
        grid_div_x=["block_size_x", "COLUMNS"],
        grid_div_y=["block_size_y", "ROWS"],
        restrictions=[
            "4 * DEPTH * (block_size_y * ROWS + 4 + block_size_x * COLUMNS) <= 48 * 1024"
        ],
        lang="cupy",
        quiet=True,
    )
    timed = [result for result in results if isinstance(result.get("time"), float)]
    best = min(timed, key=lambda result: result["time"])
    return {name: int(best[name]) for name in SPACE}, len(results)


TUNERS = {"cukiln": with_cukiln, "Kernel Tuner": with_kernel_tuner}


def report_start():
    """Prints what a million configurations add to a process, until the first has been measured."""
    import cukiln

    def peak_megabytes():
        status = Path("/proc/self/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    x, y = (cukiln.Buffer.from_numpy(np.ones(N, "float32")) for _ in range(2))
    started, before = time.perf_counter(), peak_megabytes()
    saxpy = cukiln.tune(
        SAXPY,
        "saxpy",
        space={"block": range(1, 1001), "carveout": range(100), "shared_bytes": range(10)},
        where=lambda block, carveout: (block + carveout) % 2,
        grid=lambda n, block: cukiln.cdiv(n, block),
        trials=1,
    )
    saxpy.search(2.0, x, y, N)
    seconds, peak = time.perf_counter() - started, peak_megabytes()
    cost = f"{seconds:.2f} s, and {peak:.0f} MB of which CUDA took {before:.0f}"
    limit(f"a million configurations start in {cost}", seconds < 2 and peak < 200)


def search_in_child(tuner):
    command = [sys.executable, "-m", "benchmarks.tune", tuner]
    environment = os.environ | {"CUDA_CACHE_PATH": str(SCRATCH / tuner)}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    seconds, winner, tried = json.loads(output.splitlines()[-1])
    print(f"  {tuner:14} {seconds:6.1f} s for {tried} configurations, and its winner is {winner}")
    return seconds, winner


def launch_of(configuration):
    import cukiln

    block = configuration["block_size_x"], configuration["block_size_y"]
    return cukiln.jit(GEMM, defines=configuration)["gemm"][grid_of(**configuration), block]


def main():
    import cukiln

    print(
        f"\nA product of {N} x {N} matrices on {cukiln.device().name}, with {os.cpu_count()} cores"
    )
    report_start()
    own_seconds, own = search_in_child("cukiln")
    if "alone" in sys.argv:
        return
    peer_seconds, peer = search_in_child("Kernel Tuner")
    arrays = map(cukiln.Buffer.from_numpy, matrices())
    timings = cukiln.bench({"own": launch_of(own), "peer": launch_of(peer)}, *arrays, N)
    sooner, ratio = peer_seconds / own_seconds, timings["own"].median / timings["peer"].median
    limit(f"{sooner:.1f} times sooner than Kernel Tuner, at least 5", sooner >= 5)
    limit(f"its winner takes {ratio:.3f} of Kernel Tuner's time, at most 1.02", ratio <= 1.02)


if __name__ == "__main__":
    if sys.argv[1:] and (search := TUNERS.get(sys.argv[1])):
        search, started = partial(search, *matrices()), time.perf_counter()
        winner, tried = search()
        print(json.dumps([time.perf_counter() - started, winner, tried]))
    else:
        main()
