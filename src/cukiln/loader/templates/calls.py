"""Describes a call by the types of its arguments, which are all that choose a kernel."""

import ctypes
import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cukiln.runtime.arguments import arrays, dtypes
from cukiln.runtime.arguments.frameworks import framework_of
from cukiln.runtime.arguments.keywords import python_name
from cukiln.runtime.arguments.layouts import ArrayLayout, dtype_name
from cukiln.runtime.arguments.structs import members_of
from cukiln.runtime.arguments.values import MismatchError, number_dtype_of
from cukiln.runtime.driver.devices import Context
from cukiln.runtime.native import deduction
from cukiln.runtime.native.launcher import UncheckedArray

_DEEPEST = 32  # a list may hold itself


class ArgumentType(NamedTuple):
    """What a template or an overload may ask of an argument.

    Attributes:
        kind: `array`; `host array`; `scalar`, a number that has a dtype; `number`, one of Python's;
            `struct`; `sequence`; `address`, for None and `pointer()`; or `other`.
        dtype: That of an array or a scalar, if it has a name. A number has that of a C++ literal.
        ndim: An array's number of axes, if it was asked for.
        last_axes: As many of its last extents as were asked for.
        members: Those of a struct with their names, or those of a sequence.
        read_only: Whether the array is of a library whose arrays no kernel may write, as JAX's are.
    """

    kind: str
    dtype: str = ""
    ndim: int | None = None
    last_axes: tuple[int, ...] = ()
    members: "tuple[tuple[str, ArgumentType], ...]" = ()
    read_only: bool = False

    def __str__(self) -> str:
        if self.kind == "number":
            return f"a Python {self.dtype.rstrip('0123456789').removeprefix('u')}"
        if self.dtype:
            return f"{self.dtype} {self.kind}"
        return {"address": "an address", "other": "an unknown type"}.get(self.kind, self.kind)


class Call(NamedTuple):
    """The types of a call's arguments. `names` are those of the last ones."""

    arguments: tuple[ArgumentType, ...]
    names: tuple[str, ...] = ()

    def in_order_of(self, parameters: Sequence[str]) -> list[ArgumentType] | None:
        """Returns an argument for each of the parameters' names, or None if the call has others."""
        if len(self.arguments) != len(parameters):
            return None
        positional = len(self.arguments) - len(self.names)
        by_name = dict(zip(map(python_name, self.names), self.arguments[positional:], strict=True))
        wanted = list(map(python_name, parameters[positional:]))
        if by_name.keys() != set(wanted):
            return None
        return [*self.arguments[:positional], *(by_name[name] for name in wanted)]

    def __str__(self) -> str:
        labels = [""] * (len(self.arguments) - len(self.names)) + [f"{n}=" for n in self.names]
        return ", ".join(map("{}{}".format, labels, self.arguments))


class TypeReader:
    """Reads the types of arguments. `axes` is how many last axes matter, or None for no shape."""

    def __init__(self, context: Context, axes: int | None) -> None:
        self._context, self._axes = context, axes

    def __call__(self, value: Any, depth: int = 0) -> ArgumentType:
        if type(value) in (bool, int, float, complex):
            return ArgumentType("number", _dtype_of_literal(value))
        if value is None or (isinstance(value, UncheckedArray) and value.any_dtype):
            return ArgumentType("address")
        if isinstance(value, ArrayLayout):
            return self._array_type(dtype_name(value.dtype), value.shape)
        if isinstance(value, UncheckedArray):
            value = value.target
        if hasattr(value, "__array_interface__") or isinstance(value, ctypes._SimpleCData):
            return self._host_value(value)
        if hasattr(value, "__dlpack__") or _has_interface(value):
            return self._array(value)
        if isinstance(value, numbers.Integral):  # such as an enum
            return self(int(value))
        members = members_of(value) if depth < _DEEPEST else None
        if members is not None:
            if dataclasses.is_dataclass(value):
                deduction.attributes.setdefault(type(value), tuple(members))
            return ArgumentType("struct", members=self._members(members, depth))
        if isinstance(value, (tuple, list)) and depth < _DEEPEST:
            return ArgumentType("sequence", members=self._members(dict(enumerate(value)), depth))
        return self._array(value) if framework_of(type(value)) else ArgumentType("other")

    def _members(
        self, members: Mapping[Any, object], depth: int
    ) -> tuple[tuple[str, ArgumentType], ...]:
        return tuple((str(name), self(member, depth + 1)) for name, member in members.items())

    def _host_value(self, value: Any) -> ArgumentType:
        """Reads a NumPy or ctypes value. An array on the host is refused once a kernel is found."""
        dtype = dtype_name(number_dtype_of(value))
        if getattr(value, "ndim", 0):
            return ArgumentType("host array", dtype)
        if hasattr(value, "dtype") and not hasattr(value, "__len__"):  # no instance has axes
            deduction.attributes.setdefault(type(value), "dtype")
        return ArgumentType("scalar", dtype) if dtype else ArgumentType("other")

    def _array(self, array: Any) -> ArgumentType:
        shape = getattr(array, "shape", ())
        if dtype := dtype_name(getattr(array, "dtype", None)):
            deduction.attributes.setdefault(type(array), "dtype")
        else:
            with suppress(MismatchError):  # which the launch explains
                view = self._view_of(array)
                dtype, shape = dtype_name(dtypes.name_of(view.dtype)), view.shape
        return self._array_type(dtype, shape, read_only=arrays.is_immutable(array))

    def _array_type(
        self, dtype: str, shape: Sequence[int], *, read_only: bool = False
    ) -> ArgumentType:
        if self._axes is None:
            return ArgumentType("array", dtype, read_only=read_only)
        last_axes = tuple(map(int, tuple(shape)[::-1][: self._axes][::-1]))
        return ArgumentType("array", dtype, len(shape), last_axes, read_only=read_only)

    def _view_of(self, array: Any) -> arrays.ArrayView:
        if framework := framework_of(type(array)):
            return arrays.view_in_framework(framework, array)
        return arrays.view_outside_frameworks(array, self._context, lambda: 0)[0]


def _has_interface(value: object) -> bool:
    """Looks for `__cuda_array_interface__` without reading it, since that may wait for the GPU."""
    name = "__cuda_array_interface__"
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())


def _dtype_of_literal(number: complex) -> str:
    """Returns the dtype that the number has in C++. deduction.c tells integers apart likewise."""
    if type(number) is not int:
        return {bool: "bool", float: "float64", complex: "complex128"}[type(number)]
    fitting = (bits for bits in (32, 64) if -(2 ** (bits - 1)) <= number < 2 ** (bits - 1))
    return next((f"int{bits}" for bits in fitting), "uint64")
