"""A checked launch that has yet to be made, as the sanitizer is given it."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from cukiln.binary.signature import KernelInfo
from cukiln.errors import LaunchError
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.call import CheckedArray, CheckedCall, unwrapped
from cukiln.runtime.driver import status
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.launch.settings import LaunchSettings, Limits
from cukiln.runtime.native.launcher import Launch, Memory, TensorMapBase, UncheckedArray

# For each array, by its argument's index and its offset in that: its lowest address, the bytes
# that it spans, and whether it may be written.
Spans = Mapping[tuple[int, int], tuple[int, int, bool]]


class PendingLaunch(NamedTuple):
    """A launch, with what is known of its kernel.

    Attributes:
        arguments: What the native launcher accepts.
        other_streams: Those whose work must be done first.
        call: Its arrays, if Python had to check them.
        pack: The kernel's `_pack`.
    """

    launch: Launch
    settings: LaunchSettings
    arguments: tuple[object, ...]
    spans: Spans
    stream: int
    other_streams: Iterable[int]
    call: CheckedCall | None
    info: KernelInfo
    image: LoadedImage
    limits: Limits
    pack: Callable[[int, object], bytes | None]

    def address_at(self, index: int, offset: int) -> int:
        """Returns the pointer that lies at an offset in one of the arguments."""
        data = argument_bytes(self.pack, index, self.arguments[index])
        return int.from_bytes(data[offset : offset + 8], "little")

    def array_at(self, index: int, offset: int) -> CheckedArray | None:
        call = self.call or CheckedCall(self.info, self.image.device, self.arguments, self.stream)
        return _arrays_of(call).get((index, offset))

    def submit(self, function: int = 0) -> None:
        """Launches the kernel, or another `CUfunction` that has the same parameters."""
        self.launch._submit(self.stream, self.arguments, b"", [], function)

    def wait(self) -> None:
        driver = self.image.device._context.driver
        if code := driver.attempt("cuStreamSynchronize", self.stream):
            raise fault_error(self.info, driver.describe(code), [status.COMPUTE_SANITIZER_FIX])


def spans_of(call: CheckedCall) -> Spans:
    spans = {}
    for place, array in _arrays_of(call).items():
        is_read_only = array.view.read_only or getattr(array.part.value, "is_input_only", False)
        spans[place] = (span := array.span).start, len(span), not is_read_only
    return spans


def _arrays_of(call: CheckedCall) -> dict[tuple[int, int], CheckedArray]:
    return {(each.part.route[0], each.offset): each for each in call.arrays if _has_span(each)}


def _has_span(array: CheckedArray) -> bool:
    """A tensor map is no pointer, and CuPy's `MemoryPointer` is only an address."""
    value = unwrapped(array.part.value)
    is_address = isinstance(value, Memory) and not hasattr(value, "shape")
    is_tensor_map = isinstance(array.part.value, TensorMapBase)
    return not is_address and not is_tensor_map and dtypes.size_of(array.view.dtype) > 0


def argument_bytes(pack: Callable[[int, object], bytes | None], index: int, value: object) -> bytes:
    """Returns what the driver gets for an argument that holds no array."""
    if isinstance(value, UncheckedArray) and isinstance(address := value.target, int):
        return address.to_bytes(8, "little")
    packed = pack(index, value)
    assert packed is not None
    return packed


def fault_error(kernel: KernelInfo, description: str, fixes: Iterable[str]) -> LaunchError:
    return LaunchError(
        f"{kernel.name} faulted on the GPU",
        cause="kernel-fault",
        evidence=f"{kernel.signature}\n{description}",
        fix=fixes,
    )
