"""A loaded kernel. The native launcher is its base, and calls here for all that is unusual."""

import contextlib
import math
import os
import struct
from _thread import allocate_lock
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from cukiln.binary.signature import KernelInfo
from cukiln.errors import InputError, LaunchError
from cukiln.log import switched_on
from cukiln.runtime.arguments import keywords, structs
from cukiln.runtime.arguments.call import CheckedCall, mismatch_error
from cukiln.runtime.arguments.specs import specs_of
from cukiln.runtime.arguments.values import MismatchError
from cukiln.runtime.driver import status
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.driver.streams import is_capturing, stream_handle, this_thread
from cukiln.runtime.launch.lifetimes import lifetimes_of
from cukiln.runtime.launch.pending import PendingLaunch, Spans, fault_error, spans_of
from cukiln.runtime.launch.sanitizing import is_sanitizing
from cukiln.runtime.launch.settings import (
    PORTABLE_CLUSTER,
    FunctionAttribute,
    LaunchSettings,
    Limits,
    Occupancy,
    Shape,
    settings_of,
    shape_of,
)
from cukiln.runtime.native import launcher
from cukiln.runtime.native.launcher import Launch
from cukiln.validation import whole_number

DEFAULT_SHARED_BYTES = 48 * 1024
_MOST_SHARED = FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
_attribute_lock = allocate_lock()


def set_debug(enabled: bool) -> None:
    """Turns debug mode on or off, as `CUKILN_DEBUG` does at the start.

    In debug mode each launch waits for its kernel, so that a fault is raised at once and names it.
    """
    (launcher.slow_path_reasons.add if enabled else launcher.slow_path_reasons.discard)("debug")


def _after_fork() -> None:
    """Sends a child's launches through Python, which refuses them, if the parent has kernels.

    Otherwise the child may start CUDA itself, and its launches stay fast.
    """
    if Kernel._any_loaded:
        launcher.slow_path_reasons.add("fork")


set_debug(switched_on("CUKILN_DEBUG"))
os.register_at_fork(after_in_child=_after_fork)


