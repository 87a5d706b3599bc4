"""As much of CuPy as cukiln touches. Its arrays exist only as descriptions."""

import ctypes
import math
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np

EMPTY, ZEROS = 0xE000, 0x2000  # the addresses of the arrays that those functions make
HEADERS = {
    "cupy/complex.cuh": "#pragma once\n#include <cuda/std/complex>\nusing cuda::std::complex;",
    "cupy/carray.cuh": "#pragma once\ntemplate <class T, int N> struct CArray { T* data; long size, shape[N], strides[N]; };",
    "cupy/atomics.cuh": "",
    "cupy/math_constants.h": "",
    "cupy/cuComplex_bridge.h": "#define cuFloatComplex complex<float>",
    "cupy/cuda_workaround.h": "#define BY_JITIFY 1",
    "cupy/_cccl/cub/cub/release.h": "#define RELEASE 3",
}


class JitifyException(Exception):
    pass


class CompileException(Exception):
    def __init__(self, msg, source, name, options, backend):
        raise AssertionError("its arguments are CuPy's own business")

    def get_message(self):
        return self._msg


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        raise AssertionError("it would ask the real driver")


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self.owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class TextureObject:
    ptr = 0x77


class CPointer:
    def __init__(self, data):
        self.buffer = ctypes.create_string_buffer(data)
        self.ptr = ctypes.addressof(self.buffer)


def install_headers(folder):
    for name, text in HEADERS.items():
        (path := folder / "_core/include" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return folder


def make(folder):
    """Returns a fake `cupy` module. Set its `device` and `stream` to change the current ones."""

    class ndarray:
        _c_contiguous = True

        def __init__(self, dtype="float32", shape=(8,), *, step=1, address=0x1000, device=0):
            self.dtype, self.shape, self.ndim = np.dtype(dtype), shape, len(shape)
            self.size, self._c_contiguous = math.prod(shape), step == 1
            self.strides = tuple(step * stride for stride in np.empty(shape, dtype).strides)
            self.data = MemoryPointer(UnownedMemory(address, 0, None, device), 0)
            self.flags, self.device = SimpleNamespace(c_contiguous=step == 1), nullcontext()

    cupy = ModuleType("cupy")
    cupy.__file__, cupy.ndarray, cupy.device, cupy.stream = f"{folder}/__init__.py", ndarray, 0, 0
    cupy.dtype = np.dtype
    cupy.empty = lambda shape, dtype: ndarray(dtype, shape, address=EMPTY)
    cupy.zeros = lambda shape, dtype: ndarray(dtype, shape, address=ZEROS)
    cupy.cuda = SimpleNamespace(
        runtime=SimpleNamespace(getDevice=lambda: cupy.device),
        get_current_stream=lambda _device: SimpleNamespace(ptr=cupy.stream),
        compiler=SimpleNamespace(
            CompileException=CompileException, JitifyException=JitifyException
        ),
        driver=SimpleNamespace(CUDADriverError=CUDADriverError),
        function=SimpleNamespace(CPointer=CPointer),
        texture=SimpleNamespace(TextureObject=TextureObject, SurfaceObject=TextureObject),
        MemoryPointer=MemoryPointer,
        UnownedMemory=UnownedMemory,
    )
    return cupy
