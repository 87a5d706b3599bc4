"""Checks a struct that the user laid out, with ctypes or NumPy, against the compiler's layout.

Both are flattened to the numbers that they hold, so that names and nesting need not agree. What is
refused is a number of the compiler's that would get another type's bytes, or none.
"""

import ctypes
import math
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from cukiln.binary.signature import DTYPE_SIZES, SMALL_FLOATS, Field, Parameter
from cukiln.memo import remember
from cukiln.runtime.arguments import values
from cukiln.runtime.arguments.values import MismatchError

_PADDING = re.compile(r"(?i)_*(pad|padding|reserved|unused|spare|dummy|filler|align|_)[_\d]*")
_RAW = "bytes"  # the dtype of memory whose contents are not declared
_SWAPPED = "big-endian "  # starts the dtype of a number in a `ctypes.BigEndianStructure`
_CTYPES_FLOATS = {"f": "float32", "d": "float64", "F": "complex64", "D": "complex128"}
_REDECLARE = "declare its members as in C++, with their padding (NumPy needs align=True for that)"
_BY_NAME = "pass a dict, a dataclass or a named tuple, which cukiln lays out as the compiler did"

# The pairs that were found to agree. Hashing a parameter is slow, so it is known by its address,
# and kept here so that the address stays its own.
_agreeing: dict[tuple[int, object], Parameter] = {}


class _Number(NamedTuple):
    """A number or pointer in a flattened struct. `whole` is the size of the vector that has it."""

    path: str
    offset: int
    size: int
    dtype: str
    whole: int = 0


class _Member(NamedTuple):
    """A member of the user's struct. `layout` is a ctypes type or a NumPy dtype."""

    name: str
    offset: int
    layout: Any


def pack(parameter: Parameter, value: Any) -> bytes:
    """Returns the bytes of a struct or a fixed array that is given whole, as host data."""
    if isinstance(parameter, Field) and parameter.shape:
        value = _checked_array(parameter, value)
    problem = _disagreement(parameter, _whole_layout_of(value))
    given = f"{values.described(value)} of another layout"
    try:
        data = values.pack_bytes(parameter, value)
    except MismatchError as error:
        if not problem:
            raise
        given = error.given
    if problem:
        raise MismatchError(given, _REDECLARE, _BY_NAME, evidence=f"The one given has {problem}.")
    return data


def _checked_array(array: Field, value: Any) -> Any:
    """Checks the dtype and shape of a fixed array's numbers. Text is padded, as it is in C++."""
    if array.dtype == "char" and not array.pointer and isinstance(value, bytes):
        return value.ljust(array.size, b"\0")
    given = values.number_dtype_of(value)
    if given and (allowed := _dtypes_for(array)) and given not in allowed:
        raise MismatchError(given, f"convert it to {allowed[0]}")
    shape = getattr(value, "shape", ())
    if len(shape) > 1 and shape[: len(array.shape)] != array.shape:
        raise MismatchError(f"an array of shape {shape}", f"give it the shape {array.shape}")
    return value


def _dtypes_for(array: Field) -> list[str]:
    """Returns the dtypes of the host arrays that may fill a fixed array, or [] for any."""
    if array.pointer:
        return ["uint64", "int64"]
    if array.dtype.startswith(SMALL_FLOATS):
        return [array.dtype, "uint8"]
    return {"char": ["int8", "uint8"], "struct": []}.get(array.dtype, [array.dtype])


def _whole_layout_of(value: Any) -> Any:
    """Returns a ctypes type or NumPy dtype for the whole value, if that holds any struct."""
    if isinstance(value, (ctypes.Structure, ctypes.Array)):
        element: Any = type(value)
        while issubclass(element, ctypes.Array):
            element = element._type_
        return type(value) if issubclass(element, ctypes.Structure) else None
    if not getattr(getattr(value, "dtype", None), "names", None):
        return None
    return value.dtype if value.size == 1 else sys.modules["numpy"].dtype((value.dtype, value.size))


def _disagreement(parameter: Parameter, layout: Any) -> str:
    """Describes the first member that the user's layout gets wrong, if there is such a layout."""
    if layout is None or (id(parameter), layout) in _agreeing:
        return ""
    if problem := _moved_member(parameter, layout, "") or _differing_number(parameter, layout):
        return problem
    remember(_agreeing, (id(parameter), layout), parameter)
    return ""


def _moved_member(struct: Parameter, layout: Any, path: str) -> str:
    """Describes a member that is out of place, if the user's struct has all the names of C++."""
    members = {member.name: member for member in _members_of(_element_and_count(layout)[0])}
    fields = [field for field in struct.fields if not _PADDING.fullmatch(field.name)]
    if not all(field.name in members for field in fields):
        return ""
    for field in fields:
        name, offset, inner = members[field.name]
        if offset != field.offset:
            return f"{path}{name} at byte {offset}, where C++ has it at byte {field.offset}"
        if problem := _moved_member(field, inner, f"{path}{name}."):
            return problem
    return ""


def _differing_number(parameter: Parameter, layout: Any) -> str:
    """Describes the first of the compiler's numbers that the user's struct gets wrong."""
    given = list(_given_numbers(layout, "", 0))
    if len(_members_of(layout)) == 1 and len(given) > 1 and _is_array_of_words(given):
        return ""
    by_byte = {byte: number for number in given for byte in _bytes_of(number)}
    for wanted in _wanted_numbers(parameter, "", 0):
        for number in map(by_byte.get, _bytes_of(wanted)):
            if number is None or not _can_hold(number, wanted):
                found = "nothing" if number is None else _described(number)
                return f"{found}, where C++ has {_described(wanted)}"
    return ""


