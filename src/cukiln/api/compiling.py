"""`compile` and `jit`: source to a build, and on to a module."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cukiln.api.settings import machine_of, pin_of, seconds_of
from cukiln.binary.signature import VAGUE_DTYPES
from cukiln.compat.rules import Machine, gpu_refusal
from cukiln.compiler.request import Defines, StrPath, make_request, strings_of
from cukiln.errors import DriverError, FallbackWarning, InputError, LoadError, ToolkitError
from cukiln.log import log
from cukiln.runtime import devices
from cukiln.runtime.devices import Device
from cukiln.runtime.driver import installed_version
from cukiln.targets.facts import Version, parse_driver
from cukiln.targets.target import Target, parse_target

# The builder and the launcher are imported in the functions, while `jit` waits for the driver.
if TYPE_CHECKING:
    from cukiln.compiler.build import Build
    from cukiln.runtime.module import Module


def compile(
    source: StrPath,
    target: str | None = None,
    *,
    defines: Defines | None = None,
    include_dirs: Iterable[StrPath] = (),
    options: Iterable[str] = (),
    names: Iterable[str] = (),
    debug: bool = False,
    lineinfo: bool = False,
    toolkit: StrPath | None = None,
    driver: str | None = None,
    timeout: float | None = None,
) -> "Build":
    """Compile CUDA C++ to a cubin, or fetch it from the cache. With a target, no GPU is needed.

    `source` is a file if it is a Path, and code if it is a str.
    `target` is as `sm_90` or `sm_90a`; the default is the current GPU's.
    `defines` come before every header, and the source may not redefine one.
    `options` are NVRTC's; each is applied or refused.
    `names` are the templates to instantiate, as `reduce<float>`.
    `debug` and `lineinfo` are nvcc's `-G` and `-lineinfo`.
    `toolkit` pins a CUDA version or folder, as `CUKILN_TOOLKIT` does.
    `driver` is the oldest driver that must accept the result; the default is this machine's.
    `timeout` stops the compile after that many seconds.
    """
    import cukiln.builder.source as builder

    request = make_request(
        source,
        defines=defines,
        include_dirs=include_dirs,
        options=options,
        names=names,
        debug=debug,
        lineinfo=lineinfo,
    )
    how = pin_of(toolkit), seconds_of(timeout)
    named_driver = None if driver is None else parse_driver(str(driver))
    if target is None:
        return builder.build_for_machine(request, _this_machine(named_driver), *how)
    wanted = parse_target(str(target))
    if not named_driver and (local_driver := installed_version()):
        try:
            return builder.build_for_target(request, wanted, local_driver, *how)
        except ToolkitError as error:
            if error.cause not in ("driver-older-than-runtime", "ptx-newer-than-driver"):
                raise
            log("this machine's driver cannot run the result; compiling for another machine")
    return builder.build_for_target(request, wanted, named_driver, *how)


def jit(
    source: StrPath,
    target: str | None = None,
    *,
    defines: Defines | None = None,
    include_dirs: Iterable[StrPath] = (),
    options: Iterable[str] = (),
    names: Iterable[str] = (),
    debug: bool = False,
    lineinfo: bool = False,
    toolkit: StrPath | None = None,
    device: int | Device | None = None,
    timeout: float | None = None,
) -> "Module":
    """Compile as `compile` does, and load the result on a GPU: by default the current one."""
    options = tuple(strings_of("options", options))
    request = make_request(
        source,
        defines=defines,
        include_dirs=include_dirs,
        options=options,
        names=names,
        debug=debug,
        lineinfo=lineinfo,
    )
    how = pin_of(toolkit), seconds_of(timeout)
    gpu = devices.device(device)
    gpu._context.create_meanwhile()
    import cukiln.builder.source as builder
    import cukiln.runtime.module as modules

    machine = machine_of(gpu)
    if target is None:
        build = builder.build_for_machine(request, machine, *how)
    else:
        wanted = parse_target(str(target))
        _refuse_unless_runs(wanted, gpu, machine)
        build = builder.build_for_target(request, wanted, machine.driver, *how)

    made_for = parse_target(build.target)
    form = "PTX, which the driver compiled," if made_for.virtual else "a cubin"
    origin = f"{form} for {build.target} from CUDA {build.toolkit}"
    if target is None and (made_for.virtual or made_for.number != machine.gpu):
        origin += f", since no usable toolkit knows {gpu.target}"
        if made_for.virtual:
            message = f"Loading {origin}. Install a newer toolkit for faster loads and code."
            warnings.warn(message, FallbackWarning, stacklevel=2)
    for name, kernel in build.kernels.items():
        if any(it.dtype in VAGUE_DTYPES for it in kernel.parameters):
            message = f"The parameter types of {name} cannot be found out; only sizes are checked."
            warnings.warn(message, FallbackWarning, stacklevel=2)
    log(f"loading {origin}")
    image = build.ptx.encode() if made_for.virtual else build.cubin
    return modules.Module(
        modules.Code(image, build.kernels, build.variables, origin, build.log, options), gpu, build
    )


def _this_machine(driver: Version | None) -> Machine:
    try:
        machine = machine_of(devices.device())
    except DriverError as error:
        raise InputError(
            "No target was given, and there is no GPU to take one from",
            cause="invalid-target",
            evidence=error.summary,
            fix='name one: target="sm_90", or --target sm_90',
        ) from error
    return Machine(machine.gpu, driver or machine.driver)


def _refuse_unless_runs(target: Target, gpu: Device, machine: Machine) -> None:
    """Before the compile, which may be long."""
    if refusal := gpu_refusal(target, machine.gpu):
        raise LoadError(
            f"Code for {target} cannot run on {gpu.name} ({gpu.target})",
            cause=refusal.cause,
            evidence=refusal.reason,
            fix=[*refusal.fix, "leave the target out"],
        )
