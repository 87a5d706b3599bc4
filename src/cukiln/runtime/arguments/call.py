"""Checks the arrays of one call, and finds the streams that they belong to."""

import math
from typing import Any, NamedTuple

from cukiln.binary.signature import KernelInfo, Parameter
from cukiln.errors import ArgumentError
from cukiln.runtime.arguments import arrays, dtypes, structs, values
from cukiln.runtime.arguments.frameworks import current_streams, framework_of
from cukiln.runtime.arguments.structs import Part
from cukiln.runtime.arguments.values import MismatchError
from cukiln.runtime.driver.devices import Device
from cukiln.runtime.driver.streams import Event, is_capturing, stream_handle, this_thread
from cukiln.runtime.native import launcher
from cukiln.runtime.native.launcher import TensorMapBase, UncheckedArray


def mismatch_error(
    kernel: KernelInfo, index: int, error: MismatchError, part: Part | None = None
) -> ArgumentError:
    """Returns the error for an argument, or for one part of it."""
    parameter = part.parameter if part else kernel.parameters[index]
    path = part.path if part else parameter.name
    argument = f"argument {index + 1} ({path})" if path else f"argument {index + 1}"
    members = "".join(f" {field};" for field in parameter.fields)
    lines = kernel.signature, members and f"{parameter.type} has {{{members} }}", error.evidence
    return ArgumentError(
        f"{kernel.name}: {argument}: {error.given} given, {parameter.type} wanted",
        cause="argument-mismatch",
        evidence="\n".join(filter(None, lines)),
        fix=error.fix,
    )


def count_error(kernel: KernelInfo, count: int, fix: str) -> ArgumentError:
    return ArgumentError(
        f"{kernel.name}: {count} arguments given, {len(kernel.parameters)} wanted",
        cause="argument-mismatch",
        evidence=kernel.signature,
        fix=fix,
    )


class CheckedArray(NamedTuple):
    """An array of a call: where it goes, the pointer that it was checked for, and where it lies."""

    part: Part
    pointer: Parameter
    view: arrays.ArrayView

    @property
    def offset(self) -> int:
        """Where its address lies among the bytes of its argument."""
        parameter = self.part.parameter
        return self.part.offset + (
            parameter.fields[0].offset if structs.is_accessor(parameter) else 0
        )

    @property
    def span(self) -> range:
        """The addresses from its lowest byte to its highest."""
        view, item_size = self.view, dtypes.size_of(self.view.dtype)
        if view.contiguous or 0 in view.shape:
            return range(view.address, view.address + math.prod(view.shape) * item_size)
        reaches = [
            (extent - 1) * step for extent, step in zip(view.shape, self.strides, strict=True)
        ]
        below, above = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
        return range(view.address + below, view.address + above + item_size)

    @property
    def strides(self) -> tuple[int, ...]:
        return arrays.strides_of(unwrapped(self.part.value), self.view)


