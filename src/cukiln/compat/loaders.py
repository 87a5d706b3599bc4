"""What a loader does with one module on one machine.

The `driver` loader commits to the best entry for the GPU, and fails if it cannot read that one.
The `cukiln` loader ranks entries alike, but unpacks them itself and goes on to the next.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cukiln.binary.image import Entry, Unit
from cukiln.compat.rules import Machine, driver_refusal, gpu_refusal, reads_ptx
from cukiln.targets.facts import (
    ARCHITECTURES,
    NEWEST,
    RELEASES,
    Version,
    architectures_of,
    first_driver,
)
from cukiln.targets.target import Target

Loader = Literal["driver", "cukiln"]

_ZSTD = Version(12, 4)
_ERROR_222 = Version(11, 1)  # before it, PTX that is too new is merely invalid
# A CUDA 13.0 driver was seen to pass over groups. They came with 13.4.
_GROUPS_UNREAD, _GROUPS = Version(13, 0), Version(13, 4)


@dataclass(frozen=True)
class Verdict:
    """`entry` is the one that runs. `error` is the driver's name for a failure."""

    verdict: Literal["native", "jit", "partial", "unknown", "fails"]
    reason: str
    entry: Entry | None = None
    cause: str = ""
    error: str | None = None
    fix: tuple[str, ...] = ()
    share_failing: float = 0.0  # of a library's modules, where it is partial

    @property
    def runs(self) -> bool:
        return self.verdict in ("native", "jit")


def judge_machine(machine: Machine) -> Verdict | None:
    """The verdict on any code at all, if this GPU and driver do not work together."""
    known = ARCHITECTURES.get(machine.gpu)
    if machine.is_live:
        return None
    if not known:
        return _unknown(
            f"cukiln's tables have no GPU {machine.gpu_name}.",
            "give its compute capability, as nvidia-smi --query-gpu=compute_cap shows it"
            if not machine.gpu
            else "run the check on that machine",
        )
    if known.first > min(RELEASES) and machine.driver < known.first:
        reason = f"This driver is older than the GPU, which needs {first_driver(known.first)}."
        return _fails("driver-older-than-gpu", "NO_DEVICE", reason)
    if known.last_driver and machine.driver > known.last_driver:
        last = RELEASES[known.last_driver].branch
        reason = f"Drivers after branch {last} no longer support {known.generation} GPUs."
        return _fails("driver-dropped-gpu", "NO_DEVICE", reason)
    return None


def judge_unit(unit: Unit, machine: Machine, loader: Loader, *, ptx_only: bool = False) -> Verdict:
    entries = [it for it in unit.entries if it.kind in ("cubin", "ptx")]
    if ptx_only or (machine.force_ptx and not unit.is_bare):
        entries = [it for it in entries if it.kind == "ptx"]
    if loader == "driver" and machine.driver <= _GROUPS_UNREAD:
        entries = [it for it in entries if not it.grouped]
    fitting = sorted((it for it in entries if not gpu_refusal(it.arch, machine.gpu)), key=_rank)
    if loader == "cukiln":
        verdict = _as_cukiln(fitting, machine)
    elif unit.is_bare and entries and entries[0].kind == "ptx":
        verdict = _bare_ptx(unit, machine)
    else:
        verdict = _as_driver(fitting[0], machine) if fitting else None
    verdict = verdict or _nothing_fits(unit, entries, machine)
    if verdict.runs and not machine.is_live and machine.driver not in RELEASES:
        return _unknown(
            f"cukiln's tables have drivers for CUDA {min(RELEASES)} to {NEWEST}, and not "
            f"{machine.driver_name}, so they do not say that it supports this GPU.",
            "run the check on that machine",
        )
    return verdict


def usable_assemblers(entry: Entry, machine: Machine) -> list[Version]:
    """Those that may read the PTX, and whose cubin the driver accepts."""
    return [
        it
        for it in machine.assemblers
        if reads_ptx(it, entry.version) is not False and it.major <= machine.driver.major
    ]


def _rank(entry: Entry) -> tuple[bool, int, int]:
    """Cubins first, then the highest target, then `a` before `f` before plain, then file order."""
    return entry.kind == "ptx", -entry.arch.number, ("a", "f", "").index(entry.arch.suffix)


