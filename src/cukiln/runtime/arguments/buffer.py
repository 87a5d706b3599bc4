"""Device memory for programs with no framework. NumPy is imported only once it is needed."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cukiln.errors import ArgumentError, InputError
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.arrays import CUDA
from cukiln.runtime.arguments.frameworks import is_being_captured
from cukiln.runtime.arguments.values import number_dtype_of
from cukiln.runtime.driver import devices
from cukiln.runtime.driver.devices import Device, allocate
from cukiln.runtime.driver.streams import LEGACY_STREAM, stream_handle
from cukiln.runtime.native import launcher
from cukiln.validation import whole_number

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

_NO_WAIT = -1  # as a DLPack stream: the consumer does its own ordering


class Buffer(launcher.Memory):
    """A contiguous array on a GPU, zeroed at first.

    It belongs to no stream: each transfer waits for all work on the GPU, and is complete when it
    returns. Handing it to another library waits in the same way.

    Args:
        shape: The number of items, or the extent of each axis.
        dtype: A NumPy dtype of numbers, or of records of numbers.
        device: The GPU, or its index. The default is the current one.
    """

    def __init__(
        self, shape: int | Sequence[int], dtype: "DTypeLike", device: int | Device | None = None
    ) -> None:
        extents = shape if isinstance(shape, Sequence) else (shape,)
        self._set_layout(devices.device(device), extents, dtype)
        memory = allocate(self.device._context, whole_number("A buffer's size", self.nbytes))
        self._address = memory.handle
        self._owner: object = memory
        with self.device._context as driver:
            driver.call("cuMemsetD8_v2", self._address, 0, self.nbytes)
            driver.call("cuCtxSynchronize")

    @classmethod
    def from_numpy(cls, values: "ArrayLike", device: int | Device | None = None) -> "Buffer":
        """Returns a new buffer that holds a copy of a host array.

        Args:
            values: A NumPy array, or anything that `numpy.asarray` takes.
            device: The GPU, or its index. The default is the current one.
        """
        import numpy

        try:
            array = numpy.asarray(values)
        except (TypeError, ValueError) as error:
            raise InputError(
                "The values are no array on the host",
                cause="invalid-option",
                evidence=str(error),
                fix="pass a NumPy array",
            ) from None
        buffer = cls(array.shape, array.dtype, device)
        buffer.write(array)
        return buffer

    def _set_layout(self, device: Device, shape: Sequence[int], dtype: "DTypeLike") -> None:
        import numpy

        try:
            numpy_dtype = numpy.dtype(dtype)
            if numpy_dtype.hasobject or numpy_dtype.shape or not numpy_dtype.itemsize:
                raise TypeError(f"{numpy_dtype} is neither a number nor a record of numbers")
        except TypeError as error:
            raise InputError(
                f"A buffer cannot hold {dtype!r}",
                cause="invalid-option",
                evidence=str(error),
                fix="pass a NumPy dtype, such as numpy.float32",
            ) from None
        self.device = device
        self.shape = tuple(whole_number("Each extent of a shape", extent) for extent in shape)
        self.dtype = numpy_dtype.newbyteorder("=")
        self._device, self._dtype = device.index, dtypes.code_of(self.dtype)

    def __repr__(self) -> str:
        return f"<cukiln.Buffer {self.dtype}{list(self.shape)} on GPU {self.device.index}>"

    @property
    def address(self) -> int:
        """The address of the first item, on the GPU."""
        return self._address

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return math.prod(self.shape) * int(self.dtype.itemsize)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        is_captured = not self._wait_for_export()
        layout = {"shape": self.shape, "typestr": self.dtype.str, "descr": self.dtype.descr}
        memory = {"data": (self.address, False), "strides": None}
        return layout | memory | {"stream": None if is_captured else LEGACY_STREAM, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.device.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Returns a DLPack capsule that shares the buffer's memory, and keeps the buffer alive."""
        if dtypes.is_record(self._dtype):
            raise BufferError(f"DLPack has no type for {self.dtype}")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"{self!r} cannot be exported to another device: use its numpy()")
        if copy or stream != _NO_WAIT:
            self._wait_for_export(max(stream or 0, 0))
        is_versioned = max_version is not None and max_version[0] >= 1
        exported = self._copy() if copy else self
        return launcher.new_capsule(exported, self.shape, is_versioned, bool(copy))

    def _wait_for_export(self, consumer: int = 0) -> bool:
        """Waits for all work on the GPU, and returns True, unless a graph is being captured.

        Ordering one stream is not enough: launches on any may have written the buffer, and PyTorch
        ignores the one that is named to it. A capture, though, must neither wait nor be told to.
        """
        if is_being_captured(self.device, stream_handle(consumer)):
            return False
        self.device.synchronize()
        return True

    def _copy(self) -> "Buffer":
        copy = Buffer(self.shape, self.dtype, self.device)
        with self.device._context as driver:
            driver.call("cuMemcpyDtoD_v2", copy.address, self.address, self.nbytes)
            driver.call("cuCtxSynchronize")
        return copy

    def numpy(self) -> "NDArray[Any]":
        """Returns a copy on the host."""
        import numpy

        array = numpy.empty(self.shape, self.dtype)
        with self.device._context as driver:
            driver.call("cuCtxSynchronize")
            driver.call("cuMemcpyDtoH_v2", array.ctypes.data, self.address, self.nbytes)
        return array

    def write(self, values: object) -> None:
        """Replaces the contents.

        Python numbers are converted. An array must have the buffer's dtype and number of items;
        a buffer of bytes also takes bytes, a ctypes.Structure or NumPy records of its size.
        """
        array = self._host_copy(values)
        with self.device._context as driver:
            driver.call("cuCtxSynchronize")
            driver.call("cuMemcpyHtoD_v2", self.address, array.ctypes.data, self.nbytes)
            driver.call("cuCtxSynchronize")  # the copy may return before its data has arrived

    def _host_copy(self, values: Any) -> "NDArray[Any]":
        import numpy

        try:
            if isinstance(values, (int, float, complex, list, tuple)):
                array = _converted(values, self.dtype)
            elif self.dtype == numpy.uint8 and not number_dtype_of(values):
                array = numpy.frombuffer(bytes(memoryview(values)), numpy.uint8)
            else:
                array = numpy.asarray(values)
        except (TypeError, ValueError, ArithmeticError) as error:
            given = f"a {type(values).__name__} ({error})"
        else:
            if array.dtype.newbyteorder("=") == self.dtype and array.nbytes == self.nbytes:
                return numpy.ascontiguousarray(array, self.dtype)
            given = f"{array.dtype}{list(array.shape)}"
        raise ArgumentError(
            f"The values do not fit: {given} given, {self.dtype}{list(self.shape)} wanted",
            cause="argument-mismatch",
            fix=f"pass {math.prod(self.shape)} of {self.dtype}, on the host",
        )


def borrowed_buffer(
    owner: object, address: int, shape: Sequence[int], dtype: "DTypeLike", device: Device
) -> Buffer:
    """Returns a buffer over memory that belongs to `owner`, which the buffer keeps alive."""
    buffer = Buffer.__new__(Buffer)
    buffer._set_layout(device, shape, dtype)
    buffer._address, buffer._owner = address, owner
    return buffer


def _converted(numbers: Any, dtype: "Any") -> "NDArray[Any]":
    """Converts Python numbers to `dtype`. Raises where one would change by more than rounding."""
    import numpy

    with numpy.errstate(over="raise"):
        array = numpy.array(numbers, dtype)
    if dtype.kind in "iub" and not (array.astype(object) == numpy.array(numbers, object)).all():
        raise ValueError(f"not every value is a {dtype}")
    return array
