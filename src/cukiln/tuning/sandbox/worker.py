"""The process that runs candidates: `python -m cukiln.tuning.sandbox.worker DRIVER GPU`.

Each request on stdin names a method of `Runner`. An alarm ends the process if a kernel runs long.
"""

import contextlib
import ctypes
import signal
import statistics
import struct
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection

from cukiln.binary.signature import KernelInfo
from cukiln.errors import Error
from cukiln.runtime.arguments.arrays import pointer
from cukiln.runtime.driver import devices, library
from cukiln.runtime.driver.devices import DriverResource, allocate, context_of
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.launch.kernel import Kernel
from cukiln.runtime.timing.sampling import Sampler, take_samples
from cukiln.runtime.timing.stopwatch import Stopwatch
from cukiln.tuning.sandbox.memory import read_memory
from cukiln.tuning.sandbox.messages import OUTSIDE, Block, Extent, Mismatch, PortableLaunch, Wanted

GUARD_BYTES = 1 << 18  # on each side of a block

_ALIGNMENT = 256  # of an allocation. A copy keeps its array's distance from a multiple of this
_GUARD_FILL = 0x38  # a modest float, so that adding to it shows. Each block's differs a little
_MAP_BYTES = 128
_THREADS = 256
_TALLY = struct.Struct("2Q")


