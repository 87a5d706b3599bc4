"""One kernel on one GPU, launched in CuPy's call form."""

import math
import numbers
import operator
from typing import Any

from cukiln.binary.signature import KernelInfo
from cukiln.errors import Error, InputError
from cukiln.interop.cupy.errors import as_cupys, import_cupy
from cukiln.interop.cupy.lenient import LARGEST_GRID, LenientKernel, read_shape
from cukiln.log import warn
from cukiln.memo import remember
from cukiln.runtime.arguments.call import count_error
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.driver.streams import stream_handle
from cukiln.runtime.launch.settings import FunctionAttribute, LaunchSettings
from cukiln.runtime.native.launcher import Launch


class LoadedFunction:
    """Stands for `cupy.cuda.Function`.

    Attributes:
        module: The `LoadedModule` that it is from, which is only kept for users.
        ptr: The driver's handle.
    """

    def __init__(self, module: object, image: LoadedImage, info: KernelInfo) -> None:
        cupy = import_cupy()
        self.module = module
        self._kernel = LenientKernel(image, info, cupy)
        self.ptr = self._kernel.handle
        self._count, self._device = len(info.parameters), self._kernel.device.index
        self._current_stream, self._array = cupy.cuda.get_current_stream, cupy.ndarray
        self._launches: dict[tuple[Any, ...], Launch] = {}

    def _launch(
        self,
        grid: Any,
        block: Any,
        args: Any,
        shared_mem: int = 0,
        stream: object = None,
        enable_cooperative_groups: bool = False,
    ) -> None:
        kernel = self._kernel
        try:
            try:
                values = [*args]
            except TypeError:
                values = []
            if len(values) != self._count:
                values = self._without_surplus(values)
            current = self._current_stream(self._device).ptr
            is_plain = stream is None and not shared_mem and not enable_cooperative_groups
            if is_plain and (not current or self._leads_with_array(values)):
                launch = kernel[grid, block]
            else:
                handle = current if stream is None else stream_handle(stream)
                key = grid, block, shared_mem, handle, stream is None, enable_cooperative_groups
                try:
                    launch = self._launches[key]
                except KeyError:
                    launch = remember(self._launches, key, self._configured(*key))
                except TypeError:  # a shape that cannot be hashed
                    launch = self._configured(*key)
            for index, kind, convert in kernel.shortcuts:
                # A NaN is left as it is, since a Python float would change its bits.
                if type(value := values[index]) is kind and (ready := convert(value)) == ready:
                    values[index] = ready
            launch(*values)
        except Error as error:
            raise as_cupys(error, TypeError) from None

    __call__ = _launch

    def linear_launch(
        self,
        size: int,
        args: Any,
        shared_mem: int = 0,
        block_max_size: int = 128,
        stream: object = None,
        enable_cooperative_groups: bool = False,
    ) -> None:
        """Launches at least `size` threads, in one dimension."""
        grid, block = min(-(-size // block_max_size), LARGEST_GRID), min(size, block_max_size)
        self._launch((grid,), (block,), args, shared_mem, stream, enable_cooperative_groups)

    def _leads_with_array(self, values: list[Any]) -> bool:
        """Tells whether the first pointer gets a CuPy array on this GPU.

        If so, the native launcher finds CuPy's current stream by itself.
        """
        first: Any = values[self._kernel.pointers[0]] if self._kernel.pointers else None
        return type(first) is self._array and first.data.device_id == self._device

    def _without_surplus(self, values: list[object]) -> list[object]:
        """Drops surplus arguments, which CuPy programs pass since the driver never reads them."""
        if len(values) < self._count:
            fix = "pass a tuple with one for each parameter"
            raise count_error(self._kernel.info, len(values), fix)
        return values[: self._count]

    def _configured(
        self, grid: Any, block: Any, shared: int, stream: int, is_current: bool, cooperative: bool
    ) -> Launch:
        grid, block = read_shape("grid", grid), read_shape("block", block)
        shared = int(shared) if isinstance(shared, numbers.Real) and shared % 1 == 0 else shared
        if not cooperative and type(shared) is int and 0 <= shared <= self._kernel.free_shared:
            return self._kernel.unchecked(
                LaunchSettings(grid, block, shared, stream, ordered=is_current)
            )
        return self._kernel.configure(
            self._resident_grid(grid, block, shared) if cooperative else grid,
            block,
            stream=stream,
            shared_bytes=shared,
            cooperative=cooperative,
            ordered=is_current,  # CuPy does not make a named stream wait for the current one
        )

    def _resident_grid(self, grid: tuple[int, ...], block: Any, shared: int) -> tuple[int, ...]:
        """Returns a cooperative grid that fits. As in CuPy, one of one dimension is cut down."""
        limit = self._kernel.occupancy(block, shared).resident_blocks
        if math.prod(grid) <= limit:
            return grid
        if grid[1:] != (1, 1):
            raise InputError(
                f"The cooperative grid {grid} exceeds the limit of {limit:,} blocks",
                cause="cooperative-limit",
                evidence="All of its blocks must be on the GPU at once.",
                fix=f"launch at most {limit:,}",
            )
        warn(f"The grid size will be reduced from {grid[0]} to {limit}, the most that fit at once.")
        return limit, 1, 1

    def _get_attribute(self, attribute: int) -> int:
        try:
            return self._kernel.get_attribute(attribute)
        except Error as error:
            raise as_cupys(error) from None

    def _set_attribute(self, attribute: int, value: int) -> None:
        try:
            self._kernel.set_attribute(attribute, operator.index(value))
        except Error as error:
            raise as_cupys(error) from None
        if attribute == FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES:
            self._launches.clear()
