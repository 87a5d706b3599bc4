"""How closely `cukiln.bench` agrees with PyTorch's profiler, which reads the times from CUPTI."""

import statistics
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

import cukiln
from benchmarks.harness import limit

SOURCE = """
__global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}
__global__ void copy(const float4* x, float4* y) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  y[i] = x[i];
}
"""
RUNS = 30


def profiled(work, before):
    """Returns the median of the work's one kernel, in seconds."""
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        for _ in range(RUNS):
            before()
            work()
        torch.cuda.synchronize()
    events = (event for event in recording.events() if "Fill" not in event.name)
    return statistics.median(event.device_time for event in events if event.device_time) / 1e6


def cases():
    module = cukiln.jit(SOURCE)
    for cycles in (2_000, 20_000, 200_000, 2_000_000, 20_000_000):
        yield f"a spin of {cycles:,} cycles", partial(module["spin"][132, 256], cycles), False
    for megabytes, cold in (
        (8, False),
        (16, False),
        (16, True),
        (32, False),
        (256, False),
        (4096, False),
    ):
        x, y = torch.randn(2, megabytes << 18, device="cuda")
        copy = partial(module["copy"][x.numel() // 1024, 256], x, y)
        yield f"a copy of {megabytes:,} MB{', cold' * cold}", copy, cold
    for size in (2048, 8192):
        x = torch.randn(size, size, device="cuda")
        yield f"PyTorch's softmax of {size} x {size}", partial(torch.softmax, x, 1), False


def main():
    print(f"\nbench, and then the profiler, on {cukiln.device().name}")
    everything = list(cases())
    timings = [cukiln.bench(work, cold=cold) for _, work, cold in everything]
    flush = torch.empty(
        2 * torch.cuda.get_device_properties().L2_cache_size, dtype=torch.uint8, device="cuda"
    )
    errors = []
    for (name, work, cold), timing in zip(everything, timings, strict=True):
        reference = profiled(work, flush.zero_ if cold else tuple)
        error = timing.median / reference - 1
        errors += [abs(error)] * (reference >= 10e-6)
        print(f"  {name:34} {reference * 1e6:10.2f} us {error:+6.1%}  {timing}")
    limit(
        f"from 10 us on, they differ by at most {max(errors):.1%}, within 5%", max(errors) <= 0.05
    )


if __name__ == "__main__":
    main()
