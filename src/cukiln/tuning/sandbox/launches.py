"""Checks a candidate's launch against the user's arguments, and writes it out for the worker."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cukiln.binary.signature import Parameter
from cukiln.runtime.arguments.arrays import is_immutable
from cukiln.runtime.arguments.call import CheckedArray, CheckedCall
from cukiln.runtime.arguments.layouts import ArrayLayout, layout_of_array
from cukiln.runtime.driver.devices import context_of
from cukiln.runtime.launch.frozen import Placeholder, packed_arguments
from cukiln.runtime.launch.kernel import Kernel, image_behind
from cukiln.runtime.native.launcher import TensorMapBase
from cukiln.tuning.sandbox.messages import PortableLaunch, Relocation


def portable_launch(
    kernel: Kernel,
    settings: Mapping[str, Any],
    arguments: Sequence[object],
    variables: Mapping[str, bytes],
) -> tuple[PortableLaunch, list[CheckedArray]]:
    """Returns the launch and its arrays. Raises, as a launch would, if the arguments do not fit."""
    given = tuple(_checkable(argument, kernel.device.index) for argument in arguments)
    with context_of(kernel.device):
        call = CheckedCall(kernel.info, kernel.device, given, 0)
    as_bytes = tuple(Parameter("bytes", parameter.size) for parameter in kernel.info.parameters)
    launch = PortableLaunch(
        image_behind(kernel).data,
        replace(kernel.info, parameters=as_bytes),
        settings,
        packed_arguments(kernel, call),
        list(map(_relocation_of, call.arrays)),
        variables,
    )
    return launch, call.arrays


def _checkable(argument: Any, device: int) -> object:
    """Stands in for an output that is yet to be made, or a JAX array, whose copy is writable."""
    if isinstance(argument, ArrayLayout):
        return Placeholder(argument, device)
    if is_immutable(argument):
        address = argument.block_until_ready().unsafe_buffer_pointer()
        return Placeholder(layout_of_array(argument), device, address=address)
    return argument


def _relocation_of(array: CheckedArray) -> Relocation:
    part = array.part
    return Relocation(part.path, part.route[0], array.offset, isinstance(part.value, TensorMapBase))