def _as_driver(entry: Entry, machine: Machine) -> Verdict:
    verdict = _cubin(entry, machine) if entry.kind == "cubin" else _jit(entry, machine)
    if entry.compression == "zstd" and machine.driver < _ZSTD:
        reason = f"Its {_name(entry)} is packed with zstd, which needs {first_driver(_ZSTD)}."
        rebuild = "rebuild with" if verdict.runs else f"{_rebuild(machine)} and"
        return _fails(
            "compression-unsupported", "INVALID_IMAGE", reason, f"{rebuild} --compress-mode=speed"
        )
    if entry.grouped and machine.driver < _GROUPS:
        return _unknown(
            f"Its {_name(entry)} was packed with --concat, which this driver may not read.",
            "rebuild without --concat",
        )
    return verdict


def _as_cukiln(fitting: list[Entry], machine: Machine) -> Verdict | None:
    failures = []
    for entry in fitting:
        verdict = _cubin(entry, machine) if entry.kind == "cubin" else _jit(entry, machine)
        if entry.kind == "cubin" and entry.needs_linking:
            reason = f"Its {_name(entry)} is relocatable code, from -rdc=true or -dc."
            fixes = "link it with nvcc -dlink -cubin", "rebuild it without that option"
            verdict = Verdict("fails", reason, None, "needs-linking", None, fixes)
        if verdict.runs:
            return verdict
        failures.append(verdict)
    for entry in fitting:
        if entry.kind == "ptx" and (usable := usable_assemblers(entry, machine)):
            reason = f"CUDA {max(usable)} assembles its {_name(entry)}, as the driver cannot."
            return Verdict("jit", reason, entry)
    return failures[0] if failures else None


def _cubin(entry: Entry, machine: Machine) -> Verdict:
    if entry.toolkit and (refusal := driver_refusal(entry.arch, entry.toolkit, machine.driver)):
        return _fails(refusal.cause, "INVALID_IMAGE", refusal.reason, _rebuild(machine, entry))
    return Verdict("native", f"Its {_name(entry)} runs as it is{_once_linked(entry)}.", entry)


def _jit(entry: Entry, machine: Machine) -> Verdict:
    rebuild = _rebuild(machine, entry)
    if machine.disable_jit:
        reason = f"Its {_name(entry)} must be compiled, and the environment forbids that."
        unset = "unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT"
        return _fails("jit-disabled", "JIT_COMPILATION_DISABLED", reason, unset, rebuild)
    readable = reads_ptx(machine.driver, entry.version)
    if readable is None:
        reason = f"cukiln's tables do not say whether this driver reads PTX {entry.version}."
        return _unknown(reason, rebuild, entry=entry)
    if not readable:
        origin = f" from CUDA {entry.toolkit}" if entry.toolkit else ""
        reason = (
            f"The entry to compile is PTX {entry.version}{origin}, for {entry.target}. "
            f"This driver reads PTX up to {RELEASES[machine.driver].ptx}."
        )
        error = "UNSUPPORTED_PTX_VERSION" if machine.driver >= _ERROR_222 else "INVALID_PTX"
        if gpu_refusal(entry.arch, machine.gpu) or (
            entry.toolkit and entry.toolkit.major > machine.driver.major
        ):
            return _fails("ptx-newer-than-driver", error, reason, rebuild)  # no assembler can help
        install = f"install a ptxas that reads PTX {entry.version}, and load it with cukiln.load"
        return _fails("ptx-newer-than-driver", error, reason, rebuild, install)
    reason = f"Its {_name(entry)} is compiled when it loads{_once_linked(entry)}."
    return Verdict("jit", reason, entry, fix=(rebuild,))


