"""Compiles, tunes and loads the kernels, through cukiln's cache."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cukiln
from trading.architecture import Architecture

CUDA = Path(__file__).with_name("cuda")
WARP_SIZE = 32
MAX_WINDOW = 4096  # the most returns that one block sorts

TMA = cukiln.Variant("tma", when="target >= sm_90 and toolkit >= 12.8")
FLOAT4 = cukiln.Variant("float4", defines={"DISABLE_TMA": 1})
VARIANTS = (TMA, FLOAT4)

# A launch shape is a block's warps, each of which plays one episode, and its shared memory. Every
# supported GPU has 99 KiB. The other sizes are a quarter of an H100's, an A100's and an H100's.
LAUNCH_SHAPES = {"WARPS": (16, 4, 8, 32), "SHARED_KIB": (99, 55, 163, 227)}
DEFAULT_SHAPE = {name: values[0] for name, values in LAUNCH_SHAPES.items()}
FULL_GPU = 2**14  # episodes. Larger batches share this one's winner, which keeps a search small

# A thread may have only 64 registers, and the collector keeps a few values past those on its
# stack. An array that fell into local memory would break this budget.
BUDGETS = {"max_spill_bytes": 128, "max_stack_bytes": 64}

Job = dict[str, Any]
METRICS_JOB: Job = {
    "source": CUDA / "metrics.cu",
    "defines": {"MAX_STEPS": MAX_WINDOW},
    "max_spill_bytes": 0,
    "max_stack_bytes": 0,
}


def agent_job(
    architecture: Architecture,
    variants: Sequence[cukiln.Variant] = VARIANTS,
    shape: Mapping[str, int] = DEFAULT_SHAPE,
) -> Job:
    source, defines = CUDA / f"{architecture.algorithm}.cu", {**architecture.defines, **shape}
    return {"source": source, "defines": defines, "variants": variants, **BUDGETS}


def prepare(architectures: Iterable[Architecture]) -> int:
    """Puts these specialisations in the cache, in parallel. Returns the number of compiles."""
    jobs = [METRICS_JOB, *map(agent_job, dict.fromkeys(architectures))]
    return sum(not build.cached for build in cukiln.compile_many(jobs))


class Kernels:
    """The kernels of one specialisation and one launch shape, loaded on the current GPU."""

    def __init__(
        self,
        architecture: Architecture,
        variants: Sequence[cukiln.Variant] = VARIANTS,
        shape: Mapping[str, int] = DEFAULT_SHAPE,
    ) -> None:
        self.architecture, self.variants, self._shape = architecture, variants, shape
        self._module = cukiln.jit(**agent_job(architecture, variants, shape))
        self.variant = self._module.variant
        _, windows = self._module["open_accounts"].info.parameters
        self.account_bytes = {field.name: field.item_size for field in windows.fields}["accounts"]

    def configure(self, name: str, episodes: int) -> cukiln.Launch:
        """Returns a launch of the named kernel, with one warp for each episode."""
        warps, runs_network = self._shape["WARPS"], name in ("collect", "forward")
        shared_bytes = runs_network * self._shape["SHARED_KIB"] * 1024
        return self._module[name].configure(
            cukiln.cdiv(episodes, warps), warps * WARP_SIZE, shared_bytes=shared_bytes
        )


def tunable_collector(
    architecture: Architecture, variants: Sequence[cukiln.Variant] = VARIANTS
) -> cukiln.TunedKernel:
    """Returns the kernel `collect`, which finds its own launch shape."""
    return cukiln.tune(
        **agent_job(architecture, variants, shape={}),
        kernel="collect",
        space=LAUNCH_SHAPES,
        grid=lambda count, WARPS: cukiln.cdiv(count, WARPS),
        block=lambda WARPS: WARPS * WARP_SIZE,
        shared_bytes=lambda SHARED_KIB: SHARED_KIB * 1024,
        key=lambda count: min(count, FULL_GPU),
        tolerance=0,  # so that a run's result does not depend on which shape wins
    )


def configure_metrics(windows: int) -> cukiln.Launch:
    """Returns a launch of the metrics kernel, with one block for each window."""
    kernel = cukiln.jit(**METRICS_JOB)["measure"]
    return kernel.configure(windows, 512)
