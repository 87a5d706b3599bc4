"""The trading example: its collector against eager PyTorch, and what compiling it costs."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples/trading"))

import subprocess

import torch
from trading import gpu, kernels
from trading.architecture import Architecture
from trading.collector import Chance, Collector, Episodes
from trading.features import WARM_UP
from trading.market import Market
from trading.network import first_weights
from trading.settings import Settings
from trading.synthetic import generate

import cukiln
from benchmarks import eager_rollout
from benchmarks.harness import interleave, report, seconds_of, target

BARS, EPSILON = 200_000, 0.05
NETWORKS = [Architecture(), Architecture(hidden=256, branching=True, order_flow=True)]
PREPARE = """
import sys, time
sys.path.append(sys.argv[1])
from trading import architecture, kernels
started = time.perf_counter()
compiled = kernels.prepare([architecture.Architecture()])
print(compiled, time.perf_counter() - started)"""


def compiling():
    print("\nThe default specialisation, in a new process each time")
    command = [sys.executable, "-c", PREPARE, kernels.CUDA.parents[1]]
    cold, warm = (subprocess.check_output(command, text=True).split() for _ in range(2))
    for name, (compiled, seconds) in {"empty cache": cold, "again": warm}.items():
        print(f"  {name:12} {compiled} compiled in {float(seconds):.2f} s")
    target("a cold compile in under 30 s", int(cold[0]) > 0 and float(cold[1]) < 30)
    target("a second run compiles nothing", int(warm[0]) == 0)


def waited(work):
    return seconds_of(lambda: (work(), torch.cuda.synchronize()))


def collecting(architecture):
    settings = Settings(architecture, episodes=4096, steps=500)
    market, generator = Market.of(generate(BARS, 0), settings), gpu.generator(0)
    weights = first_weights(architecture, generator).bfloat16()
    chance = Chance.draw(settings, range(WARM_UP, BARS - settings.steps), generator)
    episodes = Episodes.empty(architecture, settings.episodes, settings.steps)

    def fused(variant):
        collector = Collector(kernels.Kernels(architecture, [variant]), market, settings)
        return lambda: collector.collect(weights, chance, EPSILON, episodes)

    def eager():
        return eager_rollout.rollout(market, settings, weights, chance, EPSILON)

    chosen = kernels.Kernels(architecture).variant
    variants = [it for it in kernels.VARIANTS if it.name in (chosen, "float4")]
    contenders = {f"collector, {it.name}": fused(it) for it in variants}
    theirs = eager()
    with cukiln.capture() as graph:
        eager()
    contenders |= {"eager PyTorch": eager, "the same, replayed as a graph": graph.replay}
    torch.cuda.synchronize()
    times = interleave(contenders, 7, measure=waited)
    medians = report(f"4,096 episodes of 500 steps, {architecture}", times, "ms", 1e3)

    # PyTorch rounds a layer three times and the kernel once, which settles near ties differently.
    same = (theirs.actions == episodes.actions).float().mean().item()
    gap = (theirs.returns - episodes.returns).abs().median().item()
    print(f"  {same:.1%} of the actions are the same, and the median return is {gap:.1e} apart")
    target("both play the same episodes", same > 0.9)
    target(
        "10 times as fast as eager",
        medians["eager PyTorch"] >= 10 * medians[f"collector, {chosen}"],
    )


if __name__ == "__main__":
    print(cukiln.device().name)
    compiling()
    for each in NETWORKS:
        collecting(each)
