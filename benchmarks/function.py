"""The host's cost of calling a function on a small array, beside each framework's own `x * 2`."""

import cupy
import jax
import torch

import cukiln
from benchmarks.harness import interleave, limit, report
from cukiln.interop.torch import custom_op

N, BATCH, ROUNDS = 256, 200, 101
SOURCE = """
#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
__global__ void twice(const float* x, float* y, int n) { EACH y[i] = 2 * x[i]; }
template <class T> __global__ void scale(T a, const T* x, T* y, int n) { EACH y[i] = a * x[i]; }
template <class T>
__global__ void product(const T* x, const T* w, T* y, int n) { EACH y[i] = x[i] * w[i]; }
"""
LAUNCH = {"outputs": {"y": lambda x: x.shape}, "grid": lambda n: (n + 255) // 256, "block": 256}


def function(name):
    kernel = cukiln.jit(SOURCE)[name]
    return cukiln.function(kernel, derived={"n": lambda x: x.size}, name=f"bench::{name}", **LAUNCH)


def operator(name):
    kernel = cukiln.jit(SOURCE)[name]
    return custom_op(f"bench::{name}_op", kernel, derived={"n": lambda x: x.numel()}, **LAUNCH)


def compare(title, calls, wait):
    """Times each call, which is a function, its arguments and the most that it may cost."""

    def batch(call, arguments):
        def run():
            for _ in range(BATCH):
                call(*arguments)

        return run

    batches = {name: batch(call, arguments) for name, (call, arguments, _) in calls.items()}
    medians = report(title, interleave(batches, ROUNDS, between=wait), "us", 1e6 / BATCH)
    baseline = next(iter(medians.values()))
    for name, (_, _, most) in calls.items():
        if most:
            limit(f"{name}: at most {most}x", medians[name] <= most * baseline)


def by_hand():
    """Returns the least that Python can do, and the same behind PyTorch's dispatcher."""
    kernel = cukiln.jit(SOURCE)["twice"]

    def twice(x):
        y, n = torch.empty_like(x), x.numel()
        kernel[(n + 255) // 256, 256](x, y, n)
        return y

    torch.library.define("bench::by_hand", "(Tensor x) -> Tensor")
    torch.library.impl("bench::by_hand", "cuda", twice)
    return twice, torch.ops.bench.by_hand


def main():
    twice, scale, product = map(function, ("twice", "scale", "product"))
    x, (plain, dispatched) = torch.ones(N, device="cuda"), by_hand()
    calls = {
        "torch.mul(x, 2)": (torch.mul, (x, 2), None),
        "torch.mul(x, x)": (torch.mul, (x, x), None),
        "allocate and launch, by hand": (plain, (x,), None),
        "function": (twice, (x,), 1.1),
        "function, a template with a number": (scale, (2.0, x), 1.1),
        "function, a template with two tensors": (product, (x, x), 1.1),
        "by hand, through torch.ops": (dispatched, (x,), None),
        "function, through torch.ops": (torch.ops.bench.twice, (x,), 1.5),
        "function, a template, through torch.ops": (torch.ops.bench.scale, (2.0, x), 1.5),
        "custom_op": (operator("twice"), (x,), 1.5),
        "custom_op, a template": (operator("scale"), (2.0, x), 1.5),
    }
    compare("PyTorch, with no gradient", calls, torch.cuda.synchronize)
    with torch.inference_mode():
        compare("PyTorch, in inference mode", calls, torch.cuda.synchronize)

    x = jax.numpy.ones(N, "float32")
    calls = {
        "jitted x * 2": (jax.jit(lambda x: x * 2), (x,), None),
        "jitted function": (jax.jit(twice), (x,), 1.2),
        "jitted function, a template": (jax.jit(lambda x: scale(2.0, x)), (x,), 1.2),
        "function, outside jit": (twice, (x,), None),
    }
    compare("JAX", calls, lambda: (x * 2).block_until_ready())

    x = cupy.ones(N, "float32")
    calls = {"cupy.multiply": (cupy.multiply, (x, 2), None), "function": (twice, (x,), None)}
    compare("CuPy", calls, cupy.cuda.Device().synchronize)


if __name__ == "__main__":
    main()
