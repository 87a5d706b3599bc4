"""The host's cost of launching a kernel of four arguments: beside its peers, and in each form."""

import ctypes
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cupy
import jax
import numpy as np
import torch
import triton
import triton.language as tl
from cuda import core

import cukiln
from benchmarks.harness import SAXPY, SCRATCH, interleave, limit, report
from cukiln.runtime.launch.kernel import function_handle

N, BATCH, ROUNDS = 256, 200, 101
C, CONFIGURED, SUBSCRIPT = "C loop", "cukiln configure, torch", "cukiln [grid, block], torch"
WITH_CUPY, CUPY = "cukiln [grid, block], CuPy", "CuPy RawKernel"
PEERS = CUPY, "cuda.core, raw pointers", "Triton"
ORDERED_C, JAX_FLOOR = "C loop, with the same event calls", "JAX's own export, and a launch"
NO_TIMING = 2  # the flag for an event that only orders

# saxpy, with its arguments in other forms.
FORMS_SOURCE = """
#include <cuda_fp16.h>
#define SAXPY(a, from, to, n) { int i = threadIdx.x; if (i < n) to[i] += (a) * from[i]; }
struct Params { float a; const float* x; float* y; int n; };
__global__ void by_vector(float4 a, const float* x, float* y, int n) SAXPY(a.w, x, y, n)
__global__ void by_half(__half a, const float* x, float* y, int n) SAXPY(__half2float(a), x, y, n)
__global__ void by_struct(Params p) SAXPY(p.a, p.x, p.y, p.n)
template <class T, int STEP = 1>
__global__ void generic(T a, const T* x, T* y, int n) SAXPY(a * STEP, x, y, n)
"""


@dataclass
class Params:
    a: float
    x: object
    y: object
    n: int


class ParamsTuple(NamedTuple):
    a: float
    x: object
    y: object
    n: int


class Form(NamedTuple):
    """A way to launch: a batch of such launches, and the most it may cost as a ratio to `floor`."""

    run: object
    most: float | None = None
    floor: str = C


@triton.jit
def triton_saxpy(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i, mask=i < n) + a * tl.load(x + i, mask=i < n), mask=i < n)


