"""Starts on a quick build, and switches to the full one when a thread has made it."""

import atexit
import contextlib
import itertools
import os
import re
import threading
from collections import Counter

from cukiln.api.jitting import code_of, module_of
from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.builder.order import MissError, Task
from cukiln.builder.produce import produce
from cukiln.compiler.build import Build
from cukiln.compiler.deadline import Cancelled
from cukiln.errors import CompileError, ToolkitError
from cukiln.log import log, warn
from cukiln.runtime.devices import Device
from cukiln.runtime.module import Module

# The compiler's literals and tables, and the empty objects of CUDA's libraries.
_HOLDS_NO_STATE = re.compile(
    r"\$str|__(const|cudart|unnamed)_|vtable for|(cuda|thrust|cub|cooperative_groups)::"
)
_EXIT_SECONDS = 2

_running: set["_Upgrade"] = set()
os.register_at_fork(after_in_child=_running.clear)


def tiered(quick: Task, gpu: Device, options: tuple[str, ...]) -> Module:
    full = quick._replace(order=quick.order.with_each(quick=False))
    with contextlib.suppress(MissError):
        return module_of(full.on(cached_only=True), gpu, options)
    try:
        # A budget is for the code that stays.
        module = module_of(quick._replace(order=quick.order._replace(budget=None)), gpu, options)
    except ToolkitError as error:
        if error.cause != "needs-newer-toolkit":
            raise
        warn(f"{error.summary}, so {full.order.name} waits for its full build.")
        return module_of(full, gpu, options)
    from_chosen = itertools.dropwhile(lambda it: it.name != module.variant, full.order.variants)
    full = full._replace(order=full.order._replace(variants=tuple(from_chosen)))
    module._await_switch = _Upgrade(module, full).wait
    return module


class _Upgrade:
    def __init__(self, module: Module, task: Task) -> None:
        assert module.build
        self._quick, self._name = module.build, task.order.name
        self._failure: Exception | None = None
        self._cancelled = threading.Event()
        if state := _state_of(self._quick):
            warn(
                f"{self._name} stays on its quick build, as a switch would reset "
                f"{', '.join(state)}. Once the full build is cached, the next jit loads that."
            )
        task = task.on(cancelled=self._cancelled, quiet=True)
        self._thread = threading.Thread(
            target=self._run,
            args=(None if state else module, task),
            name="cukiln-tier",
            daemon=True,
        )
        _running.add(self)
        self._thread.start()

    def wait(self, timeout: float | None) -> None:
        self._thread.join(timeout)
        if self._failure:
            raise self._failure

    def cancel(self) -> None:
        self._cancelled.set()
        self._thread.join(_EXIT_SECONDS)

    def _run(self, module: Module | None, task: Task) -> None:
        try:
            build = produce(task)
            if module and not self._cancelled.is_set():
                _require_same_program(self._quick, build, self._name)
                module._switch(code_of(build, task, module.options))
        except (Cancelled, KeyboardInterrupt):
            log(f"the full build of {self._name} was dropped")
        except Exception as error:
            self._failure = error
            with contextlib.suppress(Warning):  # which a filter may raise, here to nobody
                warn(f"{self._name} stays on its quick build, as the full one failed.\n{error}")
        finally:
            _running.discard(self)


@atexit.register
def _drop_unfinished() -> None:
    """Stops their compilers and removes their scratch files, which a daemon thread would leave."""
    for upgrade in list(_running):
        upgrade.cancel()


def _state_of(build: Build) -> list[str]:
    """The variables that the host or a kernel could have written."""
    words = Counter(re.findall(r"[\w$]+", build.ptx))  # once is its declaration alone
    used = (
        it.name
        for it in Cubin(Region.of(build.cubin)).variables
        if not _HOLDS_NO_STATE.match(it.name)
        if not build.ptx or words[it.symbol] > 1
    )
    return list(dict.fromkeys([*build.variables, *used]))


def _require_same_program(quick: Build, full: Build, name: str) -> None:
    def signatures(build: Build) -> object:
        return build.variant, {name: it.parameters for name, it in build.kernels.items()}

    pairs = zip(quick._inputs, full._inputs, strict=False)  # those of other variants come last
    if signatures(quick) != signatures(full) or any(a.states != b.states for a, b in pairs):
        raise CompileError(
            f"The full build of {name} is not the same program as the quick one",
            cause="source-changed",
            evidence="A header was edited in between."
            if full.variant == quick.variant
            else f"It fell back to variant {full.variant}.",
            fix="call jit again",
        )
