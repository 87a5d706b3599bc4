"""Reads any GPU array, and checks it against a pointer parameter."""

import math
import numbers
from collections.abc import Callable
from ctypes import byref, c_int
from typing import Any, NamedTuple

from cukiln.binary.signature import DTYPE_SIZES, DTYPES_KEPT_IN_BYTES, SIZE_ONLY_DTYPES, Parameter
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.frameworks import Framework, allow_fast_path
from cukiln.runtime.arguments.values import MismatchError, is_library_class
from cukiln.runtime.driver.devices import Context, Device
from cukiln.runtime.driver.library import Driver
from cukiln.runtime.driver.streams import LEGACY_STREAM
from cukiln.runtime.native import launcher
from cukiln.validation import whole_number

_HOST, CUDA, _MANAGED = 1, 2, 13  # DLPack's device types
_POINTER_DEVICE = 9
ANY_DTYPE = ("void", *SIZE_ONLY_DTYPES)
ANY_ARRAY = Parameter("const void*", 8, "void", pointer=True, const=True)
_COMPLEX_AS_PAIRS = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}


class ArrayView(NamedTuple):
    """Where an array lies and what it holds.

    `device_type` and `dtype` are DLPack's codes. `strides` are in bytes, or None if not told.
    """

    address: int
    device_type: int
    device: int
    dtype: int
    contiguous: bool
    read_only: bool
    strides: tuple[int, ...] | None
    shape: tuple[int, ...]


def pointer(target: object) -> object:
    """Wraps an address, or an array of any dtype, shape and layout, for a pointer parameter.

    An address is not checked at all. An array still has its device, alignment and writability
    checked, and keeps its stream order.
    """
    is_address = isinstance(target, (int, numbers.Integral))
    return launcher.UncheckedArray(
        whole_number("An address", target) if is_address else target, True
    )


def strided(array: object) -> object:
    """Wraps a view that is not contiguous, so that the kernel gets the address of its first item.

    All but its layout is still checked.
    """
    return launcher.UncheckedArray(array, False)


