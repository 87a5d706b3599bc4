"""The general path of a launch: checks each array, and finds the streams that they belong to."""

import struct
from typing import Any

from cukiln.binary.signature import KernelInfo, Parameter
from cukiln.errors import ArgumentError
from cukiln.runtime import _launcher, arrays, values
from cukiln.runtime._launcher import Descriptor, Launch, Relaxed
from cukiln.runtime.devices import Device
from cukiln.runtime.frameworks import framework_of
from cukiln.runtime.streams import is_capturing, stream_handle
from cukiln.runtime.values import MismatchError


def mismatch(kernel: KernelInfo, index: int, error: MismatchError) -> ArgumentError:
    parameter = kernel.parameters[index]
    name = f" ({parameter.name})" if parameter.name else ""
    return ArgumentError(
        f"{kernel.name}: argument {index + 1}{name}: {error.given} given, {parameter.type} wanted",
        cause="argument-mismatch",
        evidence=kernel.signature,
        fix=error.fix,
    )


class Call:
    """One call's arguments, checked on construction.

    `approved` has the dtype of each array that passed, and the last axes that its parameter
    fixes, for the native launcher to remember.
    """

    def __init__(
        self, kernel: KernelInfo, device: Device, arguments: tuple[Any, ...], stream: int | None
    ) -> None:
        if len(arguments) != len(kernel.parameters):
            is_packed = len(arguments) == 1 and isinstance(arguments[0], (tuple, list))
            raise ArgumentError(
                f"{kernel.name}: {len(arguments)} arguments given, {len(kernel.parameters)} wanted",
                cause="argument-mismatch",
                evidence=kernel.signature,
                fix="unpack them with *" if is_packed else "pass one for each parameter",
            )
        self.approved: list[tuple[int, int, tuple[int, ...]]] = []
        self._kernel, self._device = kernel, device
        self._arguments = list(arguments)
        self._is_explicit = stream is not None
        self._homes: dict[int, list[object]] = {}  # the arrays of each framework's stream
        self._chosen = stream
        self._exports: list[object] = []  # arrays and capsules whose libraries have no such stream

        # Arrays with a current stream come first: the others must be told the launch's stream.
        pointers = [
            index
            for index, it in enumerate(kernel.parameters)
            if it.takes_arrays or isinstance(arguments[index], Descriptor)
        ]
        for index in sorted(pointers, key=lambda it: not framework_of(type(bare(arguments[it])))):
            try:
                self._arguments[index] = self._checked(index, arguments[index])
            except MismatchError as error:
                raise mismatch(kernel, index, error) from None

    @property
    def stream(self) -> int:
        """The launch's stream, which is fixed by the first look at it."""
        if self._chosen is None:
            self._chosen = next(iter(self._homes), 0)
        return self._chosen

    def _checked(self, index: int, value: object) -> object:
        parameter = self._kernel.parameters[index]
        if isinstance(value, Descriptor):
            return self._described(index, value)
        if not parameter.pointer and values.is_plain(value):
            return values.pack(parameter, value)
        return Relaxed(self._address(index, parameter, value), True)

    def _described(self, index: int, value: Descriptor) -> bytes:
        if self._kernel.parameters[index].size != len(data := bytes(value)):
            raise MismatchError(
                "a tensor map",
                "declare the parameter const __grid_constant__ CUtensorMap, and check the order",
            )
        if self._address(index, arrays.ANY_ARRAY, value._target) != value._address:
            raise MismatchError("a tensor map whose array has moved", "make the map again")
        return data

    def _address(self, index: int, parameter: Parameter, value: Any) -> int:
        array = bare(value)
        any_layout = value is not array
        any_dtype = any_layout and value.any_dtype
        if array is None or (any_dtype and isinstance(array, int)):
            return array or 0
        framework = framework_of(type(array))
        if framework:
            view = arrays.view_in_framework(framework, array)
        else:
            view = self._view_outside_frameworks(array)
        arrays.check(view, parameter, self._device, any_dtype=any_dtype, any_layout=any_layout)
        if framework:
            home = _launcher.read_stream(framework, self._device.index)
            self._homes.setdefault(stream_handle(home), []).append(array)
        if not any_dtype:
            self.approved.append((index, view.dtype, arrays.checked_row(view, parameter)))
        return view.address

    def _view_outside_frameworks(self, array: Any) -> arrays.View:
        driver = self._device._context.driver
        # A capture cannot wait for work outside it.
        view, home, export = arrays.view_outside_frameworks(
            array, driver, lambda: 0 if is_capturing(driver, self.stream) else self.stream
        )
        if home is not None:
            self._homes.setdefault(stream_handle(home), []).append(array)
        elif export is not None:
            self._exports.append(export)
        return view

    def submit(self, launch: Launch, stream: int, *, ordered: bool) -> bool:
        """Returns whether the launch was captured."""
        others = {it: held for it, held in self._homes.items() if ordered and it != stream}
        # A framework's stream waits for an implicit launch, and so does its reuse of freed memory.
        keep = [*self._exports, *(others.values() if self._is_explicit else ())] if ordered else []
        packed = struct.pack(f"{len(others)}P", *others)
        return launch._submit(stream, tuple(self._arguments), packed, keep or None)


def bare(value: object) -> Any:
    """The array, if an argument wraps one."""
    value = value._target if isinstance(value, Descriptor) else value
    return value.target if isinstance(value, Relaxed) else value
