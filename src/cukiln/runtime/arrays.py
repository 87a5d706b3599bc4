"""Reads any GPU array, and checks it against a pointer parameter."""

import math
import numbers
from collections.abc import Callable
from ctypes import byref, c_int
from typing import Any, NamedTuple

from cukiln.binary.signature import VAGUE_DTYPES, Parameter
from cukiln.runtime import _launcher, dtypes
from cukiln.runtime.devices import Device, whole_number
from cukiln.runtime.driver import Driver
from cukiln.runtime.streams import LEGACY_STREAM
from cukiln.runtime.values import MismatchError

_HOST, CUDA, _MANAGED = 1, 2, 13  # DLPack's device types
_POINTER_DEVICE = 9
ANY_DTYPE = ("void", *VAGUE_DTYPES)
ANY_ARRAY = Parameter("const void*", 8, "void", pointer=True, const=True)
_COMPLEX_AS_PAIRS = {"float32": "complex64", "float64": "complex128"}


class View(NamedTuple):
    address: int
    device_type: int
    device: int
    dtype: int
    contiguous: bool
    read_only: bool
    shape: tuple[int, ...]


def pointer(target: object) -> object:
    """Pass an address, or an array of any dtype, shape and layout, for a pointer parameter.

    An address is not checked at all. An array still has its device, alignment and writability
    checked, and keeps its stream order.
    """
    is_address = isinstance(target, (int, numbers.Integral))
    return _launcher.Relaxed(whole_number("An address", target) if is_address else target, True)


def strided(array: object) -> object:
    """Pass a view that is not contiguous, as the address of its first item. The rest is checked."""
    return _launcher.Relaxed(array, False)


def view_in_framework(framework: Any, array: Any) -> View:
    try:
        view = View(*_launcher.read_array(framework, array), _shape_of(array))
    except Exception as error:
        raise _unreadable(array, error) from None
    if framework.table and any(getattr(array, it, bool)() for it in ("is_conj", "is_neg")):
        raise MismatchError("a lazily conjugated view", "call resolve_conj() and resolve_neg()")
    return view


def view_outside_frameworks(
    array: Any, driver: Driver, stream: Callable[[], int]
) -> tuple[View, int | None, object]:
    """The view, the stream that the array belongs to, if any, and what to keep until done."""
    if isinstance(array, _launcher.Memory):
        fields = array._address, CUDA, array._device, array._dtype
        return View(*fields, True, False, _shape_of(array)), None, None
    if hasattr(array, "__dlpack_device__"):
        view, capsule = _view_by_dlpack(array, stream())
        return view, None, (array, capsule)
    return *_view_by_interface(array, driver), array


def _shape_of(array: object) -> tuple[int, ...]:
    return tuple(getattr(array, "shape", ()))


def _view_by_dlpack(array: Any, stream: int) -> tuple[View, object]:
    """Have the array's library order `stream` after its own work. Keep the capsule until done."""
    try:
        device_type, device = array.__dlpack_device__()
        if device_type not in (CUDA, _MANAGED):
            return View(0, device_type, device, 0, True, False, ()), None
        try:
            capsule = array.__dlpack__(stream=stream or LEGACY_STREAM, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=stream or LEGACY_STREAM)
        view = View(*_launcher.read_capsule(capsule), _launcher.capsule_shape(capsule))
    except Exception as error:
        raise _unreadable(array, error) from None
    # JAX's arrays are immutable, whether or not their capsule says so.
    is_jax = type(array).__module__.partition(".")[0] in ("jax", "jaxlib")
    return view._replace(read_only=view.read_only or is_jax), capsule


def _view_by_interface(array: Any, driver: Driver) -> tuple[View, int | None]:
    """The view, and the stream that the array's data is made on, if it names one."""
    try:
        if interface := getattr(array, "__cuda_array_interface__", None):
            if interface.get("mask") is not None:
                raise ValueError("it has a mask")
            return _interface_view(interface, driver), interface.get("stream")
    except Exception as error:
        raise _unreadable(array, error) from None
    if isinstance(array, int):
        raise MismatchError("int", "wrap an address in cukiln.pointer(), and check the order")
    raise MismatchError(type(array).__name__, "pass a GPU array, a cukiln.Buffer or None")