def _bare_ptx(unit: Unit, machine: Machine) -> Verdict:
    """The driver hands bare PTX to its compiler whatever the target, so the errors differ."""
    (entry,) = unit.entries
    if unit.flaw == "bom":
        reason = "It starts with a byte-order mark, so the driver does not take it for PTX."
        return _fails("damaged-image", "INVALID_IMAGE", reason, "save it as plain ASCII")
    verdict = _jit(entry, machine)
    if verdict.verdict == "fails":
        return verdict
    if unit.flaw:
        reason = "It has characters outside ASCII, which the driver refuses even in a comment."
        return _fails("invalid-ptx", "INVALID_PTX", reason, "save it as plain ASCII")
    if refusal := gpu_refusal(entry.arch, machine.gpu):
        return _fails(refusal.cause, "INVALID_PTX", refusal.reason, _rebuild(machine))
    return verdict


def _nothing_fits(unit: Unit, considered: list[Entry], machine: Machine) -> Verdict:
    gpu, holds = machine.gpu, f"It holds {_summary(unit.entries)}"
    refusals = [(it, refusal) for it in considered if (refusal := gpu_refusal(it.arch, gpu))]
    for entry, refusal in refusals:
        if refusal.cause == "tegra-cubin":
            return _unknown(f"{holds}. {refusal.reason}", _rebuild(machine), entry=entry)
    if any(it.kind.startswith("unknown") for it in unit.entries):
        reason = f"{holds}. No known kind suits sm_{gpu}, and the driver may read the others."
        return _unknown(reason, _rebuild(machine))
    cause, reason, fix = (
        "no-code-for-gpu",
        f"{holds}, and none of that runs on sm_{gpu}.",
        _rebuild(machine),
    )
    skipped = [
        it
        for it in unit.entries
        if it not in considered and it.kind == "cubin" and not gpu_refusal(it.arch, gpu)
    ]
    if skipped and machine.force_ptx:
        reason = f"{holds}, but the environment rules out cubins, and no PTX suits sm_{gpu}."
        fix = "unset CUDA_FORCE_PTX_JIT and CUDA_FORCE_JIT"
    elif skipped and skipped[0].grouped:
        reason = (
            f"Its {_name(skipped[0])} was packed with --concat, which this driver does not read."
        )
        cause, fix = "compression-unsupported", "rebuild without --concat"
    elif specific := [
        (e, it)
        for e, it in refusals
        if it.cause == "arch-specific-code" and (e.arch.virtual or e.arch.major == gpu // 10)
    ]:
        cause, reason = "arch-specific-code", f"{holds}. {specific[-1][1].reason}"
    return _fails(cause, "NO_BINARY_FOR_GPU", reason, fix)


def _summary(entries: Iterable[Entry]) -> str:
    by_kind: dict[str, dict[str, None]] = {}
    for entry in sorted(entries, key=lambda it: (it.kind, it.arch.number)):
        by_kind.setdefault(entry.kind, {})[entry.target] = None
    words = {"cubin": "machine code", "ptx": "PTX", "lto-ir": "LTO IR (for a linker)"}
    return ", and ".join(
        f"{words.get(kind, kind)} for {', '.join(it)}" for kind, it in by_kind.items()
    )


def _name(entry: Entry) -> str:
    return f"{'cubin' if entry.kind == 'cubin' else f'PTX {entry.version}'} for {entry.target}"


def _once_linked(entry: Entry) -> str:
    return ", once it is linked" if entry.needs_linking else ""


def _rebuild(machine: Machine, like: Entry | None = None) -> str:
    """The flag, with the toolkits that know this GPU and whose cubins this driver accepts."""
    fits = like and not gpu_refusal(like.arch, machine.gpu)
    target = f"{machine.gpu}{like.arch.suffix if like and fits else ''}"
    toolkits = [
        it
        for it in RELEASES
        if machine.gpu in architectures_of(it)
        if not driver_refusal(Target(machine.gpu), it, machine.driver)
    ]
    span = ""
    if toolkits:
        last = "or later" if toolkits[-1] == NEWEST else f"to {toolkits[-1]}"
        span = f" (CUDA {toolkits[0]} {last})"
    return f"rebuild with -gencode arch=compute_{target},code=sm_{target}{span}"


def _fails(cause: str, error: str, reason: str, *fix: str) -> Verdict:
    return Verdict("fails", reason, None, cause, f"CUDA_ERROR_{error}", fix)


def _unknown(reason: str, fix: str, entry: Entry | None = None) -> Verdict:
    return Verdict("unknown", reason, entry, "facts-missing", None, (fix,))