def _is_array_of_words(numbers: list[_Number]) -> bool:
    is_one_array = len({number.path.rstrip("[0123456789]") for number in numbers}) == 1
    return is_one_array and numbers[0].path.endswith("]") and numbers[0].dtype.startswith("uint")


def _can_hold(given: _Number, wanted: _Number) -> bool:
    if given.dtype == _RAW:
        return True
    is_alike = given.dtype == wanted.dtype or (_is_integer(given) and _is_integer(wanted))
    if is_alike and (given.offset, given.size) == (wanted.offset, wanted.size):
        return True
    if wanted.dtype.endswith("int128"):  # which neither ctypes nor NumPy has
        return is_alike and given.size == 8
    # An integer may hold the bits of a small float, which few libraries have, or of a `uchar4`.
    holds_bits = _is_integer(given) and wanted.size < 4 and not given.offset % given.size
    return holds_bits and wanted.size <= given.size <= wanted.whole


def _is_integer(number: _Number) -> bool:
    return "float" not in number.dtype and not number.dtype.startswith(_SWAPPED)


def _bytes_of(number: _Number) -> range:
    return range(number.offset, number.offset + number.size)


def _described(number: _Number) -> str:
    return f"{number.path.lstrip('.')} ({number.dtype} at byte {number.offset})"


def _lanes(path: str, offset: int, size: int, dtype: str) -> Iterator[_Number]:
    """Yields the one number of a scalar, or each of those in a vector or a complex number."""
    dtype = values.COMPLEX_PARTS.get(dtype, dtype)
    lane = DTYPE_SIZES.get(dtype, size)
    return (_Number(path, at, lane, dtype, size) for at in range(offset, offset + size, lane))


def _wanted_numbers(parameter: Parameter, path: str, offset: int) -> Iterator[_Number]:
    """Flattens the compiler's layout. Padding, byte arrays and opaque members may hold anything."""
    shape = parameter.shape if isinstance(parameter, Field) else ()
    count = math.prod(shape)
    is_bytes = parameter.dtype in ("char", "int8", "uint8") and not parameter.pointer
    if not count or (shape and is_bytes) or "CUtensorMap" in parameter.type.partition("<")[0]:
        return
    size = parameter.size // count
    for index in range(count):
        name, start = f"{path}[{index}]" if shape else path, offset + index * size
        if parameter.pointer:
            yield _Number(name, start, size, "pointer")
        elif parameter.dtype in DTYPE_SIZES:
            yield from _lanes(name, start, size, parameter.dtype)
        for field in parameter.fields:
            if not _PADDING.fullmatch(field.name):
                yield from _wanted_numbers(field, f"{name}.{field.name}", start + field.offset)


def _given_numbers(layout: Any, path: str, offset: int) -> Iterator[_Number]:
    """Flattens a ctypes type or a NumPy dtype."""
    element, count = _element_and_count(layout)
    size, members = _size_of(element), _members_of(element)
    dtype = "" if members else _dtype_of(element)
    if dtype == _RAW or (size == 1 and element is not layout and not members):
        yield _Number(path, offset, size * count, _RAW)
        return
    for index in range(count):
        name, start = path if element is layout else f"{path}[{index}]", offset + index * size
        if not members:
            yield from _lanes(name, start, size, dtype)
        for member in members:
            yield from _given_numbers(member.layout, f"{name}.{member.name}", start + member.offset)


def _element_and_count(layout: Any) -> tuple[Any, int]:
    if not isinstance(layout, type):
        return layout.base, math.prod(layout.shape)
    if not issubclass(layout, ctypes.Array):
        return layout, 1
    element, count = _element_and_count(layout._type_)
    return element, count * layout._length_  # type: ignore[operator]


def _size_of(layout: Any) -> int:
    return int(layout.itemsize) if hasattr(layout, "newbyteorder") else ctypes.sizeof(layout)


def _members_of(layout: Any) -> list[_Member]:
    if not isinstance(layout, type):
        fields = layout.fields
        return [_Member(name, fields[name][1], fields[name][0]) for name in layout.names or ()]
    if not issubclass(layout, ctypes.Structure):
        return []
    return [
        _Member(name, getattr(base, name).offset, member)
        for base in reversed(layout.__mro__)
        for name, member, *_ in vars(base).get("_fields_", ())
    ]


def _dtype_of(layout: Any) -> str:
    """Returns the NumPy name of a ctypes type or NumPy dtype that has no members."""
    if not isinstance(layout, type):
        return str(layout.name) if layout.name in DTYPE_SIZES else _RAW
    if issubclass(layout, (ctypes.Union, ctypes.Structure)):
        return _RAW
    code = getattr(layout, "_type_", "P")
    if not isinstance(code, str) or code in "PzZ":
        return "pointer"
    integer = f"{'u' if code.isupper() else ''}int{8 * _size_of(layout)}"
    native = getattr(layout, "__ctype_le__", layout)
    is_swapped = layout is not native and layout is getattr(layout, "__ctype_be__", None)
    return _SWAPPED * is_swapped + _CTYPES_FLOATS.get(code, integer)
