"""Which planted faults `cukiln.sanitize` catches under PyTorch, and which compute-sanitizer does.

compute-sanitizer must be on PATH. It runs with its default settings.
"""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cukiln
from benchmarks.harness import limit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.faults import FAULTS, SOURCE

PROCESSES, TIMEOUT = 12, 90
# A fault that the GPU notices ends its context, so each has a process of its own. The process does
# not import this package, which would give it an empty cache.
PROGRAM = f"""
import sys, torch, cukiln
sys.path.insert(0, {str(SOURCE.parents[1])!r})
from support.faults import FAULTS, SOURCE
FAULTS[sys.argv[1]].launch(cukiln.jit(SOURCE))
print("launched", flush=True)
torch.cuda.synchronize()
"""
# compute-sanitizer also counts failed API calls as errors, so its total does not tell.
BAD_ACCESS = re.compile(
    r"^=+ .*(invalid \S+ (read|write|atomic)|misaligned|illegal|out.of.(bounds|range))", re.I | re.M
)


def under_cukiln(module, name):
    try:
        with cukiln.sanitize():
            FAULTS[name].launch(module)
    except cukiln.BoundsError:
        return "caught"
    return "missed"


def under_compute_sanitizer(name):
    command = ["compute-sanitizer", sys.executable, "-c", PROGRAM, name]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    ) as process:
        try:
            output, _ = process.communicate(timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # the program as well as the tool
            return "timed out"
    if BAD_ACCESS.search(output):
        return "caught"
    if "launched" in output.splitlines() and "========= Error: " not in output:
        return "missed"
    print(output, file=sys.stderr)
    return "did not run"


def main():
    module = cukiln.jit(SOURCE)
    with ThreadPoolExecutor(PROCESSES) as pool:
        pending = pool.map(under_compute_sanitizer, FAULTS)
        ours = [under_cukiln(module, name) for name in FAULTS]
        theirs = list(pending)
    totals = (f"{outcomes.count('caught')} of {len(FAULTS)}" for outcomes in (ours, theirs))
    rows = zip(FAULTS, ours, theirs, strict=True)
    print("\nPlanted faults")
    for name, *outcomes in [("", "cukiln", "compute-sanitizer"), *rows, ("caught", *totals)]:
        print(f"  {name:26} {outcomes[0]:12} {outcomes[1]}")
    limit("cukiln catches every fault", set(ours) == {"caught"})


if __name__ == "__main__":
    main()
