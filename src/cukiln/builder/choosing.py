"""Chooses the compiler for an order, among those that can do all that it asks."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from cukiln.builder.order import Goal, Order
from cukiln.cache import fingerprints
from cukiln.cache.store import default_store
from cukiln.compiler.deadline import NO_DEADLINE
from cukiln.errors import ToolkitError
from cukiln.log import log
from cukiln.targets.facts import NEWEST
from cukiln.targets.target import Target
from cukiln.toolchain import choose
from cukiln.toolchain.choose import Choice
from cukiln.toolchain.find import ROOT_VARIABLES
from cukiln.toolchain.toolkit import (
    INSTALL_NVCC,
    NVCC_VARIABLES,
    QUICK_SINCE,
    Toolkit,
    install_line,
)

_DRIVER_IS_TOO_OLD = "driver-older-than-runtime", "ptx-newer-than-driver"
_choices: dict[tuple[object, ...], Choice] = {}
_found: dict[tuple[bool, str], list[Toolkit]] = {}


def last_choice(order: Order, goal: Goal) -> Choice | None:
    """Finding the toolkits costs more than the rest of a hit, so a hit trusts this."""
    return _choices.get(_circumstances(order, goal))


def forget_choices() -> None:
    _choices.clear()
    _found.clear()


def choose_anew(order: Order, goal: Goal, *, in_batch: bool = False) -> Choice:
    """A batch looks for the toolkits once, after `forget_choices`."""
    uses_nvcc = _uses_nvcc(order)
    if not (toolkits := in_batch and _found.get((uses_nvcc, goal.pin))):
        found = _nvccs(goal.pin) if uses_nvcc else choose.candidates(goal.pin)
        toolkits = _found[uses_nvcc, goal.pin] = [_with_architectures(it) for it in found]
    choice = _best(toolkits, goal)
    if goal.travels:
        rival = _best_if_any([it for it in toolkits if it.version.major == 12], goal)
        if rival and rival.target == choice.target and not rival.toolkit.missing_headers:
            choice = choice if choice.toolkit.nvcc else rival
    if order.quick and choice.toolkit.version < QUICK_SINCE:
        toolkits = [it for it in toolkits if it.version >= QUICK_SINCE]
        if not (able := _best_if_any(toolkits, goal)):
            raise _cannot_be_quick(choice)
        choice = able
    if order.linkage:
        choice = _with_linker(order, goal, toolkits, choice)
    if uses_nvcc:
        from cukiln.compiler.nvcc_setup import examined

        choice = replace(choice, toolkit=examined(choice.toolkit, order.sources[0].options))
    log(choice.reason)
    _choices[_circumstances(order, goal)] = choice
    return choice


def _uses_nvcc(order: Order) -> bool:
    return order.compiler == "nvcc"


def _circumstances(order: Order, goal: Goal) -> tuple[object, ...]:
    needs: tuple[object, ...] = order.quick, bool(order.linkage), bool(order.binaries)
    if _uses_nvcc(order):
        needs += order.sources[0].options, os.getcwd(), *map(os.environ.get, NVCC_VARIABLES)
    return goal, needs, *map(os.environ.get, ("PATH", *ROOT_VARIABLES)), *sys.path


def _best(toolkits: Sequence[Toolkit], goal: Goal) -> Choice:
    if not isinstance(goal.where, Target):
        return choose.choose_for_machine(toolkits, goal.where)
    try:
        return choose.choose_for_target(toolkits, goal.where, goal.driver)
    except ToolkitError as error:
        if not goal.is_only_local or error.cause not in _DRIVER_IS_TOO_OLD:
            raise
    log("this machine's driver cannot run the result; compiling for another machine")
    return choose.choose_for_target(toolkits, goal.where, None)


def _best_if_any(toolkits: Sequence[Toolkit], goal: Goal) -> Choice | None:
    try:
        return _best(toolkits, goal)
    except ToolkitError:
        return None


def _with_linker(order: Order, goal: Goal, toolkits: Sequence[Toolkit], best: Choice) -> Choice:
    """A linker reads what its own release and older ones made, so the newest suits binaries."""
    from cukiln.builder.ptx import assemblers_for

    linkers = [it for it in assemblers_for(best.target.number, "") if it.name == "nvJitLink"]
    others = sorted(toolkits, key=lambda it: it.version, reverse=True)
    for toolkit in others if order.binaries else [best.toolkit, *others]:
        version = toolkit.version
        fits = [it for it in linkers if it.version.major == version.major and it.version >= version]
        choice = best if toolkit == best.toolkit else _best_if_any([toolkit], goal)
        if fits and choice and choice.target == best.target:
            return replace(choice, linker=min(fits, key=lambda it: it.version))
    raise ToolkitError(
        f"Linking takes an nvJitLink of CUDA {best.toolkit.version}, and none is installed",
        cause="toolkit-missing",
        evidence="\n".join(f"Found {it}" for it in linkers),
        fix=install_line(max(12, best.toolkit.version.major)),
    )


def _nvccs(pin: str) -> list[Toolkit]:
    from cukiln.compiler.nvcc_setup import find_nvccs

    if found := find_nvccs(pin):
        return found
    raise ToolkitError(
        f"The pinned toolkit {pin!r} has no nvcc" if pin else "No nvcc is installed",
        cause="toolkit-missing",
        evidence="Looked in wheels, conda, CUDA_HOME, PATH and the system's cuda folders.",
        fix=[INSTALL_NVCC, "put a CUDA toolkit's bin folder on PATH"],
    )


def _with_architectures(toolkit: Toolkit) -> Toolkit:
    """An NVRTC newer than our tables is asked, once, which targets it knows."""
    if toolkit.version <= NEWEST or not toolkit.libraries or toolkit.nvcc:
        return toolkit
    store = default_store()
    key = fingerprints.of_files(store, toolkit.libraries)
    if not (record := store.read("architectures", key)):
        from cukiln.compiler import pool

        numbers = pool.call(pool.nvrtc_of(toolkit), NO_DEADLINE, "architectures")
        store.write("architectures", key, record := {"json": json.dumps(numbers).encode()})
    return replace(toolkit, architectures=frozenset(json.loads(record["json"])))


def _cannot_be_quick(choice: Choice) -> ToolkitError:
    return ToolkitError(
        f"A quick build takes CUDA {QUICK_SINCE} or later",
        cause="needs-newer-toolkit",
        evidence=f"The best for {choice.target} is {choice.toolkit}.",
        fix=[install_line(12), "ask for a full build"],
    )
