"""Assembles PTX once, as a cached stage of the compiler."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.cache import fingerprints
from cukiln.cache.store import Store, default_store, digest
from cukiln.compiler.deadline import NO_DEADLINE, Deadline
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
    tool: Assembler, ptx: str, target: Target, options: PtxOptions, deadline: Deadline
) -> Assembled:
    def run() -> tuple[bytes, str]:
        from cukiln.compiler import assembler

        return assembler.assemble(tool, ptx, target, options, deadline)

    return assemble_once(tool.path, ptx, target, options, run, deadline)


def assemble_once(
    program: str,
    ptx: str,
    target: Target,
    options: PtxOptions,
    run: Callable[[], tuple[bytes, str]],
    deadline: Deadline = NO_DEADLINE,
) -> Assembled:
    """`program` is the file that holds the assembler, and `run` calls it for the cubin and log."""
    store = default_store()
    content = hashlib.sha256(ptx.encode()).hexdigest()
    tool = fingerprints.of_files(store, [program])
    key = digest(_RECIPE, content, str(target), tuple(options.for_ptxas()), tool)
    if not (record := store.read("assembled", key)):
        from cukiln.cache.claims import claim

        with claim(store, "assembled", key, pause=deadline.check) as turn:
            if not (record := turn.found):
                log(f"miss for the PTX: {key}")
                cubin, text = run()
                Cubin(Region.of(cubin))  # raises rather than let a broken one be stored
                if fingerprints.of_files(store, [program]) == tool:
                    turn.publish({"cubin": cubin, "log": text.encode()})
                return Assembled(cubin, text, False)
    log(f"hit for the PTX: {key}")
    return Assembled(record["cubin"], record["log"].decode(), True)
