"""Loads a cubin or PTX on a GPU, and finds its symbols."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from cukiln.binary.signature import KernelInfo
from cukiln.runtime.driver import status
from cukiln.runtime.driver.devices import Device, DriverResource

_ERROR_LOG_OPTIONS = (c_int * 2)(5, 6)  # the buffer and its size
_LOG_BYTES = 16384


class LoadedImage:
    """The driver's `CUmodule`, which is `handle`. It is unloaded with its last reference.

    `data` is the cubin or PTX. `listing` returns the `ptx` or the `sass` of one of its kernels,
    which takes a compiler's tools. So does `sanitizer`, which runs a `PendingLaunch` through its
    kernel's twin, or else returns False.
    """

    def __init__(
        self,
        image: bytes,
        device: Device,
        listing: Callable[[str, KernelInfo], str] = lambda *_: "",
        sanitizer: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        handle, log = c_void_p(), None
        options: tuple[object, ...] = 0, None, None
        if not image.startswith(b"\x7fELF"):  # PTX, whose compile leaves a log if it fails
            log = ctypes.create_string_buffer(_LOG_BYTES)
            options = 2, _ERROR_LOG_OPTIONS, (c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES)
        with device._context as driver:
            code = driver.attempt("cuModuleLoadDataEx", byref(handle), image, *options)
        if code:
            raise status.load_failed(
                f"{device.name} ({device.target})",
                "cuModuleLoadDataEx",
                code,
                driver.describe(code),
                log.value.decode(errors="replace") if log else "",
            )
        self.data, self.device, self.listing, self.sanitizer = image, device, listing, sanitizer
        self.handle = handle.value or 0
        self._resource = DriverResource(device._context, self.handle, "cuModuleUnload")

    def find_function(self, symbol: str) -> int:
        """Returns a kernel's `CUfunction`."""
        with self.device._context as driver:
            return int(driver.get(c_void_p, "cuModuleGetFunction", self.handle, symbol.encode()))

    def find_variable(self, symbol: str, *, missing_ok: bool = False) -> tuple[int, int]:
        """Returns a variable's address and size. With `missing_ok`, both are 0 if there is none."""
        address, size = c_uint64(), c_size_t()
        query = "cuModuleGetGlobal_v2", byref(address), byref(size), self.handle, symbol.encode()
        with self.device._context as driver:
            if not missing_ok:
                driver.call(*query)
            elif driver.attempt(*query):
                return 0, 0
        return address.value, size.value
