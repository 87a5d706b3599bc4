"""Chooses a toolkit and a target, and says why."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cukiln.compat.rules import Machine, driver_refusal, gpu_refusal
from cukiln.errors import ToolkitError
from cukiln.targets.facts import ARCHITECTURES, SUFFIXES, Version
from cukiln.targets.target import Target
from cukiln.toolchain.find import find_toolkits, toolkits_at
from cukiln.toolchain.toolkit import Toolkit, install_line

if TYPE_CHECKING:
    from cukiln.toolchain.tools import Assembler

_EXTRAS = (12, 13)
_OLDEST = Version(11, 8)


@dataclass(frozen=True)
class Choice:
    """`reason` has a line on the toolkit chosen, then one on each that was passed over.

    With `may_specialize`, the target's `a` form is used if the source turns out to need it.
    There is a `linker` if the order has parts to link.
    """

    toolkit: Toolkit
    target: Target
    reason: str
    may_specialize: bool = False
    linker: "Assembler | None" = None


def pinned_version(pin: str) -> tuple[int, ...]:
    """The start of the version that a pin names; nothing if it names a folder."""
    is_version = re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", pin)
    return tuple(map(int, pin.split(".")[:2])) if is_version else ()


def candidates(pin: str) -> list[Toolkit]:
    """The toolkits to choose among: all, or those that a version (`12`, `12.9`) or folder pins."""
    if not pin:
        return find_toolkits()
    if wanted := pinned_version(pin):
        pinned = [it for it in find_toolkits() if it.version[: len(wanted)] == wanted]
    else:
        pinned = toolkits_at(pin)
    if not pinned:
        raise ToolkitError(
            f"The pinned toolkit {pin!r} is not installed",
            cause="toolkit-missing",
            evidence="\n".join(f"Found {it}" for it in find_toolkits()) or "No toolkit was found.",
            fix=[
                "set CUKILN_TOOLKIT or toolkit= to the version or folder of one that is",
                "unset it",
            ],
        )
    return pinned


def choose_for_target(
    toolkits: Sequence[Toolkit], target: Target, driver: Version | None
) -> Choice:
    """The best toolkit that knows the target and whose output the driver, if given, accepts."""
    objections = {it: _objection(it, target, driver) for it in toolkits}
    able = [it for it in toolkits if not objections[it]]
    if not able:
        raise _none_fits(objections, target, driver)
    chosen = max(able, key=lambda it: _rank(it, driver))
    accepted = f", and a CUDA {driver} driver accepts its output" if driver else ""
    lines = [f"{chosen} knows {target}{accepted}"]
    lines += [
        f"passed over {it}: {objections[it] or _why_second(it, chosen)}"
        for it in toolkits
        if it is not chosen
    ]
    return Choice(chosen, target, "\n".join(lines))


def choose_for_machine(toolkits: Sequence[Toolkit], machine: Machine) -> Choice:
    """The GPU's own target; failing that, the nearest older cubin that it runs, then PTX."""
    own = Target(machine.gpu)
    numbers = sorted({machine.gpu}.union(*(it.architectures for it in toolkits)), reverse=True)
    for target in (Target(n, virtual=virtual) for virtual in (False, True) for n in numbers):
        if gpu_refusal(target, machine.gpu):
            continue
        if all(_objection(it, target, machine.driver) for it in toolkits):
            continue
        choice = choose_for_target(toolkits, target, machine.driver)
        if target != own:
            return replace(choice, reason=f"no usable toolkit knows {own}; {choice.reason}")
        lowest, first = SUFFIXES["a"]
        return replace(
            choice, may_specialize=own.number >= lowest and choice.toolkit.version >= first
        )
    return choose_for_target(toolkits, own, machine.driver)  # raises, with each objection


def _objection(toolkit: Toolkit, target: Target, driver: Version | None) -> str:
    if not toolkit.libraries:
        return "it has nvcc but no NVRTC"
    if toolkit.version < _OLDEST:
        return f"cukiln needs CUDA {_OLDEST} or later"
    if not toolkit.knows(target):
        return f"it does not know {target}"
    refusal = driver and driver_refusal(target, toolkit.version, driver)
    return refusal.reason if refusal else ""


def _rank(toolkit: Toolkit, driver: Version | None) -> tuple[int, bool, bool, Version]:
    # With no driver to go by, CUDA 12's output runs on the most machines.
    widest_reach = driver is None and toolkit.version.major == 12
    return -len(toolkit.missing_headers), _is_the_shells(toolkit), widest_reach, toolkit.version


def _is_the_shells(toolkit: Toolkit) -> bool:
    return bool(toolkit.nvcc) and toolkit.found_by == "PATH"


def _why_second(toolkit: Toolkit, chosen: Toolkit) -> str:
    if _is_the_shells(chosen):
        return "it is not the first on PATH"
    if len(toolkit.missing_headers) > len(chosen.missing_headers):
        return f"it lacks headers ({', '.join(toolkit.missing_headers)})"
    if toolkit.version > chosen.version:
        return "no driver is known, and its output needs a newer one"
    return "it is older" if toolkit.version < chosen.version else "it was found later"


def _none_fits(
    objections: dict[Toolkit, str], target: Target, driver: Version | None
) -> ToolkitError:
    evidence = [f"{it}: {objection}" for it, objection in objections.items()]
    known = ARCHITECTURES.get(target.number)
    fix = [
        install_line(major)
        for major in _EXTRAS
        if known and known.first.major <= major <= known.last.major
        if not driver or major <= driver.major
    ][:1]
    knowing = [it for it in objections if it.libraries and it.knows(target)]
    refusal = driver_refusal(target, knowing[0].version, driver) if knowing and driver else None
    if refusal:
        summary = f"The driver accepts the output of no installed compiler for {target}"
        # An extra brings the newest PTX version of its major release, so it cures cubins only.
        cause, fix = refusal.cause, [*([] if target.virtual else fix), *refusal.fix]
    elif any(it.libraries for it in objections):
        summary, cause = f"No installed compiler knows {target}", "toolkit-lacks-target"
        if known:
            evidence.append(f"CUDA {known.first} to {known.last} know sm_{target.number}.")
    else:
        summary, cause = "No CUDA compiler (NVRTC) is installed", "toolkit-missing"
        evidence.append("Looked in wheels, conda, CUDA_HOME, PATH and the system's cuda folders.")
    if any(it.nvcc for it in objections):
        fix = [f"put an nvcc on PATH that knows {target} and suits the driver"]
    else:
        fix.append(f"set CUDA_HOME to a toolkit that has NVRTC and knows {target}")
        fix += (
            ['use compiler="nvcc"']
            if any(not it.libraries and it.knows(target) for it in objections)
            else []
        )
    return ToolkitError(summary, cause=cause, evidence="\n".join(evidence), fix=fix)
