"""A checked launch that has yet to be made, as the sanitizer is given it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from cukiln.binary.signature import KernelInfo
from cukiln.errors import LaunchError
from cukiln.runtime.arguments.call import CheckedCall
from cukiln.runtime.driver import status
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.launch.settings import LaunchSettings, Limits
from cukiln.runtime.native.launcher import Launch, UncheckedArray


class PendingLaunch(NamedTuple):
    """A launch, with what is known of its kernel. `pack` is that kernel's `_pack`."""

    launch: Launch
    call: CheckedCall
    settings: LaunchSettings
    stream: int
    info: KernelInfo
    image: LoadedImage
    limits: Limits
    pack: Callable[[int, object], bytes | None]

    def address_at(self, index: int, offset: int) -> int:
        """Returns the pointer that lies at an offset in one of the arguments."""
        value = self.call.arguments[index]
        data = argument_bytes(self.pack, index, value)
        return int.from_bytes(data[offset : offset + 8], "little")

    def submit(self, function: int = 0) -> None:
        """Launches the kernel, or another `CUfunction` that has the same parameters."""
        self.launch._submit(self.stream, tuple(self.call.arguments), b"", [], function)

    def wait(self) -> None:
        driver = self.image.device._context.driver
        if code := driver.attempt("cuStreamSynchronize", self.stream):
            raise fault_error(self.info, driver.describe(code), [status.COMPUTE_SANITIZER_FIX])


def argument_bytes(pack: Callable[[int, object], bytes | None], index: int, value: object) -> bytes:
    """Returns what the driver gets for one of a `CheckedCall`'s arguments."""
    if isinstance(value, UncheckedArray) and isinstance(address := value.target, int):
        return address.to_bytes(8, "little")
    packed = pack(index, value)
    assert packed is not None  # the call has packed whatever holds arrays
    return packed


def fault_error(kernel: KernelInfo, description: str, fixes: Iterable[str]) -> LaunchError:
    return LaunchError(
        f"{kernel.name} faulted on the GPU",
        cause="kernel-fault",
        evidence=f"{kernel.signature}\n{description}",
        fix=fixes,
    )
