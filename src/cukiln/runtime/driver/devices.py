"""A GPU, through its primary context: the one that PyTorch, CuPy and JAX use too."""

import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from functools import cache, cached_property

from cukiln.errors import DriverError
from cukiln.runtime.driver.library import Driver, load_driver
from cukiln.validation import whole_number

_STACK_LIMIT = 0
RELAXED_CAPTURE = 2
NON_BLOCKING = 1  # the flag for a stream that does not wait for the default stream


class DeviceAttribute(IntEnum):
    """The device attributes that are used, named as in cuda.h after `CU_DEVICE_ATTRIBUTE_`."""

    MAX_THREADS_PER_BLOCK = 1
    MAX_BLOCK_DIM_X = 2
    MAX_BLOCK_DIM_Y = 3
    MAX_BLOCK_DIM_Z = 4
    MAX_GRID_DIM_X = 5
    MAX_GRID_DIM_Y = 6
    MAX_GRID_DIM_Z = 7
    MAX_REGISTERS_PER_BLOCK = 12
    MULTIPROCESSOR_COUNT = 16
    MEMORY_CLOCK_RATE = 36
    GLOBAL_MEMORY_BUS_WIDTH = 37
    L2_CACHE_SIZE = 38
    MAX_THREADS_PER_MULTIPROCESSOR = 39
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class Context:
    """A GPU's primary context. `with context as driver` makes it current.

    Afterwards the thread's own context is back, since frameworks take their current GPU from it.
    """

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver = driver
        self._device = driver.get(c_int, "cuDeviceGet", index)
        self._attributes: dict[DeviceAttribute, int] = {}
        self.sm = 10 * self.attribute(DeviceAttribute.COMPUTE_CAPABILITY_MAJOR)
        self.sm += self.attribute(DeviceAttribute.COMPUTE_CAPABILITY_MINOR)

    @cached_property
    def handle(self) -> int:
        """The `CUcontext`, made at first use, since it is costly and a compile needs none."""
        return int(self.driver.get(c_void_p, "cuDevicePrimaryCtxRetain", self._device))

    @cached_property
    def device_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self.driver.call("cuDeviceGetName", name, len(name), self._device)
        return name.value.decode()

    def attribute(self, which: DeviceAttribute) -> int:
        if which not in self._attributes:
            value = self.driver.get(c_int, "cuDeviceGetAttribute", which, self._device)
            self._attributes[which] = value
        return self._attributes[which]

    @cached_property
    def relay_stream(self) -> int:
        """A stream that runs nothing, and passes one context's order on to another."""
        with self as driver:
            return int(driver.get(c_void_p, "cuStreamCreate", NON_BLOCKING))

    def is_green_current(self) -> bool:
        """Tells whether the thread's current context is a green context of this GPU."""
        driver, current, green = self.driver, c_void_p(), c_void_p()
        driver.attempt("cuCtxGetCurrent", byref(current))
        if current.value in (None, self.handle) or not driver.has("cuStreamGetGreenCtx"):
            return False
        if driver.get(c_int, "cuCtxGetDevice") == self._device:
            driver.attempt("cuStreamGetGreenCtx", None, byref(green))
        return bool(green)

    def or_green(self) -> contextlib.AbstractContextManager[Driver]:
        """Returns the context for work on streams: this one, unless a green one is current.

        A green context is a share of the GPU's multiprocessors. It has the primary context's memory
        and modules, but a default stream of its own. It is pushed once more, because a library
        that selects its GPU in the block replaces the context on top of the thread's stack.
        """
        return self._push_current() if self.is_green_current() else self

    @contextlib.contextmanager
    def _push_current(self) -> Iterator[Driver]:
        self.driver.call("cuCtxPushCurrent_v2", self.driver.get(c_void_p, "cuCtxGetCurrent"))
        try:
            yield self.driver
        finally:
            self.__exit__()

    def __enter__(self) -> Driver:
        self.driver.call("cuCtxPushCurrent_v2", self.handle)
        return self.driver

    def __exit__(self, *_: object) -> None:
        self.driver.attempt("cuCtxPopCurrent_v2", byref(c_void_p()))


class DriverResource:
    """A driver handle that is released with its last reference."""

    __slots__ = ("_context", "_release", "handle")

    def __init__(self, context: Context, handle: int, release: str) -> None:
        self._context, self.handle, self._release = context, handle, release

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # The driver frees everything at exit, and after a fork the handle is the parent's.
        if not is_finalizing() and not self._context.driver.forked:
            with relaxed_capture(self._context) as driver:  # garbage is collected at any time
                driver.attempt(self._release, self.handle)