class Runner:
    """Holds the arrays on the GPU, and runs launches on them. All work is on the default stream."""

    def __init__(self, index: int) -> None:
        self._device = devices.device(index)
        self._context = context_of(self._device)
        self._stopwatches = {False: Stopwatch(self._device, 0)}
        self._tally = allocate(self._context, _TALLY.size)

    def load(
        self,
        blocks: Sequence[Block],
        extents: Mapping[str, Extent],
        comparer: tuple[KernelInfo, bytes],
        stack_limit: int,
    ) -> None:
        """Takes the arrays, and the kernel of `compare.cu`."""
        self._device.stack_limit = stack_limit
        self._blocks, self._extents = blocks, extents
        self._comparer = Kernel(comparer[0], LoadedImage(comparer[1], self._device))
        self._sizes = [len(block.data) + 2 * GUARD_BYTES + _ALIGNMENT for block in blocks]
        self._memory = [allocate(self._context, size) for size in self._sizes]
        self._originals = {
            index: allocate(self._context, self._sizes[index])
            for index, block in enumerate(blocks)
            if block.is_writable
        }
        self._wanted: dict[str, tuple[Wanted, DriverResource, DriverResource]] = {}
        self._upload()

    def want(self, outputs: Mapping[str, Wanted]) -> None:
        """Takes what the outputs must hold after a run."""
        self._wanted = {
            path: (
                wanted._replace(items=b""),
                self._on_gpu(wanted.items),
                self._on_gpu(wanted.decoded),
            )
            for path, wanted in outputs.items()
        }

    def check(
        self, launch: PortableLaunch, fills: Mapping[str, int], limit: float
    ) -> Mismatch | None:
        """Runs once, from the original arrays but with those in `fills` filled with that byte."""
        run = self._prepare(launch)
        self._restore()
        for path, byte in fills.items():
            self._call("cuMemsetD8_v2", self._address_of(path), byte, len(self._extents[path].span))
        self._device.synchronize()
        signal.setitimer(signal.ITIMER_REAL, limit)
        run()
        self._device.synchronize()
        signal.setitimer(signal.ITIMER_REAL, 0)
        if mismatch := self._stray_write() or self._wrong_output():
            self._upload()  # it may have written anywhere
        return mismatch

    def read(self, paths: Collection[str]) -> dict[str, bytes]:
        """Returns what the last run left in those arrays."""
        return {
            path: read_memory(self._device, self._address_of(path), len(self._extents[path].span))
            for path in paths
        }

    def time(
        self,
        launches: Sequence[PortableLaunch],
        restores: bool,
        cold: bool,
        limit: float,
        seconds: float,
        cutoff: float,
    ) -> list[float]:
        """Returns each launch's median time. With `restores`, each run gets the original arrays."""

        def before() -> None:
            signal.setitimer(signal.ITIMER_REAL, limit + 1)  # a batch of quick runs takes less
            if restores:
                self._restore()

        if cold not in self._stopwatches:
            self._stopwatches[cold] = Stopwatch(self._device, 0, cold=cold)
        samplers = [
            Sampler(self._stopwatches[cold], self._prepare(each), before) for each in launches
        ]
        take_samples(samplers, seconds, cutoff)
        return [statistics.median(sampler.samples) for sampler in samplers]

    def _prepare(self, launch: PortableLaunch) -> Callable[[], None]:
        image = LoadedImage(launch.image, self._device)
        for symbol, data in launch.variables.items():
            self._call("cuMemcpyHtoD_v2", image.find_variable(symbol)[0], data, len(data))
        arguments = list(map(bytearray, launch.arguments))
        for path, argument, offset, is_tensor_map in launch.relocations:
            extent = self._extents[path]
            address = self._start_of(extent.block) + extent.first_item
            data = bytes(arguments[argument][offset : offset + _MAP_BYTES])
            moved = self._moved_map(data, address) if is_tensor_map else struct.pack("P", address)
            arguments[argument][offset : offset + len(moved)] = moved
        return partial(Kernel(launch.kernel, image).configure(**launch.settings), *arguments)

    def _moved_map(self, tensor_map: bytes, address: int) -> bytes:
        storage = ctypes.create_string_buffer(2 * _MAP_BYTES)
        aligned = -(-ctypes.addressof(storage) // _MAP_BYTES) * _MAP_BYTES
        ctypes.memmove(aligned, tensor_map, _MAP_BYTES)
        self._call("cuTensorMapReplaceAddress", aligned, address)
        return ctypes.string_at(aligned, _MAP_BYTES)

    def _upload(self) -> None:
        for index, (block, memory) in enumerate(zip(self._blocks, self._memory, strict=True)):
            self._call("cuMemsetD8_v2", memory.handle, _GUARD_FILL + index % 8, self._sizes[index])
            self._call("cuMemcpyHtoD_v2", self._start_of(index), block.data, len(block.data))
            if original := self._originals.get(index):
                self._call("cuMemcpyDtoD_v2", original.handle, memory.handle, self._sizes[index])

    def _restore(self) -> None:
        for index, original in self._originals.items():
            self._call(
                "cuMemcpyDtoD_v2", self._memory[index].handle, original.handle, self._sizes[index]
            )

    def _stray_write(self) -> Mismatch | None:
        exact = Wanted(b"", 1, b"", -1, 0)
        for index, original in self._originals.items():
            memory = self._memory[index].handle
            start = self._start_of(index) - memory
            for guard in (
                range(start),
                range(start + len(self._blocks[index].data), self._sizes[index]),
            ):
                addresses = memory + guard.start, original.handle + guard.start
                if wrong_bytes := self._compare(*addresses, len(guard), exact)[0]:
                    path = next(path for path, each in self._extents.items() if each.block == index)
                    return Mismatch(path, wrong_bytes, OUTSIDE, b"")
        return None

    def _wrong_output(self) -> Mismatch | None:
        for path, (wanted, items, decoded) in self._wanted.items():
            address, size = self._address_of(path), wanted.item_bytes
            count = len(self._extents[path].span) // size
            wrong, first = self._compare(address, items.handle, count, wanted, decoded.handle)
            if wrong:
                return Mismatch(
                    path, wrong, first, read_memory(self._device, address + first * size, size)
                )
        return None

    def _compare(
        self, found: int, right: int, count: int, wanted: Wanted, decoded: int = 0
    ) -> tuple[int, ...]:
        """Returns the number of wrong items, and the position of the first."""
        tally = self._tally.handle
        self._call("cuMemcpyHtoD_v2", tally, _TALLY.pack(0, count), _TALLY.size)
        self._comparer[count // _THREADS + 1, _THREADS](
            *(pointer(found), pointer(right), count, wanted.item_bytes, pointer(decoded)),
            *(wanted.tolerance, wanted.typical, pointer(tally), pointer(tally + _TALLY.size // 2)),
        )
        return _TALLY.unpack(read_memory(self._device, tally, _TALLY.size))

    def _start_of(self, block: int) -> int:
        return self._memory[block].handle + GUARD_BYTES + self._blocks[block].address % _ALIGNMENT

    def _address_of(self, path: str) -> int:
        extent = self._extents[path]
        return self._start_of(extent.block) + extent.span.start

    def _on_gpu(self, data: bytes) -> DriverResource:
        memory = allocate(self._context, len(data))
        self._call("cuMemcpyHtoD_v2", memory.handle, data, len(data))
        return memory

    def _call(self, function: str, *arguments: object) -> None:
        with self._context as driver:
            driver.call(function, *arguments)


def serve(connection: Connection, gpu: int) -> None:
    """Answers each request with its result or its error. So is an error in starting answered."""
    runner: Runner | Error
    try:
        runner = Runner(gpu)
    except Error as error:
        runner = error
    while True:
        method, arguments = connection.recv()
        try:
            reply = runner if isinstance(runner, Error) else getattr(runner, method)(*arguments)
        except Error as error:
            reply = error
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.send(reply)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    library.LIBRARY = sys.argv[1]
    with contextlib.suppress(EOFError):
        serve(Connection(sys.stdin.fileno()), int(sys.argv[2]))