def strides_of(array: Any, view: ArrayView) -> tuple[int, ...]:
    """Returns the bytes from one item to the next along each axis, also if the view has none."""
    if view.strides is not None:
        return view.strides
    shape, item_size = view.shape, dtypes.size_of(view.dtype)
    if hasattr(array, "stride"):  # a tensor of a PyTorch that has no exchange table
        return tuple(item_size * stride for stride in array.stride())
    if view.contiguous:
        return tuple(item_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return tuple(array.strides)


def view_in_framework(framework: Framework, array: Any) -> ArrayView:
    try:
        if framework.check:
            framework.check(array)
        view = ArrayView(*launcher.read_array(framework, array), _shape_of(array))
    except MismatchError:
        raise
    except Exception as error:
        raise _unreadable(array, error) from None
    allow_fast_path(type(array), framework)
    return _with_memory(view)


def view_outside_frameworks(
    array: Any, context: Context, stream: Callable[[], int]
) -> tuple[ArrayView, int | None, object]:
    """Reads a buffer, or an array through DLPack or `__cuda_array_interface__`.

    Returns the view, the stream that the array belongs to, if any, and what must stay alive until
    the kernel is done. `stream` gives the launch's stream, and is called only for DLPack.
    """
    if isinstance(array, launcher.Memory):
        fields = array._address, CUDA, array._device, array._dtype
        return ArrayView(*fields, True, False, None, _shape_of(array)), None, None
    if hasattr(array, "__dlpack_device__"):
        with context.or_green() as driver:  # the array's library may make its own context current
            view, capsule = _view_by_dlpack(array, driver, stream())
        return view, None, (array, capsule)
    view, array_stream = _view_by_interface(array, context.driver)
    return _with_memory(view), array_stream, array


def _with_memory(view: ArrayView) -> ArrayView:
    """Returns the view. Raises if it has items, but no address for them."""
    if not view.address and all(view.shape):
        raise _without_memory(view)
    return view


def _without_memory(view: ArrayView) -> MismatchError:
    return MismatchError(
        f"{dtypes.name_of(view.dtype)}{list(view.shape)} with no memory at {view.address:#x}",
        "pass an array whose memory is allocated",
        "pass None, if you mean a null pointer",
    )


def _device_of(address: int, driver: Driver) -> int | None:
    """Returns the GPU that has memory at the address, if the driver knows of any."""
    device = c_int()
    is_unknown = driver.attempt("cuPointerGetAttribute", byref(device), _POINTER_DEVICE, address)
    return None if is_unknown else device.value


def _shape_of(array: object) -> tuple[int, ...]:
    return tuple(getattr(array, "shape", ()))


def _view_by_dlpack(array: Any, driver: Driver, stream: int) -> tuple[ArrayView, object]:
    """Returns the view and the capsule. The array's library orders `stream` after its own work."""
    try:
        device_type, device = array.__dlpack_device__()
        if device_type not in (CUDA, _MANAGED):
            return ArrayView(0, device_type, device, 0, True, False, None, ()), None
        try:
            capsule = array.__dlpack__(stream=stream or LEGACY_STREAM, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=stream or LEGACY_STREAM)
        view = ArrayView(*launcher.read_capsule(capsule), launcher.capsule_shape(capsule))
    except Exception as error:
        raise _unreadable(array, error) from None
    # A view of freed storage has only its offset for an address.
    if view.device_type == CUDA and all(view.shape) and _device_of(view.address, driver) is None:
        raise _without_memory(view)
    if is_jax := is_immutable(array):
        launcher.exported_types.add(type(array))
    return _with_memory(view)._replace(read_only=view.read_only or is_jax), capsule


def is_immutable(array: object) -> bool:
    """Tells whether it is a JAX array. No kernel may write one, whatever its capsule says."""
    return type(array).__module__.partition(".")[0] in ("jax", "jaxlib")


def _view_by_interface(array: Any, driver: Driver) -> tuple[ArrayView, int | None]:
    """Returns the view, and the stream that produces the array's data, if it names one."""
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


def _interface_view(interface: dict[str, Any], driver: Driver) -> ArrayView:
    import numpy

    dtype, shape = numpy.dtype(interface["typestr"]), tuple(interface["shape"])
    (address, read_only), strides = interface["data"], interface.get("strides")
    contiguous = not math.prod(shape) or all(
        extent == 1 or stride == dtype.itemsize * math.prod(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(zip(shape, strides or (), strict=False))
    )
    contents = dtypes.code_of(dtype), contiguous, read_only, strides or None, shape
    if not address:  # an empty array, which lies on no device in particular
        return ArrayView(0, _MANAGED, 0, *contents)._replace(contiguous=True)
    device = _device_of(address, driver)
    return ArrayView(address, _HOST if device is None else CUDA, device or 0, *contents)


def _unreadable(array: object, error: Exception) -> MismatchError:
    reason = str(error).partition("\n")[0]
    return MismatchError(
        f"a {type(array).__name__} that cannot be read ({reason})", "pass a dense array on one GPU"
    )


def check(
    view: ArrayView, parameter: Parameter, device: Device, *, any_dtype: bool, any_layout: bool
) -> None:
    """Raises unless the array's device, dtype, layout and alignment suit the parameter."""
    given = dtypes.name_of(view.dtype)
    if view.device_type not in (CUDA, _MANAGED):
        raise MismatchError("a host array", "move it to the GPU, or use cukiln.Buffer.from_numpy()")
    if view.device_type == CUDA and view.device != device.index:
        raise MismatchError(
            f"{given} on GPU {view.device}",
            f"move it to GPU {device.index}, where the kernel is loaded",
            f"load the module with device={view.device}",
        )
    if not any_dtype and not accepts(parameter, view.dtype):
        wanted = (
            f"{parameter.item_size}-byte items" if parameter.dtype == "struct" else parameter.dtype
        )
        if wanted in DTYPES_KEPT_IN_BYTES:
            wanted = f"uint8 that holds the bits of {wanted}"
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
            "make the kernel a cukiln.function, which returns new JAX arrays",
        )
    if parameter.alignment and (excess := view.address % parameter.alignment):
        raise MismatchError(
            f"{given} that starts {excess} bytes past a multiple of {parameter.alignment}",
            "start the view at an aligned item, or copy it",
        )


def checked_row(view: ArrayView, parameter: Parameter) -> tuple[int, ...]:
    """Returns the array's last axes, and raises unless they are the parameter's extents.

    A parameter such as `float (*x)[42]` has extents. The dtype must have been checked.
    """
    if not parameter.extents or not parameter.item_size:
        return ()
    *outer, last = parameter.extents
    # A vector's lanes, or a struct's bytes, may have an axis of their own or share the last.
    lanes = parameter.item_size // dtypes.size_of(view.dtype)
    allowed = [(*outer, last, lanes), (*outer, last * lanes)] if lanes > 1 else [parameter.extents]
    for last_axes in allowed:
        if view.shape[-len(last_axes) :] == last_axes:
            return last_axes
    wanted = " or ".join(f"[..., {', '.join(map(str, axes))}]" for axes in allowed)
    raise MismatchError(
        f"{dtypes.name_of(view.dtype)}{list(view.shape)}",
        f"pass an array of shape {wanted}",
        "wrap it in cukiln.pointer() to reinterpret its bytes",
    )


def accepts(parameter: Parameter, dtype: int) -> bool:
    """Tells whether the parameter may point to items of this dtype."""
    given, size = dtypes.name_of(dtype), dtypes.size_of(dtype)
    match parameter.dtype:
        case dtype_name if dtype_name in ANY_DTYPE:
            return True
        case dtype_name if dtype_name in DTYPES_KEPT_IN_BYTES:
            return given in (dtype_name, "uint8")
        case "char":
            return given in ("int8", "uint8")
        case "struct":  # its members are unknown, so only the size can be compared
            return given == "uint8" or parameter.item_size in (0, size)
        case "uint64" if parameter.type.count("*") > 1:  # a table of addresses
            return given in ("int64", "uint64")
    as_pairs = given == _COMPLEX_AS_PAIRS.get(parameter.dtype) and size == parameter.item_size
    # As for any struct, records will do, and so will bytes for a class of several numbers.
    is_opaque = is_library_class(parameter) and (
        (dtypes.is_record(dtype) and size == parameter.item_size)
        or (given == "uint8" and parameter.item_size > DTYPE_SIZES[parameter.dtype])
    )
    return given == parameter.dtype or as_pairs or is_opaque
