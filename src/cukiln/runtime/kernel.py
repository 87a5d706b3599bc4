"""A loaded kernel. The native launcher is its base, and calls here for all that is unusual."""

import math
import os
from _thread import allocate_lock
from collections.abc import Callable
from ctypes import c_void_p
from functools import cached_property
from typing import Any, NoReturn

from cukiln.binary.signature import KernelInfo
from cukiln.errors import InputError, LaunchError
from cukiln.log import switched_on
from cukiln.runtime import _launcher, keywords, lifetimes, status, values
from cukiln.runtime._launcher import Launch
from cukiln.runtime.arrays import ANY_DTYPE
from cukiln.runtime.call import Call, mismatch
from cukiln.runtime.devices import Device, Resource, whole_number
from cukiln.runtime.settings import (
    PORTABLE_CLUSTER,
    FunctionAttribute,
    Limits,
    Occupancy,
    Settings,
    Shape,
    shape_of,
)
from cukiln.runtime.streams import is_capturing, stream_handle, this_thread

DEFAULT_SHARED_BYTES = 48 * 1024
_attribute_lock = allocate_lock()


def set_debug(enabled: bool) -> None:
    """Wait after each launch, so that a fault is raised at once and names its kernel."""
    (_launcher.detours.add if enabled else _launcher.detours.discard)("debug")


def _after_fork() -> None:
    """Launches must reach Python to be refused. A child that starts CUDA itself is exempt."""
    if Kernel._any_loaded:
        _launcher.detours.add("fork")


set_debug(switched_on("CUKILN_DEBUG"))
os.register_at_fork(after_in_child=_after_fork)


