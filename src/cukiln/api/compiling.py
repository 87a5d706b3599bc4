"""`compile`, `compile_many` and `jit`: source to a build, and on to a module."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from cukiln.api.orders import Settings, Sources, order_of, task_of, terms_of
from cukiln.api.settings import machine_of, pin_of
from cukiln.builder.order import Goal, Task
from cukiln.compat.rules import Machine, gpu_refusal
from cukiln.compiler.request import strings_of, wrong
from cukiln.errors import Error, LoadError
from cukiln.runtime import devices
from cukiln.runtime.devices import Device
from cukiln.targets.target import Target, parse_target

# The builder and the launcher are imported in the functions, while `jit` waits for the driver.
if TYPE_CHECKING:
    from concurrent.futures import Executor

    from cukiln.compiler.build import Build
    from cukiln.runtime.module import Module

Targets = list[str] | tuple[str, ...]


@overload
def compile(
    source: Sources,
    target: str | None = None,
    *,
    driver: str | None = None,
    **settings: Unpack[Settings],
) -> "Build": ...
@overload
def compile(
    source: Sources, target: Targets, *, driver: str | None = None, **settings: Unpack[Settings]
) -> "list[Build]": ...
def compile(
    source: Sources,
    target: str | Targets | None = None,
    *,
    driver: str | None = None,
    **settings: Unpack[Settings],
) -> "Build | list[Build]":
    """Compile CUDA C++ to a cubin, or fetch it from the cache. With a target, no GPU is needed.

    `source` is a file if it is a Path, and code if it is a str. A list of them is linked, and may
    hold PTX, LTO IR and relocatable code too.
    `target` is as `sm_90` or `sm_90a`; the default is the current GPU's. A list of targets is
    compiled in parallel, and gives a list of builds.
    `driver` is the oldest driver that must accept the result; the default is this machine's.
    `defines` come before every header, and the source may not redefine one.
    `include_dirs` are searched for headers.
    `options` are the compiler's; each is applied or refused.
    `names` are the templates to instantiate, as `reduce<float>`.
    `debug` and `lineinfo` are nvcc's `-G` and `-lineinfo`.
    `optimize` is `full`, or `quick` for a much shorter compile and slower code.
    `compiler` is `auto`, `nvrtc` or `nvcc`. The default, `auto`, takes NVRTC, with any host code
    set aside, and goes on to nvcc only if the source needs it.
    `lto` optimises across the parts of a list.
    `variants` are alternatives, of which the first that fits is built. With `fallback`, one that
    fails gives a warning and the next is tried.
    `max_registers`, `max_spill_bytes` and `max_stack_bytes` fail a build that exceeds them.
    `toolkit` pins a CUDA version or folder, as `CUKILN_TOOLKIT` does.
    `timeout` stops the compile after that many seconds.
    `refresh` compiles again, whatever the cache holds.
    """
    order = order_of(source, settings)
    if not isinstance(target, (list, tuple)):
        import cukiln.builder.produce as builder

        return builder.produce(task_of(order, target, driver, settings))
    from cukiln.builder.many import all_or_error, produce_all

    if not target:
        raise wrong("target", "a target, or a list of at least one", target)
    tasks = [task_of(order, str(it), driver, settings) for it in target]
    return all_or_error(tasks, produce_all(tasks, f"Compiling {order.name}"))


@overload
def compile_many(
    jobs: Iterable[Mapping[str, Any]],
    *,
    executor: "Executor | None" = None,
    return_exceptions: Literal[False] = False,
    **shared: Any,
) -> "list[Build]": ...


@overload
def compile_many(
    jobs: Iterable[Mapping[str, Any]],
    *,
    executor: "Executor | None" = None,
    return_exceptions: bool,
    **shared: Any,
) -> "list[Build | Error]": ...


def compile_many(
    jobs: Iterable[Mapping[str, Any]],
    *,
    executor: "Executor | None" = None,
    return_exceptions: bool = False,
    **shared: Any,
) -> "list[Build] | list[Build | Error]":
    """Compile in parallel. Each job is a dict of `compile`'s arguments, laid over the `shared`.

    `executor` is any `concurrent.futures.Executor`; the default is this machine's cores. Its
    workers need cukiln and the same compiler, but not the sources.
    Every job is finished and cached before the first error is raised. With `return_exceptions`,
    each error takes its build's place instead.
    """
    from cukiln.builder.many import produce_all

    planned = [_task_or_error(it, shared) for it in jobs]
    made = iter(produce_all([it for it in planned if isinstance(it, Task)], "Compiling", executor))
    results = [next(made) if isinstance(it, Task) else it for it in planned]
    for result in results:
        if isinstance(result, Error) and not return_exceptions:
            raise result
    return results


def _task_or_error(job: object, shared: Mapping[str, Any]) -> Task | Error:
    if not isinstance(job, Mapping) or "source" not in (settings := {**shared, **job}):
        raise wrong("Each job", 'a dict with a "source"', job)
    source, target, driver = (settings.pop(it, None) for it in ("source", "target", "driver"))
    try:
        return task_of(order_of(source, settings), target, driver, settings)
    except Error as error:
        return error


def jit(
    source: Sources,
    target: str | None = None,
    *,
    device: int | Device | None = None,
    **settings: Unpack[Settings],
) -> "Module":
    """Compile as `compile` does, and load the result on a GPU: by default the current one.

    With `optimize="tiered"` it returns a quick build, and moves its kernels over to the full one
    when that is ready.
    """
    settings["options"] = options = tuple(strings_of("options", settings.get("options", ())))
    order, terms = order_of(source, settings), terms_of(settings)
    gpu = devices.device(device)
    gpu._context.create_meanwhile()
    import cukiln.api.jitting as jitting

    machine, pin = machine_of(gpu), pin_of(settings.get("toolkit"))
    goal = Goal(machine, pin)
    if target is not None:
        goal = Goal(_that_runs(parse_target(str(target)), gpu, machine), pin, machine.driver)
    task = Task(order, goal, terms)
    if settings.get("optimize") == "tiered":
        from cukiln.api.tiers import tiered

        return tiered(task, gpu, options)
    return jitting.module_of(task, gpu, options)


def _that_runs(target: Target, gpu: Device, machine: Machine) -> Target:
    """Checked before the compile, which may be long."""
    if refusal := gpu_refusal(target, machine.gpu):
        raise LoadError(
            f"Code for {target} cannot run on {gpu.name} ({gpu.target})",
            cause=refusal.cause,
            evidence=refusal.reason,
            fix=[*refusal.fix, "leave the target out"],
        )
    return target
