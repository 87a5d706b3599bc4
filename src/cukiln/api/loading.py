"""`load`: compiled code to a module, by the rules that `check` reports."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from cukiln.api.selecting import select
from cukiln.api.settings import machine_of, pin_of, seconds_of
from cukiln.binary.cubin import Cubin
from cukiln.binary.image import Entry, Image, Unit
from cukiln.binary.parameters import by_name, declared_as, with_signature, with_types
from cukiln.binary.ptx import Ptx
from cukiln.binary.reader import Source, read_image
from cukiln.binary.region import DamageError, Region, naming_damage
from cukiln.binary.signature import KernelInfo, Kernels
from cukiln.builder import ptx as ptx_builder
from cukiln.compat.loaders import Verdict, judge_unit, usable_assemblers
from cukiln.compat.machines import in_environment
from cukiln.compat.report import Checker, nothing_in
from cukiln.compat.rules import Machine
from cukiln.compiler.deadline import starting_now
from cukiln.compiler.ptx_options import PtxOptions, parse_ptx_options
from cukiln.compiler.request import Defines, StrPath, strings_of
from cukiln.errors import InputError, LoadError
from cukiln.log import log, warn
from cukiln.runtime import devices, jit
from cukiln.runtime.devices import Device
from cukiln.runtime.module import Code, Module, find_by_name
from cukiln.targets.target import Target
from cukiln.toolchain.tools import Assembler


class _Stage(NamedTuple):
    """A cubin, and how it came about."""

    cubin: bytes
    origin: str
    log: str = ""


def load(
    source: Source,
    module: str | None = None,
    *,
    defines: Defines | None = None,
    options: Iterable[str] = (),
    signatures: Mapping[str, str] | None = None,
    device: int | Device | None = None,
    toolkit: StrPath | None = None,
    timeout: float | None = None,
) -> Module:
    """Load PTX, a cubin, a fatbin or a bundle on a GPU: by default the current one.

    `source` is a path, bytes or a package resource.
    `module` and `defines` choose among a bundle's modules. Only that one's code is read.
    `options` act on the stage from PTX to machine code; each is applied or refused.
    `signatures` gives kernels their C++ parameter lists, so that their arguments are fully checked.
    `toolkit` pins the assembler's CUDA version or folder, as `CUKILN_TOOLKIT` does.
    `timeout` stops a local assembler after that many seconds.
    """
    given = tuple(strings_of("options", options))
    settings, pin, seconds = parse_ptx_options(given), pin_of(toolkit), seconds_of(timeout)
    image = read_image(source)
    unit = select(image, module, defines)
    if settings.affect_code and not any(it.kind == "ptx" for it in unit.entries):
        raise InputError(
            f"The options {' '.join(given)} cannot act on {image.name}",
            cause="invalid-option",
            evidence="They belong to the stage from PTX to machine code, and it holds no PTX.",
            fix=[
                "pass them when you build it",
                "ship PTX in it, with -gencode ...,code=compute_XY",
            ],
        )
    gpu = devices.device(device)
    machine = in_environment(machine_of(gpu), os.environ)
    verdict = judge_unit(unit, machine, "cukiln", ptx_only=settings.affect_code)
    tools: list[Assembler] = []
    if verdict.verdict != "native":  # looking for assemblers takes time that a cubin can do without
        tools = ptx_builder.assemblers_for(machine.gpu, pin)
        machine = replace(machine, assemblers=tuple(it.version for it in tools))
        verdict = judge_unit(unit, machine, "cukiln", ptx_only=settings.affect_code)
    if not (entry := verdict.entry):
        raise _cannot_run(image, machine, verdict, settings, pin)

    with naming_damage(entry.label):
        if entry.kind == "ptx":
            usable = [it for it in tools if it.version in usable_assemblers(entry, machine)]
            stage = _assemble(entry, usable[0] if usable else None, gpu, settings, seconds)
        else:
            stage = _Stage(entry.read(), f"a cubin for {entry.target}")
        cubin = _validated(stage.cubin, image, entry)
        declared = entry._declared()
        known = _as_declared(cubin, declared[0], entry) if declared else _typed(cubin, unit, entry)
        kernels = _as_stated(known, signatures or {})
        variables = declared[1] if declared else cubin.named_variables
    _require_register_limit(kernels.values(), settings, stage.log)
    within = unit.label or f"entry {entry.index} of the fatbin"
    origin = stage.origin if unit.is_bare else f"{within}: {stage.origin}"
    log(f"loading {origin}")
    return Module(
        Code(stage.cubin, kernels, variables, origin, stage.log, given, entry.variant), gpu
    )


def _cannot_run(
    image: Image, machine: Machine, verdict: Verdict, settings: PtxOptions, pin: str
) -> LoadError:
    gpu = f"{machine.gpu_name} (sm_{machine.gpu})"
    summary = f"{image.name} cannot run on {gpu} with a {machine.driver_name} driver"
    if settings.affect_code:
        evidence = f"The options leave only its PTX to choose from. {verdict.reason}"
        return LoadError(
            summary,
            cause=verdict.cause,
            evidence=evidence,
            fix=[*verdict.fix, "leave the options out"],
        )
    fix = Checker(image, "cukiln").check(machine).fix.splitlines()
    if pin and verdict.cause == "ptx-newer-than-driver":
        fix.append(f"unpin toolkit {pin}, if another's assembler reads it")
    return LoadError(summary, cause=verdict.cause, evidence=verdict.reason, fix=fix)


def _assemble(
    entry: Entry, tool: Assembler | None, gpu: Device, settings: PtxOptions, timeout: float | None
) -> _Stage:
    text, target = Ptx(entry.read()).text, Target(gpu._context.sm, entry.arch.suffix)
    stored = parse_ptx_options([it for it in entry.options if it != "--compile-only"])
    given, settings = settings, settings.over(stored)
    if not tool and not given.others and settings.others:
        warn(f"Without ptxas, the fatbin's options {' '.join(settings.others)} are left out.")
        settings = replace(settings, others=())
    if tool:
        done = ptx_builder.assemble_locally(tool, text, target, settings, starting_now(timeout))
    elif settings.others:
        raise InputError(
            f"The driver's compiler has no option {settings.others[0]}",
            cause="invalid-option",
            evidence="No ptxas or nvJitLink that reads this PTX is installed.",
            fix=["install one", "leave the option out"],
        )
    else:
        wanted = {
            jit.JitOption.MAX_REGISTERS: settings.max_registers,
            jit.JitOption.OPTIMIZATION_LEVEL: 0 if settings.debug else settings.level,
            jit.JitOption.GENERATE_LINE_INFO: settings.lineinfo or None,
            jit.JitOption.GENERATE_DEBUG_INFO: settings.debug or None,
        }
        chosen = {key: int(it) for key, it in wanted.items() if it is not None}
        done = ptx_builder.assemble_once(
            gpu._context.driver.path,
            text,
            target,
            settings,
            lambda: jit.assemble(gpu, text, chosen, warn_spills=settings.warn_spills),
        )
    assembler = str(tool or "the driver")
    origin = f"PTX {entry.version} for {entry.target}, assembled for {target} by {assembler}"
    heading = " ".join(
        [f"Assembled by {assembler} with --gpu-name={target}", *settings.for_ptxas()]
    )
    return _Stage(
        done.cubin, origin + (" (from the cache)" if done.cached else ""), f"{heading}\n{done.log}"
    )


def _validated(data: bytes, image: Image, entry: Entry) -> Cubin:
    """The driver takes no length, so it must never be handed anything that is cut short."""
    cubin = Cubin(Region.of(data))
    if entry.kind == "cubin" and cubin.target.number != entry.arch.number:
        raise DamageError(f"it holds code for {cubin.target}")
    if not cubin.kernels and not cubin.variables:
        raise nothing_in(image.name)
    return cubin


def _as_declared(cubin: Cubin, declared: Kernels, entry: Entry) -> Kernels:
    """PTX has only now been assembled, so its resources are the new cubin's."""
    made = {it.symbol: it for it in cubin.kernels}
    if any(it.symbol not in made for it in declared.values()):
        raise DamageError("its signatures are those of other code")
    if entry.kind == "cubin":
        return declared
    return {name: declared_as(made[it.symbol], it) for name, it in declared.items()}