def _interface_view(interface: dict[str, Any], driver: Driver) -> View:
    import numpy

    dtype, shape = numpy.dtype(interface["typestr"]), tuple(interface["shape"])
    address, read_only = interface["data"]
    contiguous = not math.prod(shape) or all(
        extent == 1 or stride == dtype.itemsize * math.prod(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(
            zip(shape, interface.get("strides") or (), strict=False)
        )
    )
    contents = dtypes.code_of(dtype), contiguous, read_only, shape
    if not address:  # an empty array, which lies on no device in particular
        return View(0, _MANAGED, 0, *contents)._replace(contiguous=True)
    device = c_int()
    unknown = driver.attempt("cuPointerGetAttribute", byref(device), _POINTER_DEVICE, address)
    return View(address, _HOST if unknown else CUDA, device.value, *contents)


def _unreadable(array: object, error: Exception) -> MismatchError:
    reason = str(error).partition("\n")[0]
    return MismatchError(
        f"a {type(array).__name__} that cannot be read ({reason})", "pass a dense array on one GPU"
    )


def check(
    view: View, parameter: Parameter, device: Device, *, any_dtype: bool, any_layout: bool
) -> None:
    given = dtypes.name_of(view.dtype)
    if view.device_type not in (CUDA, _MANAGED):
        raise MismatchError("a host array", "move it to the GPU, or use cukiln.Buffer.from_numpy()")
    if view.device_type == CUDA and view.device != device.index:
        raise MismatchError(
            f"{given} on GPU {view.device}",
            f"move it to GPU {device.index}, where the kernel is loaded",
            f"load the module with device={view.device}",
        )
    if not any_dtype and not _accepts(parameter, view.dtype):
        wanted = (
            f"{parameter.item_size}-byte items" if parameter.dtype == "struct" else parameter.dtype
        )
        raise MismatchError(
            given, f"convert it to {wanted}", "wrap it in cukiln.pointer() to reinterpret its bytes"
        )
    if not any_layout and not view.contiguous:
        raise MismatchError(
            f"a strided view of {given}",
            "make it contiguous",
            "wrap it in cukiln.strided() if the kernel follows its strides",
        )
    if view.read_only and not parameter.const:
        raise MismatchError(
            f"read-only {given}",
            "declare the parameter const",
            "write to a PyTorch or CuPy array or a cukiln.Buffer: JAX arrays are inputs only",
        )
    if parameter.alignment and (excess := view.address % parameter.alignment):
        raise MismatchError(
            f"{given} that starts {excess} bytes past a multiple of {parameter.alignment}",
            "start the view at an aligned item, or copy it",
        )


def checked_row(view: View, parameter: Parameter) -> tuple[int, ...]:
    """The last axes of an array of a fit dtype, once they are those that the parameter states."""
    if not parameter.extents or not parameter.item_size:
        return ()
    *outer, last = parameter.extents
    # A vector's lanes, or a struct's bytes, may have an axis of their own or share the last.
    lanes = parameter.item_size // dtypes.size_of(view.dtype)
    rows = [(*outer, last, lanes), (*outer, last * lanes)] if lanes > 1 else [parameter.extents]
    for row in rows:
        if view.shape[-len(row) :] == row:
            return row
    wanted = " or ".join(f"[..., {', '.join(map(str, it))}]" for it in rows)
    raise MismatchError(
        f"{dtypes.name_of(view.dtype)}{list(view.shape)}",
        f"pass an array of shape {wanted}",
        "wrap it in cukiln.pointer() to reinterpret its bytes",
    )


def _accepts(parameter: Parameter, dtype: int) -> bool:
    given, size = dtypes.name_of(dtype), dtypes.size_of(dtype)
    match parameter.dtype:
        case dtype_name if dtype_name in ANY_DTYPE:
            return True
        case "char":
            return given in ("int8", "uint8")
        case "struct":  # its members are unknown, so only the size can be compared
            return given == "uint8" or parameter.item_size in (0, size)
        case "uint64" if parameter.type.count("*") > 1:  # a table of addresses
            return given in ("int64", "uint64")
    as_pairs = given == _COMPLEX_AS_PAIRS.get(parameter.dtype) and size == parameter.item_size
    return given == parameter.dtype or as_pairs
