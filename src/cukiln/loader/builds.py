"""Builds a module for a GPU, and loads it there."""

from collections.abc import Iterator
from functools import partial

from cukiln.binary.signature import SIZE_ONLY_DTYPES
from cukiln.builder.parameter_limit import require_parameters_fit
from cukiln.builder.plan import build_module
from cukiln.builder.request import BuildRequest, TargetSpec
from cukiln.compat.rules import Machine, gpu_refusal
from cukiln.compiler.build import Build, details_of
from cukiln.errors import LoadError
from cukiln.loader.code import CompiledCode
from cukiln.loader.machines import machine_of
from cukiln.loader.module import Module
from cukiln.log import log, warn
from cukiln.runtime.driver.devices import Device
from cukiln.targets.target import parse_target


def target_for_gpu(gpu: Device, target: str | None, pin: str) -> TargetSpec:
    """Returns the target to compile for: the one that is named, or else the GPU's own.

    One that the GPU cannot run is refused here, so that no long compile is wasted on it.
    """
    machine = machine_of(gpu)
    if target is None:
        return TargetSpec(machine, pin)
    arch = parse_target(str(target))
    if refusal := gpu_refusal(arch, machine.gpu):
        raise LoadError(
            f"Code for {arch} cannot run on {gpu.name} ({gpu.target})",
            cause=refusal.cause,
            evidence=refusal.reason,
            fix=[*refusal.fix, "leave the target out"],
        )
    return TargetSpec(arch, pin, machine.driver)


def build_and_load(
    request: BuildRequest,
    gpu: Device,
    options: tuple[str, ...],
    for_templates: BuildRequest | None = None,
) -> Module:
    return load_build(build_module(request), request, gpu, options, for_templates)


def load_build(
    build: Build,
    request: BuildRequest,
    gpu: Device,
    options: tuple[str, ...],
    for_templates: BuildRequest | None = None,
) -> Module:
    """Loads the build, and warns of what it lacks. `options` become `Module.options`.

    Later instantiations are built by `for_templates`, or else by the same request.
    """
    code = _checked_code(build, request, gpu, options)
    if not (request.on_demand and build.templates):
        return Module(code, gpu)
    from cukiln.loader.templates.compiler import InstanceCompiler

    later = for_templates or request
    prepare = partial(_checked_code, gpu=gpu, options=options)
    return Module(code, gpu, InstanceCompiler(later, build, prepare))


def _checked_code(
    build: Build, request: BuildRequest, gpu: Device, options: tuple[str, ...]
) -> CompiledCode:
    require_parameters_fit(build, machine_of(gpu).driver, LoadError)
    code = code_of(build, request, gpu, options)
    if isinstance(request.target.runs_on, Machine) and build.target.startswith("compute"):
        warn(f"Loading {code.origin}. Install a newer toolkit for faster loads and code.")
    for name in () if request.module.binaries else untyped_kernels(build):
        warn(f"The parameter types of {name} cannot be found out; only sizes are checked.")
    return code


def untyped_kernels(build: Build) -> Iterator[str]:
    """Yields the kernels that have a parameter of which only the size is known."""
    for name, kernel in build.kernels.items():
        for parameter in kernel.parameters:
            if parameter.dtype in SIZE_ONLY_DTYPES:
                yield name
                break


def code_of(
    build: Build, request: BuildRequest, gpu: Device, options: tuple[str, ...]
) -> CompiledCode:
    """Returns what a `Module` needs of a build, with a line on where it came from."""
    target, wanted = parse_target(build.target), request.target.runs_on
    image, form = _from_ptx(build, request, gpu) if target.virtual else (build.cubin, "a cubin")
    origin = f"{form} for {build.target} from CUDA {build.toolkit}"
    if isinstance(wanted, Machine) and (target.virtual or target.number != wanted.gpu):
        origin += f", since no usable toolkit knows {request.target}"
    log(f"loading {origin}")
    return CompiledCode(
        image=image,
        kernels=build.kernels,
        variables=build.variables,
        origin=origin,
        log=build.log,
        options=options,
        variant=build.variant,
        tier="quick" if request.module.quick else "full",
        build=build,
        request=request,
    )


def _from_ptx(build: Build, request: BuildRequest, gpu: Device) -> tuple[bytes, str]:
    """Returns the image to load and its form: the PTX, or its cubin if options must act on it."""
    if not (flags := details_of(build).ptx_options):
        return build.ptx.encode(), "PTX, which the driver compiled,"
    from cukiln.loader.images import assemble_for

    cubin = assemble_for(gpu, build.ptx, flags, request.target.toolkit_pin)
    return cubin, f"PTX, which was assembled with {' '.join(flags)},"
