"""Loads a twin on a GPU, and runs it in place of its kernel."""

import contextlib
import ctypes
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.compiler.sanitizer import tables
from cukiln.compiler.sanitizer.slots import Slot
from cukiln.compiler.sanitizer.tables import UNBOUNDED, Bounds
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.errors import DriverError
from cukiln.runtime.driver.devices import Device, context_of
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.launch.kernel import Kernel, function_for
from cukiln.runtime.launch.pending import PendingLaunch

# A multiprocessor has four schedulers, each with its own registers for whole warps.
_SCHEDULERS, _REGISTERS_OF_LANE, _WARP, _REGISTER_STEP = 4, 512, 32, 8
_SPARE_STACK_BYTES = 1024


class _TwinImage:
    """A twin's machine code on a GPU, with the addresses of its variables."""

    def __init__(self, cubin: bytes, twin: Twin, original: LoadedImage) -> None:
        image = LoadedImage(cubin, original.device)
        (info,) = Cubin(Region.of(cubin)).kernels
        self.kernel = Kernel(info, image)
        self.bounds, _ = image.find_variable(tables.BOUNDS)
        self.report, _ = image.find_variable(tables.REPORT)
        self.last_bounds: Sequence[Bounds] = ()
        self.is_report_clear = True
        self.constant_copies = []  # each with its destination, its source and its size
        for name in twin.constants:
            destination, _ = image.find_variable(name, missing_ok=True)
            source, size = original.find_variable(name, missing_ok=True)
            if destination and source:
                self.constant_copies.append((destination, source, size))


class LoadedTwin:
    """Runs a twin. Raises UncheckableError if that cannot be assembled.

    Args:
        twin: The twin.
        original: The module of the kernel that it stands for. It keeps no reference to that.
        assemble: Turns PTX into a cubin for the module's GPU.
    """

    def __init__(self, twin: Twin, original: LoadedImage, assemble: Callable[[str], bytes]) -> None:
        self.twin, self._assemble = twin, assemble
        self._spaces = [origin.space for origin in twin.origins]
        self._variables = {
            origin.name: Bounds(*original.find_variable(origin.name))
            for origin in twin.origins
            if origin.space == "global" and origin.name
        }
        self._image = _TwinImage(assemble(twin.ptx()), twin, original)
        self._leaner_images: dict[int, _TwinImage] = {}  # by the limit on their registers
        self._lock = threading.Lock()  # for the bounds and the report

    def bounds_of(self, pointers: Mapping[Slot, Bounds], shared_bytes: int) -> list[Bounds]:
        """Returns the bounds of each origin, for one launch."""
        bounds = []
        for origin in self.twin.origins:
            if origin.slot:
                bounds.append(pointers[origin.slot])
            elif origin.space == "global":
                bounds.append(self._variables.get(origin.name, UNBOUNDED))
            else:
                size = shared_bytes if origin.size is None else origin.size
                bounds.append(Bounds(0, size, origin.is_writable))
        # Where two pointers are equal, the compiler may use either one in the other's place.
        for one, other in self.twin.compared_origins:
            if joined := bounds[one].joined(bounds[other]):
                bounds[one] = bounds[other] = joined
        return bounds

    def run(self, launch: PendingLaunch, bounds: Sequence[Bounds]) -> bytes:
        """Launches the twin, waits for it, and returns its report."""
        device, stream = launch.image.device, launch.stream
        driver = context_of(device).driver
        report = ctypes.create_string_buffer(self.twin.report_bytes)
        stack = _deeper_stack(device) if launch.info.recursive else contextlib.nullcontext()
        with self._lock, stack:
            image = self._image_for(launch)
            if bounds != image.last_bounds:
                image.last_bounds = ()
                table = tables.pack_bounds(bounds, self._spaces, self.twin.limits)
                driver.call("cuMemcpyHtoDAsync_v2", image.bounds, table, len(table), stream)
                image.last_bounds = bounds
            for copy in image.constant_copies:
                driver.call("cuMemcpyDtoDAsync_v2", *copy, stream)
            if not image.is_report_clear:
                driver.call("cuMemsetD8Async", image.report, 0, len(report), stream)
            image.is_report_clear = False  # in case the wait is interrupted
            launch.submit(function_for(image.kernel, launch.settings))
            try:
                driver.call("cuMemcpyDtoHAsync_v2", report, image.report, len(report), stream)
            finally:
                launch.wait()  # whose error names the kernel
            image.is_report_clear = report.raw == bytes(len(report))
        return report.raw

    def _image_for(self, launch: PendingLaunch) -> _TwinImage:
        """Returns machine code that has few enough registers for the launch."""
        settings, blocks = launch.settings, 1
        if settings.cooperative or self.twin.may_wait_for_other_blocks:
            blocks = _blocks_at_once(launch)
        warps = blocks * math.ceil(math.prod(settings.block) / _WARP)
        limit = _REGISTERS_OF_LANE // math.ceil(warps / _SCHEDULERS)
        limit -= limit % _REGISTER_STEP
        if self._image.kernel.info.registers <= limit:
            return self._image
        launch.limits.check(settings)  # or a twin could fit where its kernel does not
        if limit not in self._leaner_images:
            cubin = self._assemble(self.twin.ptx(limit))
            self._leaner_images[limit] = _TwinImage(cubin, self.twin, launch.image)
        return self._leaner_images[limit]


def _blocks_at_once(launch: PendingLaunch) -> int:
    """Returns the blocks that a multiprocessor must hold, if the kernel has them all running."""
    settings = launch.settings
    blocks = math.ceil(math.prod(settings.grid) / launch.image.device.multiprocessors)
    occupancy = launch.limits.occupancy(math.prod(settings.block), settings.shared_bytes)
    return blocks if blocks <= occupancy.blocks_per_multiprocessor else 1


@contextlib.contextmanager
def _deeper_stack(device: Device) -> Iterator[None]:
    """The driver cannot size a recursive kernel's stack, and a twin's frames are larger."""
    limit = device.stack_limit
    device.stack_limit = 2 * limit + _SPARE_STACK_BYTES
    try:
        yield
    finally:
        with contextlib.suppress(DriverError):  # after a fault, whose own error says more
            device.stack_limit = limit
