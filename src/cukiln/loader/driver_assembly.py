"""Assembles PTX with the driver's own compiler, through the cache."""

from cukiln.builder import ptx as ptx_builder
from cukiln.compiler.assembly.options import PtxOptions
from cukiln.errors import InputError
from cukiln.runtime.driver import ptx_jit
from cukiln.runtime.driver.devices import Device, context_of
from cukiln.targets.target import Target


def assemble_with_driver(
    gpu: Device, ptx: str, target: Target, options: PtxOptions
) -> ptx_builder.Assembled:
    if options.others:
        raise InputError(
            f"The driver's compiler has no option {options.others[0]}",
            cause="invalid-option",
            evidence="No ptxas or nvJitLink that reads this PTX is installed.",
            fix=["install one", "leave the option out"],
        )
    values = {
        ptx_jit.JitOption.MAX_REGISTERS: options.max_registers,
        ptx_jit.JitOption.OPTIMIZATION_LEVEL: 0 if options.debug else options.level,
        ptx_jit.JitOption.GENERATE_LINE_INFO: options.lineinfo or None,
        ptx_jit.JitOption.GENERATE_DEBUG_INFO: options.debug or None,
    }
    jit_options = {option: int(value) for option, value in values.items() if value is not None}
    return ptx_builder.assemble_cached(
        context_of(gpu).driver.path,
        ptx,
        target,
        options,
        lambda: ptx_jit.assemble(gpu, ptx, jit_options, warn_spills=options.warn_spills),
    )
