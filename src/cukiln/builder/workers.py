"""Compiles a job in another process, perhaps on another machine.

The job holds the user's files, so a worker needs only cukiln and the same compiler.
"""

import contextlib
import os
from collections.abc import Iterator
from concurrent import futures
from dataclasses import replace
from typing import NamedTuple

import cukiln
from cukiln.builder.source import Footprint, Lookup
from cukiln.compiler.build import Output
from cukiln.compiler.deadline import Deadline, starting_now
from cukiln.compiler.job import Job
from cukiln.compiler.pipeline import compile_job
from cukiln.errors import CompilerCrashError, Error, ToolkitError
from cukiln.toolchain.choose import Choice
from cukiln.toolchain.find import find_toolkits
from cukiln.toolchain.toolkit import Toolkit


class Parcel(NamedTuple):
    """A job, and the fingerprints of the compiler and system headers that its key stands for."""

    job: Job
    compiler: str
    footprint: Footprint
    headers: str
    version: str = cukiln.__version__


def compile_on(executor: futures.Executor, parcel: Parcel, deadline: Deadline) -> Output:
    """The time limit starts again on the worker, so a queue does not use it up."""
    patience = deadline._replace(seconds=None)
    try:
        future = executor.submit(compile_here, parcel, deadline.seconds)
        try:
            while not futures.wait([future], patience.next_wait()).done and not future.done():
                patience.check()
            return future.result()
        finally:
            future.cancel()
    except Error:
        raise
    except Exception as error:  # each executor has its own for a lost worker
        raise CompilerCrashError(
            f"No worker finished compiling {parcel.job.request.name}",
            cause="worker-lost",
            evidence=f"{type(error).__name__}: {error}",
            fix=f"check that the workers are up, and have cukiln {parcel.version}",
        ) from error


def compile_here(parcel: Parcel, timeout: float | None) -> Output:
    return compile_job(_with_own_toolkit(parcel), starting_now(timeout))


def _candidates(senders: Toolkit) -> Iterator[Toolkit]:
    """As a rule the sender's paths hold here too, and nothing need be looked for."""
    yield senders
    if not senders.nvcc:
        yield from find_toolkits()


def _with_own_toolkit(parcel: Parcel) -> Job:
    """NVRTC may lie anywhere. nvcc and its headers must lie where they do for the sender."""
    job = parcel.job
    for toolkit in _candidates(job.toolkit) if parcel.version == cukiln.__version__ else ():
        with contextlib.suppress(OSError):
            here = Lookup(job.request, Choice(toolkit, job.target, ""))
            if here.compiler != parcel.compiler:
                continue
            if here.system_headers(parcel.footprint, fresh=False) == parcel.headers:
                return replace(
                    job, toolkit=toolkit, system_dirs=job.system_dirs and here.system_dirs
                )
    found = ", ".join(map(str, find_toolkits())) or "no toolkit"
    raise ToolkitError(
        f"The worker on {os.uname().nodename} lacks the compiler for {job.request.name}",
        cause="worker-lacks-compiler",
        evidence=f"The job is for {job.toolkit}, with cukiln {parcel.version}.\n"
        f"The worker has {found}, with cukiln {cukiln.__version__}.",
        fix="install the same releases of cukiln, the compiler and its headers on every machine",
    )
