"""Many builds at once. Threads only coordinate: each compiler runs in a process of its own."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed

from cukiln import progress
from cukiln.builder import choosing
from cukiln.builder.order import MissError, Task
from cukiln.builder.produce import produce
from cukiln.compiler.build import Build
from cukiln.errors import CompileError, Error

_MOST_IN_FLIGHT = 256  # each holds a lock file open


def produce_all(
    tasks: Sequence[Task], title: str, executor: Executor | None = None, jobs: int | None = None
) -> list[Build | Error]:
    """Each one's build, or its error. `jobs` is how many run at a time."""
    if not all(it.terms.in_batch for it in tasks):
        choosing.forget_choices()
        tasks = [it.on(in_batch=True) for it in tasks]
    results: dict[int, Build | Error] = {}
    for index, task in enumerate(tasks):
        try:
            results[index] = _outcome(task.on(cached_only=True))
        except MissError:
            continue
    missed = [index for index in range(len(tasks)) if index not in results]
    cancelled = threading.Event()
    threads = ThreadPoolExecutor(jobs or (_MOST_IN_FLIGHT if executor else _cores()), "cukiln")
    with progress.showing(title, len(missed), after=0.5) as tally:
        try:
            indexes = {
                threads.submit(_outcome, tasks[it].on(cancelled=cancelled, executor=executor)): it
                for it in missed
            }
            for future in as_completed(indexes):
                results[indexes[future]] = future.result()
                tally.done += 1
        finally:
            cancelled.set()
            threads.shutdown(cancel_futures=True)
    return [results[index] for index in range(len(tasks))]


def all_or_error(tasks: Sequence[Task], results: Sequence[Build | Error]) -> list[Build]:
    """For one source on several targets. The error says what is wrong where, each thing once."""
    builds = [it for it in results if isinstance(it, Build)]
    errors: dict[str, CompileError] = {}
    for task, result in zip(tasks, results, strict=True):
        if isinstance(result, CompileError) and result.diagnostics:
            errors[str(task.goal)] = result
        elif isinstance(result, Error):
            raise result
    if not errors:
        return builds
    from cukiln.compiler.messages import fold_targets

    first = next(iter(errors.values()))
    fine = f", but does for {', '.join(it.target for it in builds)}" if builds else ""
    is_budget = all(it.cause == "over-budget" for it in errors.values())
    verb = "keep to its budget" if is_budget else "compile"
    error = CompileError(
        f"{tasks[0].order.name} does not {verb} for {', '.join(errors)}{fine}",
        cause=first.cause,
        evidence=first.evidence,
        fix=dict.fromkeys(line for it in errors.values() for line in it.fix.splitlines()),
        log="\n".join(f"{it.summary}:\n{it.log}" for it in errors.values()),
    )
    error.diagnostics = fold_targets((name, it.diagnostics) for name, it in errors.items())
    raise error


def _outcome(task: Task) -> Build | Error:
    try:
        return produce(task)
    except Error as error:
        return error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
