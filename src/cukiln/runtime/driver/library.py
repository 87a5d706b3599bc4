"""The CUDA driver's functions, through ctypes. Ask `Driver.has` for one newer than CUDA 11.8."""

import ctypes
import os
import struct
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache, cached_property
from typing import Any

from cukiln.errors import DriverError
from cukiln.runtime.driver import status
from cukiln.targets.facts import Version

LIBRARY = "libcuda.so.1"

_INT, _HANDLE, _SIZE = POINTER(c_int), POINTER(c_void_p), POINTER(c_size_t)
_UINT, _UINT64 = POINTER(c_uint), POINTER(c_uint64)
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_INT,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (_INT,),
    "cuDeviceGet": (_INT, c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (_INT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuCtxGetCurrent": (_HANDLE,),
    "cuCtxGetDevice": (_INT,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (_HANDLE,),
    "cuCtxSynchronize": (),
    "cuCtxGetLimit": (_SIZE, c_int),
    "cuCtxSetLimit": (c_int, c_size_t),
    "cuModuleLoadDataEx": (_HANDLE, c_void_p, c_uint, _INT, _HANDLE),
    "cuModuleUnload": (c_void_p,),
    "cuModuleGetFunction": (_HANDLE, c_void_p, c_char_p),
    "cuModuleGetGlobal_v2": (_UINT64, _SIZE, c_void_p, c_char_p),
    "cuLinkCreate_v2": (c_uint, _INT, _HANDLE, _HANDLE),
    "cuLinkAddData_v2": (c_void_p, c_int, c_void_p, c_size_t, c_char_p, c_uint, _INT, _HANDLE),
    "cuLinkComplete": (c_void_p, _HANDLE, _SIZE),
    "cuLinkDestroy": (c_void_p,),
    "cuFuncGetAttribute": (_INT, c_int, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (_INT, c_void_p, c_int, c_size_t),
    "cuMemAlloc_v2": (_UINT64, c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemsetD8_v2": (c_uint64, ctypes.c_ubyte, c_size_t),
    "cuMemsetD8Async": (c_uint64, ctypes.c_ubyte, c_size_t, c_void_p),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpyDtoD_v2": (c_uint64, c_uint64, c_size_t),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuPointerGetAttribute": (c_void_p, c_int, c_uint64),
    "cuStreamCreate": (_HANDLE, c_uint),
    "cuStreamDestroy_v2": (c_void_p,),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuLaunchHostFunc": (c_void_p, c_void_p, c_void_p),
    "cuStreamGetId": (c_void_p, _UINT64),
    "cuStreamGetGreenCtx": (c_void_p, _HANDLE),
    "cuStreamIsCapturing": (c_void_p, _INT),
    "cuThreadExchangeStreamCaptureMode": (_INT,),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamGetCaptureInfo_v2": (c_void_p, _INT, _UINT64, _HANDLE, _HANDLE, _SIZE),
    "cuStreamEndCapture": (c_void_p, _HANDLE),
    "cuGraphInstantiateWithFlags": (_HANDLE, c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphDestroy": (c_void_p,),
    "cuGraphExecDestroy": (c_void_p,),
    "cuUserObjectCreate": (_HANDLE, c_void_p, c_void_p, c_uint, c_uint),
    "cuGraphRetainUserObject": (c_void_p, c_void_p, c_uint, c_uint),
    "cuTensorMapEncodeTiled": (
        *(c_void_p, c_int, c_uint, c_void_p, _UINT64, _UINT64, _UINT, _UINT),
        *(c_int, c_int, c_int, c_int),
    ),
    "cuTensorMapReplaceAddress": (c_void_p, c_void_p),
    "cuEventCreate": (_HANDLE, c_uint),
    "cuEventDestroy_v2": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventQuery": (c_void_p,),
    "cuEventSynchronize": (c_void_p,),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
}
# What the native launcher calls, in the order of `Driver` in abi.h.
LAUNCHER_FUNCTIONS = (
    "cuLaunchKernelEx",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuFuncSetAttribute",
    "cuStreamIsCapturing",
    "cuEventRecord",
    "cuStreamWaitEvent",
    "cuEventQuery",
    "cuCtxGetDevice",
    "cuStreamGetId",  # from CUDA 12.0, and null before
    "cuStreamGetGreenCtx",  # from CUDA 12.4
)
OLDEST_DRIVER = Version(11, 8)  # the first with cuLaunchKernelEx


class Driver:
    """The loaded libcuda. Loading it does not initialise CUDA: `start` does."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(LIBRARY)
        except OSError as error:
            raise status.library_missing(str(error)) from None
        self._functions: dict[str, Callable[..., int]] = {}
        self.started = self.forked = False
        os.register_at_fork(after_in_child=self._note_fork)

    def _note_fork(self) -> None:
        self.forked = self.started

    @cached_property
    def version(self) -> Version:
        return Version.from_number(self.get(c_int, "cuDriverGetVersion"))

    @cached_property
    def path(self) -> str:
        """The file that was loaded."""
        dl_info = (c_char_p * 4)()  # its first field is the path
        ctypes.CDLL(None).dladdr(self._library.cuInit, dl_info)
        return os.path.realpath(os.fsdecode(dl_info[0] or LIBRARY))

    @cached_property
    def launcher_table(self) -> bytes:
        """The addresses of `LAUNCHER_FUNCTIONS`, packed for the native launcher."""
        addresses = [
            ctypes.cast(self._library[name], c_void_p).value if self.has(name) else 0
            for name in LAUNCHER_FUNCTIONS
        ]
        return struct.pack(f"{len(addresses)}P", *addresses)

    def has(self, name: str) -> bool:
        return hasattr(self._library, name)

    def start(self) -> None:
        if self.forked:
            raise status.after_fork()
        if not self.started:
            self.call("cuInit", 0)
            self.started = True
        if self.version < OLDEST_DRIVER:
            raise DriverError(
                "The NVIDIA driver is too old for cukiln",
                cause="driver-older-than-runtime",
                evidence=f"It supports CUDA {self.version}.",
                fix="update the driver to 525.60.13 or later",
            )

    def attempt(self, name: str, *arguments: object) -> int:
        """Calls a function, and returns its status code."""
        if self.forked:
            raise status.after_fork()
        if (function := self._functions.get(name)) is None:
            symbol = self._library[name]
            symbol.argtypes = FUNCTIONS[name]
            function = self._functions[name] = symbol
        return function(*arguments)

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function, and raises if it fails."""
        if code := self.attempt(name, *arguments):
            raise status.call_failed(name, code, self.describe(code))

    def get(self, result_type: Any, name: str, *arguments: object) -> Any:
        """Calls a function whose first parameter receives the result, and returns that."""
        result = result_type()
        self.call(name, byref(result), *arguments)
        return result.value

    def describe(self, code: int) -> str:
        name, text = c_char_p(), c_char_p()
        self.attempt("cuGetErrorName", code, byref(name))
        self.attempt("cuGetErrorString", code, byref(text))
        if not name.value:
            return f"error {code}"
        return f"{name.value.decode()} ({code}: {(text.value or b'').decode()})"


@cache
def load_driver() -> Driver:
    return Driver()


@cache
def installed_version() -> Version | None:
    """Returns the driver's CUDA version, if any. Needs no GPU, and leaves fork safe."""
    try:
        version = load_driver().version
    except DriverError:
        return None
    return version if version.major else None
