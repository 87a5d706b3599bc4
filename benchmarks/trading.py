"""The trading example: its collectors against eager PyTorch, and what tuning and compiling do."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples/trading"))

import subprocess

import torch
from trading import gpu, kernels
from trading.agents import new_agent
from trading.algorithms import ALGORITHMS
from trading.collector import Collector
from trading.features import WARM_UP
from trading.market import Market
from trading.synthetic import generate

import cukiln
from benchmarks import eager_rollout
from benchmarks.harness import interleave, limit, report, seconds_of

BARS = 200_000
NETWORKS = [{}, {"hidden": 256, "branching": True, "order_flow": True}]
MAIN_ESTIMATES = {"dqn": "returns", "ppo": "advantages"}
PREPARE = """
import sys, time
sys.path.append(sys.argv[1])
from trading import algorithms, kernels
started = time.perf_counter()
compiled = kernels.prepare([algorithms.ALGORITHMS["dqn"].architecture])
print(compiled, time.perf_counter() - started)"""


def time_compile():
    print("\nThe default specialisation, in a new process each time")
    command = [sys.executable, "-c", PREPARE, kernels.CUDA.parents[1]]
    cold, warm = (subprocess.check_output(command, text=True).split() for _ in range(2))
    for name, (compiled, seconds) in {"empty cache": cold, "again": warm}.items():
        print(f"  {name:12} {compiled} compiled in {float(seconds):.2f} s")
    limit("a cold compile in under 30 s", int(cold[0]) > 0 and float(cold[1]) < 30)
    limit("a second run compiles nothing", int(warm[0]) == 0)


def seconds_until_done(work):
    return seconds_of(lambda: (work(), torch.cuda.synchronize()))


def time_collector(settings, *, peers):
    architecture = settings.architecture
    market = Market.from_bars(generate(BARS, 0), settings)
    agent = new_agent(settings, gpu.generator(0))
    rollout = agent.plan(settings.total_rounds, range(WARM_UP, BARS - settings.steps))

    def fused(variants, *, tuned=False):
        collector = Collector(kernels.Kernels(architecture, variants), market)
        if tuned:
            tuning = collector.tune(agent.weights, rollout)
            print(f"\n{tuning!r}, in {tuning.seconds:.1f} s")
        return lambda: collector.collect(agent.weights, rollout)

    def eager():
        peer = getattr(eager_rollout, architecture.algorithm)
        return peer(market, settings, agent.weights, rollout.randomness)

    contenders = {"tuned": fused(kernels.VARIANTS, tuned=True), "untuned": fused(kernels.VARIANTS)}
    if peers:
        contenders["untuned, with float4 loads"] = fused([kernels.FLOAT4])
        actions, estimates = eager()
        with cukiln.capture() as graph:
            eager()
        contenders |= {"eager PyTorch": eager, "the same, replayed as a graph": graph.replay}
    torch.cuda.synchronize()
    times = interleave(contenders, 7, measure=seconds_until_done)
    medians = report(
        f"{settings.episodes:,} episodes of 500 steps, {architecture}", times, "ms", 1e3
    )
    if not peers:
        return

    # PyTorch's sums round differently from the kernel's, which settles some near ties otherwise.
    own_estimates = getattr(rollout.estimates, MAIN_ESTIMATES[architecture.algorithm])
    same = (actions == rollout.episodes.actions).float().mean().item()
    gap = (estimates - own_estimates).abs().median().item()
    print(f"  {same:.1%} of the actions are the same, and the median estimate is {gap:.1e} apart")
    limit("both play the same episodes", same > 0.9 and gap < 0.01)
    limit("tuned, 10 times as fast as eager", medians["eager PyTorch"] >= 10 * medians["tuned"])


if __name__ == "__main__":
    print(cukiln.device().name)
    time_compile()
    for defaults in ALGORITHMS.values():
        time_collector(defaults, peers=False)
        for flags in NETWORKS:
            time_collector(defaults.with_flags({"episodes": 4096, **flags}), peers=True)
