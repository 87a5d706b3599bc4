"""Growth of host and device memory over many launches, many calls and many modules."""

import gc
import itertools
import os
import sys
from pathlib import Path

import cupy
import jax
import numpy as np
import torch

import cukiln
from benchmarks.function import function, operator
from benchmarks.harness import SAXPY, limit
from benchmarks.launch import FORMS_SOURCE, Params
from cukiln.memo import MOST_REMEMBERED

N = 256
# The allocators round to pages and pools; a leak of one byte a launch would exceed this.
HOST_NOISE = 512 << 10


def usage():
    torch.cuda.synchronize()
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    free, total = torch.cuda.mem_get_info()
    return resident, total - free, sys.getallocatedblocks()


def measure(title, step, count):
    for _ in range(count // 5):  # until the driver's queues and pools have their full size
        step()
    before = usage()
    for _ in range(count):
        step()
    host, device, objects = (end - start for end, start in zip(usage(), before, strict=True))
    print(f"\n{count:,} {title}\n  host {host:+,} B, device {device:+,} B, objects {objects:+}")
    limit("no growth", host < HOST_NOISE and device <= 0)


def main():
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda")
    cupy_x, cupy_y = cupy.from_dlpack(x), cupy.from_dlpack(y)
    kernel = cukiln.jit(SAXPY)["saxpy"]
    elsewhere = kernel.configure(1, N, stream=cukiln.Stream())
    measure("launches with torch tensors", lambda: kernel[1, N](1.0, x, y, N), 1_000_000)
    measure("launches with CuPy arrays", lambda: kernel[1, N](1.0, cupy_x, cupy_y, N), 1_000_000)
    measure("launches on another stream", lambda: elsewhere(1.0, x, y, N), 200_000)
    by_struct = cukiln.jit(FORMS_SOURCE)["by_struct"]
    jax_x = jax.numpy.ones(N, "float32")

    def other_forms():
        kernel.configure(1, N, shared_bytes=16)(np.float32(1), x, n=np.int64(N), y=y)
        by_struct[1, N]({"a": 1.0, "x": x, "y": y, "n": N})
        by_struct[1, N](Params(1.0, x, y, N))

    measure("rounds of keywords, scalars and structs", other_forms, 300_000)
    measure("launches with a JAX array", lambda: kernel[1, N](1.0, jax_x, y, N), 100_000)
    scale, jitted = function("scale"), jax.jit(function("twice"))
    scale_op, lengths = operator("scale"), itertools.count()
    whole, weight = torch.ones(1 << 16, device="cuda"), x.clone().requires_grad_()
    measure("calls of a function, in PyTorch", lambda: scale(2.0, x), 1_000_000)
    measure("calls of a function, through torch.ops", lambda: scale.torch_op(2.0, x), 1_000_000)
    measure("calls of a custom_op", lambda: scale_op(2.0, x), 1_000_000)
    measure("calls of a function, for autograd", lambda: scale(2.0, weight), 100_000)
    measure("calls of a function, in CuPy", lambda: scale(2.0, cupy_x), 1_000_000)
    measure("calls of a function, under jax.jit", lambda: jitted(jax_x), 1_000_000)
    measure(
        "calls of a function, each with a new shape",
        lambda: scale(2.0, whole[: next(lengths)]),
        50 * MOST_REMEMBERED,
    )
    measure(
        "modules loaded, run and dropped",
        lambda: cukiln.jit(SAXPY)["saxpy"][1, N](1.0, x, y, N),
        2000,
    )


if __name__ == "__main__":
    main()
