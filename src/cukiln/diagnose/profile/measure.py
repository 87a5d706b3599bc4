"""Compiles a source once, past the cache, and says where the time and the code went."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from cukiln import progress
from cukiln.binary.elf import read_elf
from cukiln.binary.region import Region
from cukiln.builder.choosing import choose_anew
from cukiln.builder.miss import Miss
from cukiln.builder.order import Task
from cukiln.builder.routes import by_best_route
from cukiln.builder.source import Lookup
from cukiln.compiler import usage
from cukiln.compiler.attempt import Attempt, Reply
from cukiln.compiler.deadline import starting_now
from cukiln.compiler.job import Job, traced
from cukiln.compiler.mirror import mirror, scratch_folder
from cukiln.compiler.pipeline import cubin_of, on_its_route, settle
from cukiln.diagnose.profile import advice
from cukiln.diagnose.profile.advice import Advice
from cukiln.diagnose.profile.hotspots import Hotspot, Loop, attribute
from cukiln.diagnose.profile.parsing import ParseCost, parse_costs
from cukiln.diagnose.profile.sources import Sources, restore_names
from cukiln.diagnose.profile.stages import read_stages
from cukiln.errors import CompileError, CompileTimeoutError

# A part of a compile is worth curing if it takes both this long and this share of the time.
_SLOW_SECONDS = 1.0
_SLOW_SHARE = 0.25
_SLOW_EVEN_FOR_NVCC_SECONDS = 3.0  # whose own headers can take a second, with no line to blame


@dataclass(frozen=True)
class Profile:
    """Where one compile's time went, and where its code came from. Lists have the largest first.

    `stages` has the seconds of `parse`, `optimize` and `assemble`. `bottleneck` is `parsing` or
    `code`, or None if the compile is fast. If the full build was `stopped_after` its timeout, all
    else is of a `quick` one. `instructions` are PTX's, and `code_bytes` are of machine code.
    `registers` and `spill_bytes` are those of the kernel that has most.
    """

    target: str
    compiler: str
    toolkit: str
    quick: bool
    stopped_after: float | None
    seconds: float
    stages: Mapping[str, float]
    bottleneck: str | None
    instructions: int
    code_bytes: int
    registers: int
    spill_bytes: int
    hotspots: tuple[Hotspot, ...] = field(repr=False)
    loops: tuple[Loop, ...] = field(repr=False)
    library_calls: tuple[Hotspot, ...] = field(repr=False)
    parsing: tuple[ParseCost, ...] = field(repr=False)
    advice: tuple[Advice, ...] = field(repr=False)


class _Run(NamedTuple):
    job: Job
    attempt: Attempt
    reply: Reply
    stages: dict[str, float]


def profile_of(task: Task) -> Profile:
    return by_best_route(task, _with_its_compiler)[0]


def _with_its_compiler(task: Task) -> Profile:
    (request,), timeout = task.order.sources, task.terms.timeout
    job = Miss(Lookup(request, choose_anew(task.order, task.goal)), starting_now(timeout)).job
    return on_its_route(job, lambda routed: _profile(routed, timeout))


def _profile(job: Job, timeout: float | None) -> Profile:
    request = job.request
    try:
        run, stopped_after = _compile(traced(job, quick=request.quick), timeout), None
    except CompileTimeoutError as error:
        run, stopped_after = _stand_in(job, timeout, error), timeout
    seconds = sum(run.stages.values())
    costs = _parse_costs(run, timeout)
    parsing = run.stages.get("parse", sum(it.seconds for it in costs))
    code = attribute(run.reply.ptx.decode(errors="replace"), Sources(run.job))
    cures: dict[str, list[Advice]] = {}
    if stopped_after or _is_slow(seconds - parsing, seconds):
        cures["code"] = advice.for_code(code, is_stand_in=bool(stopped_after))
    if costs or parsing >= max(_SLOW_EVEN_FOR_NVCC_SECONDS, seconds / 2):
        cures["parsing"] = advice.for_parsing(costs)
    causes = sorted(cures, reverse=not stopped_after and parsing > seconds / 2)
    cubin = cubin_of(run.job, run.attempt, run.reply)
    kernels = usage.with_spills({it.symbol: it for it in cubin.kernels}, run.reply.log).values()
    return Profile(
        target=str(run.attempt.target),
        compiler=job.toolkit.compiler,
        toolkit=str(job.toolkit.version),
        quick=run.job.request.quick,
        stopped_after=stopped_after,
        seconds=seconds,
        stages=run.stages,
        bottleneck=next(iter(causes), None),
        instructions=code.instructions,
        code_bytes=_code_bytes(run.reply.code),
        registers=max((it.registers for it in kernels), default=0),
        spill_bytes=max((it.spill_bytes or 0 for it in kernels), default=0),
        hotspots=code.hotspots,
        loops=code.loops,
        library_calls=code.library_calls,
        parsing=costs,
        advice=tuple(it for cause in causes for it in cures[cause]),
    )


def _compile(job: Job, timeout: float | None) -> _Run:
    title = f"Profiling {'a quick build of ' if job.request.quick else ''}{job.request.name}"
    with progress.showing(title), mirror(job) as root, scratch_folder() as folder:
        deadline = starting_now(timeout)
        attempt = Attempt(job.target, unsure=job.unsure, trace_in=folder)
        try:
            attempt, reply = settle(job, attempt, root, deadline)
        except CompileError as error:
            restore_names(error, job)
            raise
        stages = read_stages(Path(folder)) or {"compile": time.monotonic() - deadline.started}
    return _Run(job, replace(attempt, trace_in=""), reply, stages)


def _stand_in(job: Job, timeout: float | None, stopped: CompileTimeoutError) -> _Run:
    """A quick build still shows what is inlined where, and which loops ask to be unrolled."""
    if job.request.quick or not job.can_be_quick:
        evidence = "No quicker build can stand in for it."
    else:
        with contextlib.suppress(CompileTimeoutError):
            return _compile(traced(job, quick=True), timeout)
        evidence = "So was a quick build. If the limit is generous, parsing is the likely cause."
    raise CompileTimeoutError(
        stopped.summary, cause=stopped.cause, evidence=evidence, fix="raise the timeout"
    ) from None


def _parse_costs(run: _Run, timeout: float | None) -> tuple[ParseCost, ...]:
    """As many as are found in time, if parsing is slow or may be."""
    costs: list[ParseCost] = []
    seconds = sum(run.stages.values())
    if _is_slow(run.stages.get("parse", seconds), seconds):
        title = f"Timing the includes of {run.job.request.name}"
        with progress.showing(title), contextlib.suppress(CompileTimeoutError):
            for cost in parse_costs(run.job, run.attempt, starting_now(timeout)):
                costs.append(cost)
    return tuple(sorted(costs, key=lambda it: -it.seconds))


def _is_slow(part: float, whole: float) -> bool:
    return part >= max(_SLOW_SECONDS, _SLOW_SHARE * whole)


def _code_bytes(cubin: bytes) -> int:
    return sum(
        it.size for it in read_elf(Region.of(cubin)).sections if it.name.startswith(".text.")
    )