@cache
def loops():
    library = SCRATCH / "loop.so"
    source = Path(__file__).with_name("loop.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def c_loop(kernel, x, y, stream=None):
    """Returns a batch of launches from C. On `stream`, each is ordered with the default stream."""
    driver = ctypes.CDLL("libcuda.so.1")
    function, *arrays = map(ctypes.c_void_p, (function_handle(kernel), x.data_ptr(), y.data_ptr()))
    loop, arguments = loops().loop, (driver.cuLaunchKernel, function, BATCH, ctypes.c_float(1))
    if stream:
        event, handle = ctypes.c_void_p(), ctypes.c_void_p(stream.__cuda_stream__()[1])
        driver.cuEventCreate(ctypes.byref(event), NO_TIMING)
        ordering = driver.cuEventRecord, driver.cuStreamWaitEvent, event, handle
        loop, arguments = loops().ordered_loop, (*ordering, *arguments)

    def run():
        if status := loop(*arguments, *arrays, N):
            raise RuntimeError(f"the driver returned {status}")

    return run


def batch(call, *arguments):
    """Wraps a call in the loop that all contenders share, with arguments made beforehand."""

    def run():
        for _ in range(BATCH):
            call(*arguments)

    return run


def subscripted(kernel, x, y):
    def run():
        for _ in range(BATCH):
            kernel[1, N](1.0, x, y, N)

    return run


def written(statement, **names):
    """Returns a batch of a statement, compiled into the loop just as a user would write it."""
    source = f"def run({', '.join(names)}):\n    for _ in range({BATCH}): {statement}"
    exec(source, scope := {})
    return lambda: scope["run"](**names)


def compare(title, contenders, y):
    """Times and reports the contenders, and returns their medians. Each launch adds 1 to `y`."""
    y.zero_()
    times = interleave(contenders, ROUNDS, between=torch.cuda.synchronize)
    if y.tolist() != [len(contenders) * BATCH * (ROUNDS + 1)] * N:
        raise RuntimeError("not every launch added its 1")
    title = f"{title} on {cukiln.device().name}: median of {ROUNDS} batches of {BATCH}"
    return report(title, times, "us", 1e6 / BATCH)


def tuned_saxpy():
    """Its default key is the arrays' shapes, and its grid depends on `n`."""
    space = {"block": [N // 2, N]}
    return cukiln.tune(SAXPY, "saxpy", space=space, grid=lambda n, block: cukiln.cdiv(n, block))


def forms(x, y):
    """Returns each form of call by its name. The floors are among them."""
    kernel, stream, others = cukiln.jit(SAXPY)["saxpy"], cukiln.Stream(), cukiln.jit(FORMS_SOURCE)
    names = {
        "x": x,
        "y": y,
        "n": N,
        "kernel": kernel,
        "module": others,
        "template": others["generic"],
        "jit": cukiln.jit,
        "source": SAXPY.read_text(),
        "path": SAXPY,
        "launch": kernel.configure(1, N),
        "elsewhere": kernel.configure(1, N, stream=stream),
        "unordered": kernel.configure(1, N, stream=stream, ordered=False),
        "tuned": tuned_saxpy(),
        "one": np.float32(1),
        "count": np.int32(N),
        "params": Params(1.0, x, y, N),
        "named": ParamsTuple(1.0, x, y, N),
        "jax_x": jax.numpy.ones(N, "float32").block_until_ready(),
        **{name: others[name].configure(1, N) for name in ("by_vector", "by_half", "by_struct")},
    }

    def form(statement, most=None, floor=C):
        return Form(written(statement, **names), most, floor)

    return {
        C: Form(c_loop(kernel, x, y)),
        "Python numbers": form("launch(1.0, x, y, n)"),
        "NumPy scalars": form("launch(one, x, y, count)", 1.3),
        "configure(shared_bytes=) at each call": form(
            "kernel.configure(1, n, shared_bytes=1024)(1.0, x, y, n)", 1.4
        ),
        "keywords": form("launch(a=1.0, x=x, y=y, n=n)", 1.3),
        "a float4 tuple": form("by_vector((0.0, 0.0, 0.0, 1.0), x, y, n)", 1.3),
        "a __half number": form("by_half(1.0, x, y, n)", 1.3),
        "a dict, made at each call": form('by_struct({"a": 1.0, "x": x, "y": y, "n": n})', 1.5),
        "a dataclass": form("by_struct(params)", 1.5),
        "a named tuple": form("by_struct(named)", 1.5),
        "a deduced template": form("template[1, n](1.0, x, y, n)", 1.3),
        "the same, looked up at each call": form('module["generic"][1, n](1.0, x, y, n)'),
        "the same, specialized at each call": form(
            "template.specialize(STEP=1)[1, n](1.0, x, y, n)"
        ),
        "a tuned kernel": form("tuned(1.0, x, y, n)", 1.5),
        "the same, with keywords": form("tuned(a=1.0, x=x, y=y, n=n)", 1.5),
        "jit of a str at each call": form('jit(source)["saxpy"][1, n](1.0, x, y, n)', 5),
        "jit of a file at each call": form('jit(path)["saxpy"][1, n](1.0, x, y, n)', 5),
        ORDERED_C: Form(c_loop(kernel, x, y, stream)),
        "another stream than PyTorch's": form("elsewhere(1.0, x, y, n)", 1.2, ORDERED_C),
        "the same, with ordered=False": form("unordered(1.0, x, y, n)"),
        JAX_FLOOR: form("jax_x.__dlpack__(stream=1); launch(1.0, x, y, n)"),
        "a JAX array": form("launch(1.0, jax_x, y, n)", 1.3, JAX_FLOOR),
    }


def compare_forms(x, y):
    by_name = forms(x, y)
    median = compare("Each form of call", {name: form.run for name, form in by_name.items()}, y)
    for name, (_, most, floor) in by_name.items():
        if most:
            ratio = median[name] / median[floor]
            limit(f"{name}: {ratio:.2f}x, at most {most}x, of: {floor}", ratio <= most)


def compare_peers(x, y):
    cupy_x, cupy_y = cupy.from_dlpack(x), cupy.from_dlpack(y)
    kernel = cukiln.jit(SAXPY)["saxpy"]
    gpu = core.Device()
    gpu.set_current()
    core_kernel = core.Program(SAXPY.read_text(), "c++", core.ProgramOptions(arch=f"sm_{gpu.arch}"))
    core_kernel = core_kernel.compile("cubin").get_kernel("saxpy")
    core_head = gpu.default_stream, core.LaunchConfig(grid=1, block=N), core_kernel
    one, count = np.float32(1), np.int32(N)
    raw_kernel = cupy.RawKernel(SAXPY.read_text(), "saxpy")
    tiered = cukiln.jit(f"{SAXPY.read_text()}// a cold key", optimize="tiered")
    switched = tiered["saxpy"].configure(1, N)
    tiered.wait()

    contenders = {
        C: c_loop(kernel, x, y),
        CONFIGURED: batch(kernel.configure(1, N), 1.0, x, y, N),
        "the same, after a tiered switch": batch(switched, 1.0, x, y, N),
        SUBSCRIPT: subscripted(kernel, x, y),
        WITH_CUPY: subscripted(kernel, cupy_x, cupy_y),
        PEERS[1]: batch(core.launch, *core_head, one, x.data_ptr(), y.data_ptr(), count),
        CUPY: batch(raw_kernel, (1,), (N,), (one, cupy_x, cupy_y, count)),
        PEERS[2]: batch(triton_saxpy[(1,)], 1.0, x, y, N, N),
    }
    median = compare("One launch", contenders, y)
    limit("configure: at most 1.15x the C loop", median[CONFIGURED] <= 1.15 * median[C])
    limit("[grid, block]: faster than every peer", median[SUBSCRIPT] < min(map(median.get, PEERS)))
    limit("CuPy arrays: faster than CuPy", median[WITH_CUPY] < median[CUPY])


def main():
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda")
    compare_peers(x, y)
    compare_forms(x, y)


if __name__ == "__main__":
    main()
