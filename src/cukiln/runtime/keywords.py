"""Puts arguments that were passed by name in the order of their kernel's parameters."""

from collections.abc import Mapping
from keyword import iskeyword

from cukiln.binary.signature import KernelInfo
from cukiln.errors import ArgumentError, nearest

_SETTINGS = "stream", "shared_bytes"  # what other libraries take beside the arguments


def python_name(name: object) -> str:
    """`in_` for `in`, as neither a call, a function nor a schema can name a keyword."""
    return f"{name}_" if iskeyword(str(name)) else str(name)


def places_of(kernel: KernelInfo) -> dict[str, int]:
    """Each parameter's index, by its name in C++ and by the one that Python can write."""
    names = [it.name for it in kernel.parameters]
    # A signature or a bundle may repeat a name, which then tells no place.
    places = {it: index for index, it in enumerate(names) if it and names.count(it) == 1}
    return {python_name(name): index for name, index in places.items()} | places


def in_order(
    kernel: KernelInfo,
    places: Mapping[str, int],
    values: tuple[object, ...],
    names: tuple[str, ...],
) -> list[object]:
    """`names` are those of the last `values`."""
    positional = len(values) - len(names)
    given = dict(enumerate(values[:positional]))
    for name, value in zip(names, values[positional:], strict=True):
        if (index := places.get(name)) is None:
            raise _unknown(kernel, places, name)
        if index in given:
            problem = f"argument {index + 1} ({name}) is given twice"
            raise _refusal(kernel, problem, "pass it once, by position or by name")
        given[index] = value
    if len(given) < len(kernel.parameters):
        missing = [
            it.name or f"argument {index + 1}"
            for index, it in enumerate(kernel.parameters)
            if index not in given
        ]
        problem = f"nothing is given for {', '.join(missing)}"
        raise _refusal(kernel, problem, "pass one argument for each parameter")
    return [given[index] for index in range(len(given))]


def _unknown(kernel: KernelInfo, places: Mapping[str, int], name: str) -> ArgumentError:
    problem = f"no parameter is named {name!r:.100}"
    if name in _SETTINGS:
        return _refusal(kernel, problem, f"pass {name} to configure(), with the grid and block")
    if not kernel.parameters:
        return _refusal(kernel, problem, "pass no arguments")
    if places:
        fix = [nearest(name, map(python_name, places))]
        if len(set(places.values())) < len(kernel.parameters):
            fix.append("pass it by position, since not every parameter's name is known")
        return _refusal(kernel, problem, *fix)
    return _refusal(
        kernel,
        f"{name!r:.100} is given by name, but its parameters' names are not known",
        "pass the arguments by position",
        "give load the kernel's declaration, in signatures=",
        "name them in the source, outside macros and #if, and alike in all kernels of this name",
    )


def _refusal(kernel: KernelInfo, problem: str, *fix: str) -> ArgumentError:
    return ArgumentError(
        f"{kernel.name}: {problem}", cause="argument-mismatch", evidence=kernel.signature, fix=fix
    )