def _typed(cubin: Cubin, unit: Unit, entry: Entry) -> Kernels:
    # An `extern "C"` kernel's types are only in the PTX, which a fatbin may hold beside its cubin.
    is_untold = any(it.parameters and it.name == it.symbol for it in cubin.kernels)
    sibling = next((it for it in (entry, *unit.entries) if it.kind == "ptx" and is_untold), None)
    from_ptx = {it.symbol: it for it in Ptx(sibling.read()).kernels} if sibling else {}
    return by_name([with_types(it, from_ptx.get(it.symbol)) for it in cubin.kernels])


def _as_stated(kernels: Kernels, signatures: Mapping[str, str]) -> Kernels:
    if not isinstance(signatures, Mapping) or not all(
        isinstance(it, str) for it in signatures.values()
    ):
        raise InputError(
            "signatures must map names to text",
            cause="invalid-option",
            fix='write {"saxpy": "float a, const float* x, float* y, int n"}',
        )
    stated = {
        find_by_name("kernel", name, kernels).symbol: text for name, text in signatures.items()
    }
    return {
        name: with_signature(it, stated[it.symbol]) if it.symbol in stated else it
        for name, it in kernels.items()
    }


def _require_register_limit(kernels: Iterable[KernelInfo], settings: PtxOptions, log: str) -> None:
    """The assembler only warns when a kernel's own bounds, or the GPU's floor, override it."""
    for kernel in kernels:
        if settings.max_registers and kernel.registers > settings.max_registers:
            raise InputError(
                f"{kernel.name} cannot be held to {settings.max_registers} registers",
                cause="invalid-option",
                evidence=f"It uses {kernel.registers}: the GPU's floor and its own bounds prevail.",
                fix=[
                    f"raise the limit to {kernel.registers}",
                    "change its __launch_bounds__ or __maxnreg__",
                ],
                log=log,
            )
