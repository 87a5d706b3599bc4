"""Loads a twin on a GPU, and runs it in place of its kernel."""

import contextlib
import ctypes
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.binary.signature import Parameter
from cukiln.compiler.sanitizer import tables
from cukiln.compiler.sanitizer.provenance import Origin
from cukiln.compiler.sanitizer.slots import Slot
from cukiln.compiler.sanitizer.tables import Bounds
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.errors import DriverError
from cukiln.loader.sanitizer.arguments import PointerArgument
from cukiln.runtime.driver.devices import context_of
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.launch.kernel import Kernel, image_behind, launch_and_wait
from cukiln.runtime.launch.settings import LaunchSettings

# A multiprocessor has four schedulers, each with its own registers for whole warps.
_SCHEDULERS, _REGISTERS_OF_LANE, _WARP, _REGISTER_STEP = 4, 512, 32, 8
_SPARE_STACK_BYTES = 1024


class _TwinImage:
    """A twin's machine code on a GPU, with the addresses of its variables."""

    def __init__(self, cubin: bytes, twin: Twin, original: Kernel) -> None:
        image, own = LoadedImage(cubin, original.device), image_behind(original)
        (info,) = Cubin(Region.of(cubin)).kernels
        as_bytes = tuple(Parameter("bytes", parameter.size) for parameter in info.parameters)
        self.kernel = Kernel(replace(info, name=original.info.name, parameters=as_bytes), image)
        self.bounds, self.report = (
            image.find_variable(name, missing_ok=True)[0] for name in (tables.BOUNDS, tables.REPORT)
        )
        self.table = b""  # what the bounds hold now
        pairs = (
            (image.find_variable(name, missing_ok=True), own.find_variable(name, missing_ok=True))
            for name in twin.constants
        )
        self.constant_copies = [
            (copy, *source) for (copy, _), source in pairs if copy and source[0]
        ]


class LoadedTwin:
    """Runs a twin. Raises UncheckableError if that cannot be assembled.

    Args:
        twin: The twin.
        original: The kernel that it stands for. It keeps no reference to that.
        assemble: Turns PTX into a cubin for the kernel's GPU.
    """

    def __init__(self, twin: Twin, original: Kernel, assemble: Callable[[str], bytes]) -> None:
        self.twin, self._assemble = twin, assemble
        self._variables = {
            origin.name: Bounds(*image_behind(original).find_variable(origin.name))
            for origin in twin.origins
            if origin.space == "global" and origin.name
        }
        # By the limit on their registers. The first has none, and serves unless it is too large.
        self._images = {0: _TwinImage(assemble(twin.ptx()), twin, original)}
        self._lock = threading.Lock()  # for the bounds and the report

    def bounds_of(
        self, pointers: Mapping[Slot, PointerArgument], shared_bytes: int
    ) -> list[Bounds]:
        def bounds(origin: Origin) -> Bounds:
            if origin.space == "global":
                return (
                    pointers[origin.slot].bounds
                    if origin.slot
                    else self._variables.get(origin.name, Bounds())
                )
            size = shared_bytes if origin.size is None else origin.size
            return Bounds(0, size, origin.is_writable)

        return list(map(bounds, self.twin.origins))

    def run(
        self,
        original: Kernel,
        settings: LaunchSettings,
        stream: int,
        arguments: Sequence[bytes],
        bounds: Sequence[Bounds],
    ) -> bytes:
        """Launches the twin, waits for it, and returns its report."""
        driver = context_of(original.device).driver
        table = tables.pack_bounds(bounds, [origin.space for origin in self.twin.origins])
        report = ctypes.create_string_buffer(self.twin.report_bytes)
        with self._lock, _deeper_stack(original):
            image = self._image_for(original, settings)
            if table != image.table:
                driver.call("cuMemcpyHtoDAsync_v2", image.bounds, table, len(table), stream)
                image.table = table
            for copy in image.constant_copies:
                driver.call("cuMemcpyDtoDAsync_v2", *copy, stream)
            launch_and_wait(image.kernel, settings, stream, arguments)
            driver.call("cuMemcpyDtoHAsync_v2", report, image.report, len(report), stream)
            driver.call("cuStreamSynchronize", stream)
            if report.raw.strip(b"\0"):
                driver.call("cuMemsetD8Async", image.report, 0, len(report), stream)
                driver.call("cuStreamSynchronize", stream)
        return report.raw

    def _image_for(self, original: Kernel, settings: LaunchSettings) -> _TwinImage:
        """Returns machine code that has few enough registers for the launch."""
        resident = 1
        if settings.cooperative or self.twin.may_wait_for_other_blocks:
            resident = _blocks_at_once(original, settings)
        warps = resident * math.ceil(math.prod(settings.block) / _WARP)
        limit = (
            _REGISTERS_OF_LANE // math.ceil(warps / _SCHEDULERS) // _REGISTER_STEP * _REGISTER_STEP
        )
        if self._images[0].kernel.info.registers <= limit:
            return self._images[0]
        if limit not in self._images:
            self._images[limit] = _TwinImage(
                self._assemble(self.twin.ptx(limit)), self.twin, original
            )
        return self._images[limit]


def _blocks_at_once(kernel: Kernel, settings: LaunchSettings) -> int:
    """Returns the blocks that a multiprocessor must hold, if the kernel has them all running."""
    blocks = math.ceil(math.prod(settings.grid) / kernel.device.multiprocessors)
    most = kernel.occupancy(settings.block, settings.shared_bytes).blocks_per_multiprocessor
    return blocks if blocks <= most else 1


@contextlib.contextmanager
def _deeper_stack(kernel: Kernel) -> Iterator[None]:
    """The driver cannot size a recursive kernel's stack, and a twin's frames are larger."""
    if not kernel.info.recursive:
        yield
        return
    device = kernel.device
    limit = device.stack_limit
    device.stack_limit = 2 * limit + _SPARE_STACK_BYTES
    try:
        yield
    finally:
        with contextlib.suppress(DriverError):  # after a fault, whose own error says more
            device.stack_limit = limit