class CheckedCall:
    """One call's arguments, with its arrays checked on construction.

    By-value arguments that hold no array are left to the native launcher and `Kernel._pack`.

    Attributes:
        device: The GPU.
        arguments: The arguments for the native launcher, with an address in place of each array,
            and bytes in place of each struct that was given by its members.
        flat_arguments: The arguments as they were given, but with its arrays in place of each such
            struct. A dict can be changed after the launch, so it must not stand for them.
        arrays: Each array that passed.
        approved_arrays: For each array that passed, the route to its parameter, its dtype, and the
            last axes that the parameter fixes. The native launcher remembers them.
        approved_classes: Each dataclass or named tuple that passed, with the route to its struct.
        arrays_by_stream: The arrays that belong to a stream, by that stream's handle.
        exports: The other libraries' arrays, with their DLPack capsules. They must stay alive
            until the kernel is done.
        yielding_stream: The stream that the launch would use if no framework had a current one.
            Other work relies on the order there, so that is kept even with `ordered=False`.
    """

    def __init__(
        self, kernel: KernelInfo, device: Device, arguments: tuple[Any, ...], stream: int | None
    ) -> None:
        if len(arguments) != len(kernel.parameters):
            is_packed = len(arguments) == 1 and isinstance(arguments[0], (tuple, list))
            fix = "unpack them with *" if is_packed else "pass one for each parameter"
            raise count_error(kernel, len(arguments), fix)
        self.arrays: list[CheckedArray] = []
        self.approved_arrays: list[tuple[tuple[int, ...], int, tuple[int, ...]]] = []
        self.approved_classes: list[tuple[tuple[int, ...], type]] = []
        self.flat_arguments: list[object] = []
        self._kernel, self.device = kernel, device
        self.arguments = list(arguments)
        self.has_explicit_stream = stream is not None
        self.arrays_by_stream: dict[int, list[object]] = {}
        self._stream, self._has_framework = stream, False
        self.exports: list[object] = []
        self.yielding_stream: int | None = None
        self._structs: dict[int, bytearray] = {}  # by the argument's index

        with_arrays = [part for index in range(len(arguments)) for part in self._arrays_in(index)]
        # Arrays with a current stream come first: the others must be given the launch's stream.
        with_arrays.sort(key=lambda part: not framework_of(type(unwrapped(part.value))))
        for part in with_arrays:
            try:
                self._place(part, self._check_part(part))
            except MismatchError as error:
                raise mismatch_error(kernel, part.route[0], error, part) from None
        for index, packed in self._structs.items():
            self.arguments[index] = bytes(packed)

    @property
    def stream(self) -> int:
        """The launch's stream, which is fixed when it is first read."""
        if self._stream is None:
            self._stream = self._choose_stream()
        return self._stream

    def streams_to_wait_for(self, stream: int, *, ordered: bool) -> dict[int, list[object]]:
        """Returns the other streams that a launch on `stream` must follow, with their arrays."""
        return {
            other: arrays
            for other, arrays in self.arrays_by_stream.items()
            if other != stream and (ordered or other == self.yielding_stream)
        }

    def _choose_stream(self) -> int:
        """Returns the first array's stream, unless it yields to a framework's current stream.

        That can be only if no array is a framework's. The default stream yields to any other, and
        every stream to one that is being captured.
        """
        own = next(iter(self.arrays_by_stream), 0)
        if self._has_framework or not (current := current_streams(self.device.index)):
            return own
        for stream in (*current, own):
            self.arrays_by_stream.setdefault(stream, [])
        self.yielding_stream, driver = own, self.device._context.driver
        return max(filter(None, (own, *current)), key=lambda stream: is_capturing(driver, stream))

    def _arrays_in(self, index: int) -> list[Part]:
        """Returns the parts of an argument that are to be checked as arrays."""
        parameter, value = self._kernel.parameters[index], self.arguments[index]
        if structs.is_taken_apart(parameter, value):
            self._structs[index] = bytearray(parameter.size)
            inner = self._unfold(Part(parameter, value, (index,), parameter.name))
            self.flat_arguments += [part.value for part in inner]
            return inner
        self.flat_arguments.append(value)
        is_array = parameter.takes_arrays or isinstance(value, TensorMapBase)
        return [Part(parameter, value, (index,), parameter.name)] if is_array else []

    def _unfold(self, part: Part) -> list[Part]:
        """Packs the plain values in a part of a struct, and returns the parts that are arrays."""
        parameter, value = part.parameter, part.value
        try:
            if (inner := structs.parts_of(part)) is None:
                if structs.needs_array(parameter, value) or isinstance(value, TensorMapBase):
                    return [part]
                self._place(part, structs.pack_whole(parameter, value))
                return []
        except MismatchError as error:
            raise mismatch_error(self._kernel, part.route[0], error, part) from None
        if structs.has_fixed_members(part):
            self.approved_classes.append((part.route, type(value)))
        return [array for member in inner for array in self._unfold(member)]

    def _place(self, part: Part, ready: bytes | int) -> None:
        """Puts a part's bytes, or its array's address, among the arguments."""
        if (packed := self._structs.get(part.route[0])) is None:
            is_address = isinstance(ready, int)
            self.arguments[part.route[0]] = UncheckedArray(ready, True) if is_address else ready
        else:
            data = ready.to_bytes(8, "little") if isinstance(ready, int) else ready
            packed[part.offset : part.offset + len(data)] = data

    def _check_part(self, part: Part) -> bytes | int:
        """Returns what the native launcher gets in place of the value: bytes or an address."""
        parameter, value = part.parameter, part.value
        if isinstance(value, TensorMapBase):
            return self._check_tensor_map(part)
        if structs.is_accessor(parameter):
            return self._check_accessed_array(part)
        if not parameter.pointer and values.is_by_value(value):
            return values.pack(parameter, value)
        array = unwrapped(value)
        any_layout = value is not array
        any_dtype = any_layout and value.any_dtype
        if array is None or (any_dtype and isinstance(array, int)):
            return array or 0
        return self._check_array(part, parameter, array, any_dtype, any_layout).address

    def _check_tensor_map(self, part: Part) -> bytes:
        if part.parameter.size != len(data := bytes(part.value)):
            raise MismatchError(
                "a tensor map",
                "declare the parameter const __grid_constant__ CUtensorMap, and check the order",
            )
        view = self._check_array(part, arrays.ANY_ARRAY, unwrapped(part.value), True, True)
        if view.address != part.value._address:
            raise MismatchError("a tensor map whose array has moved", "make the map again")
        return data

    def _check_accessed_array(self, part: Part) -> bytes:
        from cukiln.runtime.arguments import accessors  # which few programs need

        array = unwrapped(part.value)
        if array is None or isinstance(array, (int, float, tuple, list)):
            raise MismatchError(type(array).__name__, "pass a GPU array, such as a tensor")
        any_dtype = array is not part.value and part.value.any_dtype
        view = self._check_array(part, part.parameter.fields[0], array, any_dtype, True)
        return accessors.pack(part.parameter, array, view)

    def _check_array(
        self, part: Part, parameter: Parameter, array: Any, any_dtype: bool, any_layout: bool
    ) -> arrays.ArrayView:
        """Checks an array, notes its stream, and returns its view."""
        framework = framework_of(type(array))
        if framework:
            view = arrays.view_in_framework(framework, array)
        else:
            view = self._view_outside_frameworks(array)
        arrays.check(view, parameter, self.device, any_dtype=any_dtype, any_layout=any_layout)
        if framework:
            self._has_framework = True
            array_stream = launcher.read_stream(framework, self.device.index)
            self.arrays_by_stream.setdefault(array_stream, []).append(array)
        self.arrays.append(CheckedArray(part, parameter, view))
        if not any_dtype:
            route = part.route if parameter is part.parameter else (*part.route, 0)  # an accessor's
            self.approved_arrays.append((route, view.dtype, arrays.checked_row(view, parameter)))
        return view

    def _view_outside_frameworks(self, array: Any) -> arrays.ArrayView:
        context = self.device._context
        view, array_stream, export = arrays.view_outside_frameworks(
            array, context, self._stream_for_export
        )
        if array_stream is not None:
            self.arrays_by_stream.setdefault(stream_handle(array_stream), []).append(array)
        elif export is not None:
            self.exports.append(export)
            if self._stream == 0 and not this_thread.capture and context.is_green_current():
                Event(self.device).record(context.relay_stream).wait()
        return view

    def _stream_for_export(self) -> int:
        """Returns the stream that another library should make wait until its array is ready."""
        context = self.device._context
        if is_capturing(context.driver, self.stream):  # a capture cannot wait for work outside it
            return 0
        # That library would take 0 for its own context's default stream, and not a green one's.
        return (
            context.relay_stream if not self.stream and context.is_green_current() else self.stream
        )


def unwrapped(value: object) -> Any:
    """Returns the array inside `pointer()`, `strided()` or a tensor map, or else the argument."""
    value = value._target if isinstance(value, TensorMapBase) else value
    return value.target if isinstance(value, UncheckedArray) else value
