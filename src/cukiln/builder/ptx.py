"""Assembles PTX once, as a cached stage of the compiler."""

import hashlib
import time
from collections.abc import Callable
from typing import NamedTuple

from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.cache import fingerprints
from cukiln.cache.store import Store, default_store, digest
from cukiln.compiler.ptx_options import PtxOptions
from cukiln.log import log
from cukiln.targets.facts import ARCHITECTURES, NEWEST, Version, architectures_of
from cukiln.targets.target import Target
from cukiln.toolchain.choose import candidates, pinned_version
from cukiln.toolchain.tools import Assembler, find_assemblers

_RECIPE = 1  # raise it when the same PTX and options would now be assembled differently


class Assembled(NamedTuple):
    cubin: bytes
    log: str
    cached: bool


def assemblers_for(gpu: int, pin: str) -> list[Assembler]:
    """The installed ones that know the GPU, the most preferred first."""
    store, version = default_store(), pinned_version(pin)
    found = list(
        filter(None, (_identify(store, it) for it in find_assemblers("" if version else pin)))
    )
    if pin and not any(it.version[: len(version)] == version for it in found):
        candidates(pin)  # raises unless the pin names a toolkit, which then has no assembler
    # One that is newer than the tables may know a GPU that is newer too.
    usable = [
        it
        for it in found
        if it.version[: len(version)] == version
        if gpu in architectures_of(min(it.version, NEWEST))
        or (it.version > NEWEST and gpu not in ARCHITECTURES)
    ]
    return sorted(usable, key=lambda it: (it.name == "ptxas", it.version), reverse=True)


def _identify(store: Store, path: str) -> Assembler | None:
    try:
        key = fingerprints.of_files(store, [path])
    except OSError:
        return None
    if record := store.read("versions", key):
        return Assembler(path, Version.parse(record["text"].decode()))
    from cukiln.compiler.assembler import version_of  # a hit needs no compiler

    if version := version_of(path):
        store.write("versions", key, {"text": str(version).encode()})
    return version and Assembler(path, version)


def assemble_locally(
    tool: Assembler, ptx: str, target: Target, options: PtxOptions, timeout: float | None
) -> Assembled:
    def run() -> tuple[bytes, str]:
        from cukiln.compiler import assembler, pool

        return assembler.assemble(
            tool, ptx, target, options, pool.Deadline(timeout, time.monotonic())
        )

    return assemble_once(tool.path, ptx, target, options, run)


def assemble_once(
    program: str,
    ptx: str,
    target: Target,
    options: PtxOptions,
    run: Callable[[], tuple[bytes, str]],
) -> Assembled:
    """`program` is the file that holds the assembler, and `run` calls it for the cubin and log."""
    store = default_store()
    content = hashlib.sha256(ptx.encode()).hexdigest()
    tool = fingerprints.of_files(store, [program])
    key = digest(_RECIPE, content, str(target), tuple(options.for_ptxas()), tool)
    if record := store.read("assembled", key):
        log(f"hit for the PTX: {key}")
        return Assembled(record["cubin"], record["log"].decode(), True)
    log(f"miss for the PTX: {key}")
    cubin, text = run()
    Cubin(Region.of(cubin))  # raises rather than let a broken one be stored
    if fingerprints.of_files(store, [program]) == tool:
        store.write("assembled", key, {"cubin": cubin, "log": text.encode()})
    return Assembled(cubin, text, False)
