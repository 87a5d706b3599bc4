"""`tune`: a kernel that searches for its own fastest configuration."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

from cukiln.builder.request import BuildRequest, CompileSettings, Sources, module_spec, toolkit_pin
from cukiln.errors import nearest as nearest_name
from cukiln.loader.builds import target_for_gpu
from cukiln.operators.definition import SETTINGS
from cukiln.runtime.driver import devices
from cukiln.runtime.driver.devices import Device
from cukiln.tuning.configurations import checked_choices, tuning_error
from cukiln.tuning.kernel import TunedKernel
from cukiln.validation import (
    invalid_argument,
    line_of_text,
    one_of,
    positive_number,
    strings_of,
    timeout_seconds,
    whole_number,
)


def tune(
    source: Sources,
    kernel: str,
    *,
    space: Mapping[str, Iterable[Any]],
    grid: Any = None,
    block: Any = None,
    where: Callable[..., object] | None = None,
    key: Any = None,
    expect: Callable[..., Mapping[str, Any]] | None = None,
    tolerance: float | None = None,
    ignore: Iterable[str] = (),
    seconds: float | None = None,
    trials: int | None = None,
    run_timeout: float | None = None,
    cold: bool = False,
    nearest: bool = False,
    refresh: bool = False,
    executor: Executor | None = None,
    target: str | None = None,
    device: int | Device | None = None,
    **settings: Any,
) -> TunedKernel:
    """Returns a kernel that searches a space at the first call for each key, and runs the winner.

    `where`, `key` and the launch's settings are rules: constants, or functions of the parameters
    that they name, the kernel's or the space's. A rule sees only an array's shape and dtype.

    Args:
        source: A file, a string of code or a list of parts, as for `compile`.
        kernel: The name of a kernel or a template.
        space: The values to try for each define, template argument or setting of the launch.
        grid: As for `Kernel.configure`.
        block: As for `Kernel.configure`.
        where: Says whether a configuration may be tried.
        key: Gives one value for all the calls that share a winner. The default is the shapes.
        expect: Gets the arguments that it names, and returns the right outputs by name. The default
            is to compare with the first configuration's.
        tolerance: The relative error that a float may have, in place of the one for its dtype.
        ignore: The arrays whose contents do not matter after a run, such as scratch space.
        seconds: The time limit of each search.
        trials: The most configurations that a search tries. With neither limit, it is 500.
        run_timeout: The seconds after which one run of a candidate is stopped.
        cold: Times each run with an empty L2 cache.
        nearest: Where no search can be made, as in a graph capture, uses a similar key's winner.
        refresh: Searches again, whatever the cache holds.
        executor: Where to compile, as for `compile_many`.
        target: As for `jit`.
        device: The GPU, or its index. The default is the current one.
        **settings: Other arguments of `Kernel.configure`, such as `shared_bytes`, and of `compile`.
    """
    # These import NumPy, which `from cukiln import *` must not.
    from cukiln.tuning.evaluator import Criteria
    from cukiln.tuning.rules import names_taken_by
    from cukiln.tuning.scheduler import SearchBudget
    from cukiln.tuning.source import TunableSource
    from cukiln.tuning.tuner import Tuner, TuningSettings

    choices = checked_choices(line_of_text("kernel", kernel), space)
    known = {*SETTINGS, *CompileSettings.__optional_keys__}
    for name in settings.keys() - known:
        every = known | (tune.__kwdefaults__ or {}).keys()
        raise tuning_error(kernel, f"tune has no argument {name!r}.", nearest_name(name, every))
    launch = {name: settings.pop(name, None) for name in SETTINGS} | {"grid": grid, "block": block}
    for name in ("grid", "block"):
        if launch[name] is None and name not in choices:
            raise tuning_error(
                kernel, f"It has no {name}.", f"pass {name}=", f'add "{name}" to the space'
            )
    if executor is not None and not hasattr(executor, "submit"):
        raise invalid_argument("executor", "a concurrent.futures.Executor", executor)
    tuning_settings = TuningSettings(
        SearchBudget(
            None if seconds is None else positive_number("seconds", seconds),
            None if trials is None else whole_number("trials", trials, lowest=1),
        ),
        Criteria(
            None
            if tolerance is None
            else float(tolerance and positive_number("tolerance", tolerance)),
            strings_of("ignore", [ignore] if isinstance(ignore, str) else ignore),
            bool(cold),
            None if run_timeout is None else min(positive_number("run_timeout", run_timeout), 1e6),
        ),
        executor,
        bool(nearest),
        bool(refresh),
    )
    one_of("optimize", settings.get("optimize", "full"), ("full", "quick"))
    if not (module := module_spec(source, settings, {})).sources:
        raise invalid_argument("source", "CUDA C++, or a list that has some", source)
    gpu = devices.device(device)
    devices.create_context_in_background(gpu)
    target_spec = target_for_gpu(gpu, target, toolkit_pin(settings.get("toolkit")))
    timeout = timeout_seconds(settings.get("timeout"))
    request = BuildRequest(module, target_spec, timeout, on_demand=True)
    tunable = TunableSource(request, kernel, gpu, choices, names_taken_by(launch.values()))
    rules = {"where": where, "key": key, "expect": expect, **launch}
    given = {name: rule for name, rule in rules.items() if rule is not None}
    return TunedKernel(Tuner(tunable, choices, given, tuning_settings))
