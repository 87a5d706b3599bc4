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
from typing import NamedTuple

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
from cukiln.tuning.sandbox.messages import (
    OUTSIDE,
    Block,
    Extent,
    Mismatch,
    PortableLaunch,
    Tally,
    Wanted,
)

GUARD_BYTES = 1 << 18  # on each side of a block

_ALIGNMENT = 256  # of an allocation. A copy keeps its array's distance from a multiple of this
_GUARD_FILL = 0x38  # a modest float, so that adding to it shows. Each block's differs a little
_NAN_FILL = 0xFF
_MAP_BYTES = 128
_THREADS = 256
_TALLY = struct.Struct("3Q")


class _OnGpu(NamedTuple):
    """What is wanted of an output, with its arrays on the GPU."""

    wanted: Wanted
    items: DriverResource
    decoded: DriverResource
    mask: DriverResource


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
        self._wanted: dict[str, _OnGpu] = {}
        self._upload()

    def want(self, outputs: Mapping[str, Wanted]) -> None:
        """Takes what the outputs must hold after a run."""
        self._wanted = {
            path: _OnGpu(
                wanted._replace(items=b""),
                *map(self._on_gpu, (wanted.items, wanted.decoded, wanted.mask)),
            )
            for path, wanted in outputs.items()
        }

    def check(self, launch: PortableLaunch, limit: float, nan_guards: bool) -> Mismatch | None:
        """Runs once, from the original arrays.

        NaNs in a guard show up a read from it, but can hide a write. So a writable block has them
        only with `nan_guards`, and its guards are then not checked.
        """
        self._restore()
        for index in self._originals if nan_guards else ():
            for guard in self._guards_of(index):
                self._call(
                    "cuMemsetD8_v2", self._memory[index].handle + guard.start, _NAN_FILL, len(guard)
                )
        self._run(launch, limit)
        if mismatch := (None if nan_guards else self._stray_write()) or self._wrong_output():
            self._upload()  # it may have written anywhere
        return mismatch

    def tally(self, path: str, zeroes: bool, launch: PortableLaunch | None, limit: float) -> Tally:
        """Compares one output with what is wanted, perhaps after zeroing it and after a run."""
        self._restore()
        if zeroes:
            self._call("cuMemsetD8_v2", self._address_of(path), 0, len(self._extents[path].span))
        if launch:
            self._run(launch, limit)
        return self._tally_of(path)

    def read(self, paths: Collection[str]) -> dict[str, bytes]:
        """Returns what the last run left in those arrays."""
        return {
            path: read_memory(self._device, self._address_of(path), len(self._extents[path].span))
            for path in paths
        }

    def time(
        self,
        launches: Sequence[PortableLaunch],
        cold: bool,
        limit: float,
        seconds: float,
        cutoff: float,
    ) -> list[float]:
        """Returns each launch's median time. Every run starts from the original arrays."""

        def before() -> None:
            signal.setitimer(signal.ITIMER_REAL, limit + 1)  # a batch of quick runs takes less
            self._restore()

        if cold not in self._stopwatches:
            self._stopwatches[cold] = Stopwatch(self._device, 0, cold=cold)
        samplers = [
            Sampler(self._stopwatches[cold], self._prepare(each), before) for each in launches
        ]
        take_samples(samplers, seconds, cutoff)
        return [statistics.median(sampler.samples) for sampler in samplers]

    def _run(self, launch: PortableLaunch, limit: float) -> None:
        run = self._prepare(launch)
        self._device.synchronize()
        signal.setitimer(signal.ITIMER_REAL, limit)
        run()
        self._device.synchronize()
        signal.setitimer(signal.ITIMER_REAL, 0)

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
            fill = _GUARD_FILL + index % 8 if block.is_writable else _NAN_FILL
            self._call("cuMemsetD8_v2", memory.handle, fill, self._sizes[index])
            self._call("cuMemcpyHtoD_v2", self._start_of(index), block.data, len(block.data))
            if original := self._originals.get(index):
                self._call("cuMemcpyDtoD_v2", original.handle, memory.handle, self._sizes[index])

    def _restore(self) -> None:
        for index, original in self._originals.items():
            self._call(
                "cuMemcpyDtoD_v2", self._memory[index].handle, original.handle, self._sizes[index]
            )

    def _guards_of(self, block: int) -> tuple[range, range]:
        start = self._start_of(block) - self._memory[block].handle
        return range(start), range(start + len(self._blocks[block].data), self._sizes[block])

    def _stray_write(self) -> Mismatch | None:
        exact = Wanted(b"", 1, b"", -1, 0)
        for index, original in self._originals.items():
            for guard in self._guards_of(index):
                found, right = (
                    each.handle + guard.start for each in (self._memory[index], original)
                )
                if wrong_bytes := self._compare(found, right, len(guard), exact).wrong:
                    path = next(path for path, each in self._extents.items() if each.block == index)
                    return Mismatch(path, wrong_bytes, OUTSIDE, b"")
        return None

    def _wrong_output(self) -> Mismatch | None:
        for path, output in self._wanted.items():
            if (tally := self._tally_of(path)).wrong:
                size = output.wanted.item_bytes
                found = read_memory(self._device, self._address_of(path) + tally.first * size, size)
                return Mismatch(path, tally.wrong, tally.first, found)
        return None

    def _tally_of(self, path: str) -> Tally:
        wanted, items, decoded, mask = self._wanted[path]
        count = len(self._extents[path].span) // wanted.item_bytes
        tables = decoded.handle, mask.handle if wanted.mask else 0
        return self._compare(self._address_of(path), items.handle, count, wanted, *tables)

    def _compare(
        self, found: int, right: int, count: int, wanted: Wanted, decoded: int = 0, mask: int = 0
    ) -> Tally:
        tally = self._tally.handle
        self._call("cuMemcpyHtoD_v2", tally, _TALLY.pack(0, 0, count), _TALLY.size)
        self._comparer[count // _THREADS + 1, _THREADS](
            *(pointer(found), pointer(right), count, wanted.item_bytes, pointer(decoded)),
            *(wanted.tolerance, wanted.typical, pointer(mask), pointer(tally)),
        )
        return Tally(*_TALLY.unpack(read_memory(self._device, tally, _TALLY.size)))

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