class Kernel(launcher.KernelBase):
    """A kernel that is loaded on a GPU. Get it from a `Module`.

    Launch it as `kernel[grid, block](*arguments)`, or through `configure`. If it stands for a
    template or for overloads, the arguments choose the code that runs.

    Attributes:
        info: Its name, parameters and resources.
        device: The GPU.
    """

    _any_loaded = False

    def __init__(self, info: KernelInfo, image: LoadedImage) -> None:
        self.device = device = image.device
        self._attributes: dict[FunctionAttribute, int] = {}
        self._images: list[LoadedImage] = []  # all that it has run: a captured graph may hold any
        self._positions: dict[str, int] = {}  # filled when an argument is first passed by name
        context = device._context
        super().__init__(
            context.driver.launcher_table,
            context.handle,
            device.index,
            specs_of(info.parameters),
            self._positions,
            lifetimes_of(context),
        )
        self._set_code(info, image)
        Kernel._any_loaded = True

    def _set_code(self, info: KernelInfo, image: LoadedImage) -> None:
        function = image.find_function(info.symbol)
        with _attribute_lock:
            for attribute, value in self._attributes.items():
                with self.device._context as driver:
                    driver.call("cuFuncSetAttribute", function, attribute, value)
            self.info, self._function = info, function
            self._known_limits: Limits | None = None
            self._images.append(image)
            self._bind(function, image)
        self._allow_cluster(info.cluster)

    def __repr__(self) -> str:
        return f"<cukiln.Kernel {self.info.signature}>"

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise missing_grid_error(self.info.name)

    @property
    def ptx(self) -> str:
        """The kernel's PTX. Raises if its module has none, as with a cubin or linked code."""
        return self._images[-1].listing("ptx", self.info)

    @property
    def sass(self) -> str:
        """The kernel's machine code, as text. It takes nvdisasm to show that."""
        return self._images[-1].listing("sass", self.info)

    def specialize(self, **arguments: object) -> "Kernel":
        """Returns the template with these arguments. A call deduces the rest, or defaults apply.

        Args:
            **arguments: By the template parameter's name: a number, a bool, a dtype or C++ text.
        """
        if not arguments:
            return self
        function, is_instance, _ = self.info.name.partition("<")
        raise InputError(
            f"{self.info.name} has no template parameter that is still open",
            cause="invalid-option",
            evidence="All its arguments are given." if is_instance else "It is no template.",
            fix=f'specialize module["{function}"]' if is_instance else "launch it as it is",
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
        """Returns a launch, to call with the kernel's arguments as often as you like.

        Args:
            grid: The number of blocks, as one number or up to three.
            block: The number of threads in a block, as one number or up to three.
            stream: Replaces the arrays' current stream.
            shared_bytes: Dynamic shared memory for each block, up to the GPU's limit.
            cluster: The number of blocks in a cluster, as one number or up to three.
            cooperative: Allows grid-wide synchronisation.
            programmatic: Lets the kernel start before the previous one on its stream has ended.
            carveout: The percentage of L1 that is preferred as shared memory.
            ordered: Unless this is false, a launch on `stream` still waits for the arrays' earlier
                work, and keeps them alive until it is done.
        """
        handle = None if stream is None else stream_handle(stream)
        if cluster is None and carveout is None and not cooperative and not programmatic:
            key = grid, block, shared_bytes, handle, ordered, stream
            if launch := self._prepare_plain(key, self._attributes.get(_MOST_SHARED, 0)):
                return launch
        settings = LaunchSettings(
            shape_of("grid", grid),
            shape_of("block", block),
            whole_number("shared_bytes", shared_bytes),
            handle,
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
        """Returns how many such blocks the GPU holds at once. Raises if it cannot hold one.

        Args:
            block: The number of threads in a block, as one number or up to three.
            shared_bytes: Dynamic shared memory for each block.
        """
        shape, limits = shape_of("block", block), self._limits()
        limits.check_block(shape, shared_bytes := whole_number("shared_bytes", shared_bytes))
        self._allow_shared(shared_bytes)
        return limits.occupancy(math.prod(shape), shared_bytes)

    def suggest_block(
        self, shared_bytes: int | Callable[[int], int] = 0, *, at_most: int = 1024
    ) -> int:
        """Returns the largest block size with the highest occupancy.

        That size is not always the fastest, so time it.

        Args:
            shared_bytes: Dynamic shared memory, or a function that gives it for a block size.
            at_most: The largest size to consider.
        """
        limits = self._limits()
        shared_by_size = {
            size: whole_number(
                "shared_bytes", shared_bytes(size) if callable(shared_bytes) else shared_bytes
            )
            for size in limits.block_sizes(whole_number("at_most", at_most, lowest=1))
        }

        def resident_threads_and_size(size: int) -> tuple[int, int]:
            return size * self.occupancy(size, shared_by_size[size]).blocks_per_multiprocessor, size

        most_shared = limits.most_dynamic_shared
        fitting = [size for size, shared in shared_by_size.items() if shared <= most_shared]
        # If none fits, the smallest raises the error that says why.
        return max(fitting or [min(shared_by_size)], key=resident_threads_and_size)

    def _limits(self) -> Limits:
        if (limits := self._known_limits) is None:
            function = self._function
            limits = self._known_limits = Limits(self.info, self.device._context, function)
            if not self.info.cluster:  # for which the grid must also be whole clusters
                free_shared = max(DEFAULT_SHARED_BYTES - limits.static_shared, 0)
                self._approve_limits(function, *limits.largest_shapes(), free_shared)
        return limits

    def _allow_shared(self, dynamic: int) -> None:
        if self._limits().static_shared + dynamic > DEFAULT_SHARED_BYTES:
            self._increase_attribute(_MOST_SHARED, dynamic)

    def _allow_cluster(self, cluster: tuple[int, ...] | None) -> None:
        if cluster and math.prod(cluster) > PORTABLE_CLUSTER:
            self._increase_attribute(FunctionAttribute.NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)

    def _increase_attribute(self, attribute: FunctionAttribute, value: int) -> None:
        """Increases an attribute. None is lowered, which could break another launch's settings."""
        if value > self._attributes.get(attribute, 0):
            with _attribute_lock, self.device._context as driver:
                value = max(value, self._attributes.get(attribute, 0))
                driver.call("cuFuncSetAttribute", self._function, attribute, value)
                self._attributes[attribute] = value

    # The native launcher calls the methods below, by these names.

    def _configure_key(self, key: Any) -> Launch:
        """Serves `kernel[key]` where the grid and block are not plain positive ints."""
        if not isinstance(key, tuple) or len(key) != 2:
            raise InputError(
                f"{self.info.name}[...] takes a grid and a block",
                cause="invalid-option",
                evidence=f"Given: {key!r:.100}",
                fix="write kernel[grid, block]; configure() takes the stream and shared memory",
            )
        return self.configure(*key)

    def _pack(self, index: int, value: object) -> bytes | None:
        """Returns the bytes of a by-value argument that the native launcher cannot pack.

        If the value may hold arrays, None sends the call to `_launch_checked`.
        """
        if structs.is_taken_apart(parameter := self.info.parameters[index], value):
            return None
        try:
            packed = structs.pack_whole(parameter, value)
        except MismatchError as error:
            raise mismatch_error(self.info, index, error) from None
        if (layout := structs.layout_of(value)) is not None:
            self._approve_record(index, type(value), layout)
        return packed

    def _launch_by_name(
        self, launch: Launch, arguments: tuple[object, ...], names: tuple[str, ...]
    ) -> None:
        if not self._positions:
            self._positions.update(keywords.positions_of(self.info))
        launch(*keywords.in_order(self.info, self._positions, arguments, names))

    def _launch_checked(self, launch: Launch, settings: Any, arguments: tuple[object, ...]) -> None:
        """Checks a call that the native launcher did not accept, and launches it."""
        explicit = settings_of(settings)
        with self.device._context.or_green() as driver:
            call = CheckedCall(self.info, self.device, arguments, explicit.stream)
            for route, dtype, last_axes in call.approved_arrays:
                self._approve_array(route, dtype, last_axes)
            for route, approved_class in call.approved_classes:
                self._approve_class(route, approved_class)
            if this_thread.on_launch:
                this_thread.on_launch(call)
            stream = call.stream
            if capture := this_thread.capture:
                capture.require_frameworks_captured()
                capture.uses_default_stream |= 0 in call.arrays_by_stream
                stream = capture.redirect(self.device._context, stream)
            if is_sanitizing() and self._sanitize_checked(launch, explicit, call, stream):
                return
            waits = "debug" in launcher.slow_path_reasons and not is_capturing(driver, stream)
            if waits:  # so that an earlier fault is not blamed on this kernel
                self.device.synchronize()
            if _submit(launch, call, stream, ordered=explicit.ordered):
                self._captured(stream, call.flat_arguments)
            if waits and (code := driver.attempt("cuStreamSynchronize", stream)):
                fixes = status.SANITIZE_FIX, status.COMPUTE_SANITIZER_FIX
                raise fault_error(self.info, driver.describe(code), fixes)

    def _launch_sanitized(
        self,
        launch: Launch,
        settings: Any,
        arguments: tuple[object, ...],
        spans: Spans,
        stream: int,
        arrays_stream: int,
    ) -> bool:
        """Sanitizes a call that the native launcher accepts. Returns False if it is yet to run."""
        if not is_sanitizing():
            return False
        image, others = self._images[-1], {arrays_stream} - {stream}
        given = launch, settings_of(settings), arguments, spans, stream, others, None
        with self.device._context.or_green():
            return image.sanitizer(
                PendingLaunch(*given, self.info, image, self._limits(), self._pack)
            )

    def _sanitize_checked(
        self, launch: Launch, settings: LaunchSettings, call: CheckedCall, stream: int
    ) -> bool:
        """Does the same for a call that Python has checked."""
        image, others = self._images[-1], call.streams_to_wait_for(stream, ordered=settings.ordered)
        given = launch, settings, tuple(call.arguments), spans_of(call), stream, others, call
        return image.sanitizer(PendingLaunch(*given, self.info, image, self._limits(), self._pack))

    def _captured(self, stream: int, arguments: Iterable[object]) -> None:
        """Keeps the kernel and its arguments alive for the graph that captured their launch."""
        from cukiln.runtime.graphs.retention import retain_launch

        retain_launch(self.device._context, stream, self, arguments)

    def _refused(self, settings: Any, code: int) -> NoReturn:
        """Raises the error that says why the driver refused a launch."""
        description = self.device._context.driver.describe(code)
        if code in (*status.FAULTS, *status.CAPTURE_FAULTS, status.NOT_INITIALIZED):
            raise status.call_failed(f"The launch of {self.info.name}", code, description)
        settings = settings_of(settings)
        self._limits().check(settings)
        if code == status.COOPERATIVE_TOO_LARGE:
            raise self._limits().partition_error(settings)
        fix = "set CUDA_LOG_FILE=stderr for the driver's own account"
        if code == status.INVALID_HANDLE:
            fix = f"use a stream that is still open and belongs to GPU {self.device.index}"
        raise LaunchError(
            f"The driver refused to launch {self.info.name}",
            cause="launch-refused",
            evidence=f"Grid {settings.grid}, block {settings.block}: {description}.",
            fix=fix,
        )


def missing_grid_error(name: str) -> InputError:
    return InputError(
        f"{name} needs a grid and a block before its arguments",
        cause="invalid-option",
        fix="launch it as kernel[grid, block](*arguments)",
    )


def replace_code(kernel: Kernel, info: KernelInfo, image: LoadedImage) -> None:
    """Moves a kernel, and its existing launches, to other code with the same signature."""
    kernel._set_code(info, image)


@contextlib.contextmanager
def watch_launches(callback: Callable[[CheckedCall], None]) -> Iterator[None]:
    """Calls back with each launch that this thread makes in the block, before it is made."""
    outer, this_thread.on_launch = this_thread.on_launch, callback
    launcher.slow_path_reasons.add(reason := object())
    try:
        yield
    finally:
        launcher.slow_path_reasons.discard(reason)
        this_thread.on_launch = outer


def function_handle(kernel: Kernel) -> int:
    """Returns the `CUfunction` that the kernel runs now."""
    return kernel._function


def image_behind(kernel: Kernel) -> LoadedImage:
    """Returns the loaded code that the kernel runs now."""
    return kernel._images[-1]


def function_for(kernel: Kernel, settings: LaunchSettings) -> int:
    """Returns the kernel's `CUfunction`, which is then allowed the settings of another's launch."""
    kernel._allow_shared(settings.shared_bytes)
    kernel._allow_cluster(settings.cluster)
    return kernel._function


def _submit(launch: Launch, call: CheckedCall, stream: int, *, ordered: bool) -> bool:
    """Hands a checked call back to the native launcher. Returns whether it was captured."""
    others = call.streams_to_wait_for(stream, ordered=ordered)
    # A framework's stream waits for an implicit launch, and so does its reuse of freed memory.
    keep = (
        [*call.exports, *(others.values() if call.has_explicit_stream else ())] if ordered else []
    )
    packed = struct.pack(f"{len(others)}P", *others)
    return launch._submit(stream, tuple(call.arguments), packed, keep)
