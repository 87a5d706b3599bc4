"""The examples' kernels, as cases for sanitize.py, which seeds PyTorch and defaults it to the GPU.

The sizes are meant to keep an H100 busy for 0.2 to 5 ms. Kernels that take only microseconds at any
size that their program allows are left out: what sanitizing costs them is the cost of `empty`.
"""

import importlib.util
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import cukiln
from benchmarks.harness import SAXPY
from cukiln import cdiv

EXAMPLES = Path(__file__).parents[1] / "examples"
N = 2**27
sys.path += [str(EXAMPLES / name) for name in ("alp", "lennard_jones", "lomb_scargle", "trading")]


def clock_ticks(count):
    """Returns an array for a kernel's readings of `clock()`, which is left out of comparisons."""
    ticks = torch.zeros(count, dtype=torch.int64)
    ticks.holds_clock_ticks = True
    return ticks


def cutlass_folder():
    return Path(importlib.util.find_spec("cutlass_library").origin).parent / "source"


def empty():
    kernel = cukiln.jit("__global__ void empty(float* x) {}")["empty"]
    return partial(kernel[1, 1], torch.zeros(1))


def saxpy():
    kernel = cukiln.jit(SAXPY)["saxpy"]
    return partial(kernel[N // 256, 256], 2.0, torch.randn(N), torch.randn(N), N)


def gemm(n=2048):
    tiles = {"block_size_x": 16, "block_size_y": 16, "ROWS": 8, "COLUMNS": 8, "DEPTH": 16}
    kernel = cukiln.jit(SAXPY.with_name("gemm.cu"), defines=tiles)["gemm"]
    return partial(kernel[(n // 128, n // 128), (16, 16)], *torch.randn(3, n, n), n)


def blur():
    kernel = cukiln.jit(EXAMPLES / "blur.cu")["blur<4>"]
    return partial(kernel[N // (4 * 512), 512], torch.randn(N), torch.zeros(N), N)


def smooth():
    kernel = cukiln.jit(EXAMPLES / "smooth.cu", defines={"BLOCK": 256, "RADIUS": 8})["smooth"]
    return partial(kernel[N // 256, 256], 2.0, torch.randn(N), torch.zeros(N), N)


def wheel_axpy():
    kernel = cukiln.jit(EXAMPLES / "wheel/kernels/axpy.cu", defines={"ITEMS": 4})["axpy"]
    return partial(kernel[N // (4 * 256), 256], 2.0, torch.randn(N), torch.randn(N), N)


def cargo_scale():
    kernel = cukiln.jit(EXAMPLES / "cargo/kernels/scale.cu")["scale"]
    return partial(kernel[N // 256, 256], torch.arange(N, dtype=torch.int32), N)


def softmax(rows=16384, columns=4096):
    kernel = cukiln.jit(EXAMPLES / "softmax.cu")["softmax"]
    return partial(kernel[rows, 32], *torch.randn(2, rows, columns), columns)


def cute_transpose(n=8192):
    module = cukiln.jit(EXAMPLES / "cute_transpose.cu", include_dirs=[cutlass_folder() / "include"])
    return partial(module["transpose"][(n // 32, n // 32), 256], *torch.randn(2, n, n), n, n)


def rms_norm(backward, rows=32768, columns=4096):
    module = cukiln.jit(EXAMPLES / "rms_norm/rms_norm.cu")
    x, y, grad_x = torch.randn(3, rows, columns, dtype=torch.bfloat16)
    weight, scale = torch.rand(columns) + 0.5, torch.ones(rows)
    if backward:
        launch = module["rms_norm_backward<__nv_bfloat16>"][rows, 512]
        return partial(launch, y, x, weight, scale, grad_x, torch.zeros(columns), columns)
    return partial(module["rms_norm<__nv_bfloat16>"][rows, 512], x, weight, 1e-6, y, scale, columns)


def alp_decode(copies=100):
    """Decodes 10^8 prices. They are copies of 10^6, since NumPy is slow to encode them."""
    from columns import prices
    from encoder import GROUP, VECTOR, encode, starts

    column = encode(prices(10 * GROUP, np.random.default_rng(0)))
    headers, *rest = (np.tile(array, copies) for array in column)
    headers["first_word"] = starts(headers["width"].astype(np.int64) * (VECTOR // 64))
    headers["first_exception"] = starts(headers["exceptions"])
    inputs = map(torch.as_tensor, [headers.view(np.uint8), *rest])
    n, kernel = len(headers) * VECTOR, cukiln.jit(EXAMPLES / "alp/alp.cu")["decode"]
    return partial(kernel[len(headers), 128], *inputs, torch.zeros(n, dtype=torch.float64), n)


def alp_copy(pairs=10**8 // 2):
    launch = cukiln.jit(EXAMPLES / "alp/alp.cu")["copy"][cdiv(pairs, 128), 128]
    return partial(launch, *torch.randn(2, pairs, 2, dtype=torch.float64), pairs)


def lennard_jones(energy):
    """Takes the most particles that the program allows, which is 16,384."""
    import liquid

    program = runpy.run_path(str(EXAMPLES / "lennard_jones/run.py"))
    source = program["source"](program["FORCE"], program["POTENTIAL"])
    module = cukiln.jit(source, defines={"CUTOFF": liquid.CUTOFF})
    x, v, box = liquid.crystal(16)
    x, v, n = torch.as_tensor(x + 0.05 * v), torch.as_tensor(v), len(x)
    if energy:
        return partial(module["energy"][n // 4, 128], x, v, x.new_zeros(n), n, box)
    return partial(module["force_and_kick"][n // 4, 128], x, v, x.new_zeros(n, 3), n, box, 0.002)


def lomb_scargle(real, dtype, samples=1000, n=10**6):
    import star

    t, y = star.observe(samples)
    high = t.astype(dtype)
    *series, frequencies, power = (
        torch.as_tensor(array.astype(dtype))
        for array in (high, t - high, y, star.frequencies(n), np.zeros(n))
    )
    kernel = cukiln.jit(EXAMPLES / "lomb_scargle/lomb_scargle.cu")[f"periodogram<{real}>"]
    return partial(kernel[cdiv(n, 128), 128], *series, samples, frequencies, power, n)


def trading_collect(variant, bars=20_000):
    from trading import agents, algorithms, collector, features, gpu, kernels, market, synthetic

    settings = algorithms.ALGORITHMS["dqn"].with_flags({"episodes": 4096, "steps": 100})
    prices = market.Market.from_bars(synthetic.generate(bars, 0), settings)
    loaded = kernels.Kernels(settings.architecture, [getattr(kernels, variant)])
    agent = agents.new_agent(settings, gpu.generator(0))
    rollout = agent.plan(settings.total_rounds, range(features.WARM_UP, bars - settings.steps))
    return partial(collector.Collector(loaded, prices).collect, agent.weights, rollout)


def trading_metrics(windows=4096, steps=500):
    from trading.kernels import configure_metrics
    from trading.results import Metrics

    returns, exposures = 1e-3 * torch.randn(windows, steps), torch.rand(windows, steps)
    actions = torch.randint(3, (windows, steps), dtype=torch.uint8)
    table = torch.zeros(windows, len(Metrics._fields), dtype=torch.float64)
    return partial(configure_metrics(windows), returns, actions, exposures, steps, table)


CASES = {
    "saxpy": saxpy,
    "gemm": gemm,
    "blur": blur,
    "smooth": smooth,
    "softmax": softmax,
    "cute_transpose": cute_transpose,
    "rms_norm": partial(rms_norm, backward=False),
    "rms_norm_backward": partial(rms_norm, backward=True),
    "wheel_axpy": wheel_axpy,
    "cargo_scale": cargo_scale,
    "alp_decode": alp_decode,
    "alp_copy": alp_copy,
    "lennard_jones_force": partial(lennard_jones, energy=False),
    "lennard_jones_energy": partial(lennard_jones, energy=True),
    "lomb_scargle_float": partial(lomb_scargle, "float", np.float32),
    "lomb_scargle_double": partial(lomb_scargle, "double", np.float64),
    "trading_collect_tma": partial(trading_collect, "TMA"),
    "trading_collect_float4": partial(trading_collect, "FLOAT4"),
    "trading_metrics": trading_metrics,
}