def set_capture_mode(driver: Driver, mode: int = RELAXED_CAPTURE) -> int:
    """Sets this thread's graph capture mode, and returns the one before.

    Unless the mode is relaxed, this thread's calls can break a capture on any thread.
    """
    exchanged = c_int(mode)
    driver.attempt("cuThreadExchangeStreamCaptureMode", byref(exchanged))
    return exchanged.value


@contextlib.contextmanager
def relaxed_capture(context: Context) -> Iterator[Driver]:
    """Enters the context for work, such as loading code, that must not break a graph capture."""
    with context as driver:
        before = set_capture_mode(driver)
        try:
            yield driver
        finally:
            set_capture_mode(driver, before)


def allocate(context: Context, size: int) -> DriverResource:
    """Returns new memory on the GPU. Its `handle` is the address."""
    with context as driver:
        address = driver.get(c_uint64, "cuMemAlloc_v2", max(size, 1))
    return DriverResource(context, address, "cuMemFree_v2")


class Device:
    """One GPU. Get it from `cukiln.device`.

    Attributes:
        index: The GPU's number among those that are visible.
    """

    def __init__(self, driver: Driver, index: int) -> None:
        self.index = index
        self._context = Context(driver, index)

    def __repr__(self) -> str:
        return f"<cukiln.Device {self.index}: {self.name} ({self.target})>"

    @property
    def name(self) -> str:
        """The GPU's model, as the driver names it."""
        return self._context.device_name

    @property
    def target(self) -> str:
        """The GPU's own target, such as `sm_90`."""
        return f"sm_{self._context.sm}"

    @property
    def multiprocessors(self) -> int:
        """The number of streaming multiprocessors."""
        return self._context.attribute(DeviceAttribute.MULTIPROCESSOR_COUNT)

    @property
    def stack_limit(self) -> int:
        """Bytes of stack for each thread. Recursive kernels need it raised."""
        with self._context as driver:
            return int(driver.get(c_size_t, "cuCtxGetLimit", _STACK_LIMIT))

    @stack_limit.setter
    def stack_limit(self, size: int) -> None:
        with self._context as driver:
            code = driver.attempt("cuCtxSetLimit", _STACK_LIMIT, whole_number("stack_limit", size))
        if code:
            raise DriverError(
                f"{self.name} cannot give each thread {size:,} bytes of stack",
                cause="stack-limit",
                evidence=f"It is reserved for every resident thread: {driver.describe(code)}.",
                fix="ask for less; a thread can have under 512 KiB",
            )

    def synchronize(self) -> None:
        """Waits for all work on this GPU, and raises if any of it faulted."""
        with self._context as driver:
            driver.call("cuCtxSynchronize")


def device(index: "int | Device | None" = None) -> Device:
    """Returns a GPU by its number.

    Args:
        index: The default is this thread's current GPU, as frameworks set it, or else 0.
    """
    if isinstance(index, Device):
        return index
    driver = load_driver()
    driver.start()
    if index is None:
        # compute-sanitizer reports every failed call, so the device is asked for only if it is set.
        context, current = c_void_p(), c_int()
        driver.attempt("cuCtxGetCurrent", byref(context))
        unset = not context or driver.attempt("cuCtxGetDevice", byref(current))
        return _device(driver, 0 if unset else current.value)
    return _device(driver, whole_number("device", index))


def all_devices() -> list[Device]:
    count = device(0)._context.driver.get(c_int, "cuDeviceGetCount")
    return [device(index) for index in range(count)]


def context_of(gpu: Device) -> Context:
    """Returns the GPU's context, which has what `Device` does not offer to users."""
    return gpu._context


def create_context_in_background(gpu: Device) -> None:
    """Starts to create the GPU's context on another thread, unless it exists.

    That takes longer than a cache hit and all its imports. A failure is ignored here, since the
    first use of the context meets it again.
    """

    def create() -> None:
        with contextlib.suppress(DriverError):
            _ = gpu._context.handle

    if "handle" not in vars(gpu._context):
        threading.Thread(target=create, name="cukiln-context").start()


@cache
def _device(driver: Driver, index: int) -> Device:
    count = driver.get(c_int, "cuDeviceGetCount")
    if index >= count:
        raise DriverError(
            f"There is no GPU {index}",
            cause="no-visible-device",
            evidence=f"{count} visible, numbered from 0.",
            fix=["choose a lower number", "check CUDA_VISIBLE_DEVICES"],
        )
    return Device(driver, index)