class Kernel(_launcher.Kernel):
    """Launch it as `kernel[grid, block](*arguments)`, or through `configure`."""

    _any_loaded = False

    def __init__(self, info: KernelInfo, code: Resource, device: Device) -> None:
        self.device = device
        self._attributes: dict[FunctionAttribute, int] = {}
        self._codes: list[Resource] = []  # all that it has run: a captured graph may hold any
        context = device._context
        parameters = [
            (
                values.native_kind(it),
                it.size,
                it.alignment if it.takes_arrays else 0,
                it.takes_arrays and not it.extents,
                not it.const,
                it.dtype in ANY_DTYPE,
                it.extents,
            )
            for it in info.parameters
        ]
        super().__init__(context.driver.launcher_table, context.handle, device.index, parameters)
        self._use(info, code)
        Kernel._any_loaded = True

    def _use(self, info: KernelInfo, code: Resource) -> None:
        """Take the code from a loaded module; existing launches follow. The signature must stay."""
        with _attribute_lock, self.device._context as driver:
            function = driver.get(
                c_void_p, "cuModuleGetFunction", code.handle, info.symbol.encode()
            )
            for attribute, value in self._attributes.items():
                driver.call("cuFuncSetAttribute", function, attribute, value)
            self.info, self._function = info, function
            self._known_limits: Limits | None = None
            self._codes.append(code)
            self._bind(function, code)
        self._allow_cluster(info.cluster)

    def __repr__(self) -> str:
        return f"<cukiln.Kernel {self.info.signature}>"

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise InputError(
            f"{self.info.name} needs a grid and a block before its arguments",
            cause="invalid-option",
            fix="launch it as kernel[grid, block](*arguments)",
        )

    def configure(
        self,
        grid: Shape,
        block: Shape,
        *,
        stream: object = None,
        shared_bytes: int = 0,
        cluster: Shape | None = None,
        cooperative: bool = False,
        programmatic: bool = False,
        carveout: int | None = None,
        ordered: bool = True,
    ) -> Launch:
        """A launch to call with the kernel's arguments, as often as you like.

        `stream` replaces the arrays' current stream. The launch still waits for their earlier
        work and keeps them alive until it is done, unless `ordered` is false.
        `shared_bytes` is dynamic shared memory, up to the GPU's limit.
        `cooperative` allows grid-wide synchronisation.
        `programmatic` lets it start before the previous kernel on its stream has ended.
        `carveout` is the percentage of L1 that is preferred as shared memory.
        """
        settings = Settings(
            shape_of("grid", grid),
            shape_of("block", block),
            whole_number("shared_bytes", shared_bytes),
            None if stream is None else stream_handle(stream),
            None if cluster is None else shape_of("cluster", cluster),
            bool(cooperative),
            bool(programmatic),
            bool(ordered),
            stream,
        )
        percent = -1 if carveout is None else whole_number("carveout", carveout, highest=100)
        limits = self._limits()
        limits.check(settings)
        self._allow_shared(settings.shared_bytes)
        self._allow_cluster(settings.cluster)
        if cooperative:
            limits.check_residency(settings)
        return self._prepare(
            settings,
            settings.grid,
            settings.block,
            settings.shared_bytes,
            settings.stream,
            settings.cluster or (0, 0, 0),
            settings.cooperative,
            settings.programmatic,
            percent,
            settings.ordered,
        )

    def occupancy(self, block: Shape, shared_bytes: int = 0) -> Occupancy:
        """How many such blocks the GPU holds at once. Raises if it cannot hold one."""
        shape, limits = shape_of("block", block), self._limits()
        limits.check_block(shape, shared_bytes := whole_number("shared_bytes", shared_bytes))
        self._allow_shared(shared_bytes)
        return limits.occupancy(math.prod(shape), shared_bytes)

    def suggest_block(
        self, shared_bytes: int | Callable[[int], int] = 0, *, at_most: int = 1024
    ) -> int:
        """The largest block with the highest occupancy. Time it: that is not always the fastest.

        `shared_bytes` is dynamic shared memory, or a function that gives it for a block size.
        """
        limits = self._limits()
        needs = {
            it: whole_number(
                "shared_bytes", shared_bytes(it) if callable(shared_bytes) else shared_bytes
            )
            for it in limits.block_sizes(whole_number("at_most", at_most, lowest=1))
        }
        # If none fits, the smallest is left to say why.
        fitting = [it for it in needs if needs[it] <= limits.most_dynamic_shared] or [min(needs)]
        return max(
            fitting,
            key=lambda it: (it * self.occupancy(it, needs[it]).blocks_per_multiprocessor, it),
        )

    def _limits(self) -> Limits:
        if self._known_limits is None:
            self._known_limits = Limits(self.info, self.device._context, self._function)
        return self._known_limits

    def _allow_shared(self, dynamic: int) -> None:
        if self._limits().static_shared + dynamic > DEFAULT_SHARED_BYTES:
            self._raise(FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)

    def _allow_cluster(self, cluster: tuple[int, ...] | None) -> None:
        if cluster and math.prod(cluster) > PORTABLE_CLUSTER:
            self._raise(FunctionAttribute.NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)

    def _raise(self, attribute: FunctionAttribute, value: int) -> None:
        """Attributes only ever grow, so that one launch's settings cannot break another's."""
        if value > self._attributes.get(attribute, 0):
            with _attribute_lock, self.device._context as driver:
                value = max(value, self._attributes.get(attribute, 0))
                driver.call("cuFuncSetAttribute", self._function, attribute, value)
                self._attributes[attribute] = value

    # The native launcher calls the methods below.

    def _configure_key(self, key: Any) -> Launch:
        if not isinstance(key, tuple) or len(key) != 2:
            raise InputError(
                f"{self.info.name}[...] takes a grid and a block",
                cause="invalid-option",
                evidence=f"Given: {key!r:.100}",
                fix="write kernel[grid, block]; configure() takes the stream and shared memory",
            )
        return self.configure(*key)

    def _pack(self, index: int, value: object) -> bytes:
        try:
            return values.pack(self.info.parameters[index], value)
        except values.MismatchError as error:
            raise mismatch(self.info, index, error) from None

    @cached_property
    def _places(self) -> dict[str, int]:
        return keywords.places_of(self.info)

    def _launch_by_name(
        self, launch: Launch, arguments: tuple[object, ...], names: tuple[str, ...]
    ) -> None:
        launch(*keywords.in_order(self.info, self._places, arguments, names))

    def _launch_checked(self, launch: Launch, settings: Any, arguments: tuple[object, ...]) -> None:
        explicit = settings if isinstance(settings, Settings) else Settings((), ())
        with self.device._context as driver:
            call = Call(self.info, self.device, arguments, explicit.stream)
            for index, dtype, row in call.approved:
                self._approve(index, dtype, row)
            stream = call.stream
            if recording := this_thread.recording:
                recording.require_frameworks()
                stream = recording.redirect(self.device._context, stream)
            waits = "debug" in _launcher.detours and not is_capturing(driver, stream)
            if waits:  # so that an earlier fault is not laid at this kernel's door
                driver.call("cuCtxSynchronize")
            if call.submit(launch, stream, ordered=explicit.ordered):
                self._captured(stream, arguments)
            if waits and (code := driver.attempt("cuStreamSynchronize", stream)):
                raise LaunchError(
                    f"{self.info.name} faulted on the GPU",
                    cause="kernel-fault",
                    evidence=f"{self.info.signature}\n{driver.describe(code)}",
                    fix=status.FAULT_FIXES[1:],
                )

    def _captured(self, stream: int, arguments: tuple[object, ...]) -> None:
        from cukiln.runtime.retention import retain_launch

        retain_launch(self.device._context, stream, self, arguments)

    def _take_event(self) -> int:
        return lifetimes.take_event(self.device._context)

    def _hold(self, event: int, stream: int, objects: object) -> None:
        lifetimes.hold(self.device._context, event, stream, objects)

    def _refused(self, settings: Any, code: int) -> NoReturn:
        description = self.device._context.driver.describe(code)
        if code in (*status.FAULTS, *status.CAPTURE_FAULTS, status.NOT_INITIALIZED):
            raise status.call_failed(f"The launch of {self.info.name}", code, description)
        if not isinstance(settings, Settings):
            settings = Settings(shape_of("grid", settings[0]), shape_of("block", settings[1]))
        self._limits().check(settings)
        fix = "set CUDA_LOG_FILE=stderr for the driver's own account"
        if code == status.INVALID_HANDLE:
            fix = f"use a stream that is still open and belongs to GPU {self.device.index}"
        raise LaunchError(
            f"The driver refused to launch {self.info.name}",
            cause="launch-refused",
            evidence=f"Grid {settings.grid}, block {settings.block}: {description}.",
            fix=fix,
        )
