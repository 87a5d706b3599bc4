"""Reads a kernel's parameters before any call, and so before a template's types are known."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from cukiln.binary import cxx
from cukiln.binary.parameters import from_type, untyped
from cukiln.binary.signature import DTYPE_SIZES, SIZE_ONLY_DTYPES, KernelInfo, Parameter
from cukiln.loader.templates.candidates import Candidate
from cukiln.loader.templates.kernel import overloads_of
from cukiln.operators.rules import definition_error
from cukiln.runtime.arguments.keywords import python_name
from cukiln.runtime.arguments.structs import is_accessor
from cukiln.runtime.launch.kernel import Kernel

_ACCESSOR = re.compile(r"[\w: ]*PackedTensorAccessor\w* ?<(.*)>[^>]*")
_AROUND_ELEMENT = re.compile(r"\b(?:const|volatile|__restrict(?:__)?)\b|\[.*|[*() ]")


class DeclaredParameter(NamedTuple):
    """One parameter of an operator's kernel.

    Attributes:
        text: Its type and name, for messages.
        dtype: As in `Parameter`, but `struct` for a vector that is passed by value. It is empty if
            each call decides it.
        element: The C++ type of its items, such as `T`. Arrays that share it need the same dtype.
        is_array: Whether it is a pointer, or one of PyTorch's accessors.
        is_const: Whether it is an array that the kernel cannot write.
    """

    text: str
    dtype: str
    element: str
    is_array: bool
    is_const: bool


class DeclaredKernel(NamedTuple):
    """A kernel's signature as text, and its parameters by the names that Python can write."""

    signature: str
    parameters: dict[str, DeclaredParameter]


def name_of(kernel: Kernel) -> str:
    overloads = overloads_of(kernel)
    return overloads.name if overloads else kernel.info.name


def declaration_of(operator: str, kernel: Kernel, named: Collection[str]) -> DeclaredKernel:
    """Returns what all the kernel's overloads agree on. Only those with the `named` ones count."""
    overloads = overloads_of(kernel)
    compiled, templates = overloads.declarations() if overloads else ([kernel.info], [])
    found = [_of_template(operator, template) for template in templates]
    found += (_of_compiled(operator, info) for info in compiled)
    fitting = [each for each in found if each.parameters.keys() >= {*named}] or found[:1]
    if len({tuple(each.parameters) for each in fitting}) > 1:
        if overloads and overloads.first_choice:
            return _of_compiled(operator, overloads.first_choice.info)
        signatures = "\n".join(dict.fromkeys(each.signature for each in fitting))
        evidence = f"Its overloads differ in their parameters' names.\n{signatures}"
        raise definition_error(operator, evidence, 'choose one, as in module["scale(float*, int)"]')
    signature, parameters = fitting[0]
    merged = {name: _merged([each.parameters[name] for each in fitting]) for name in parameters}
    return DeclaredKernel(signature, merged)


def items_of(parameter: Parameter) -> Parameter:
    """Returns an accessor's pointer, or else the parameter itself."""
    return parameter.fields[0] if is_accessor(parameter) else parameter


def _of_compiled(operator: str, info: KernelInfo) -> DeclaredKernel:
    if any(parameter.dtype in SIZE_ONLY_DTYPES for parameter in info.parameters):
        raise _unknown_error(operator, info.signature)
    parameters = [(each.name, _declared(str(each), items_of(each))) for each in info.parameters]
    return _by_name(operator, info.signature, parameters)


def _of_template(operator: str, candidate: Candidate) -> DeclaredKernel:
    template, bindings = candidate
    if any("..." in item.type for item in template.items):
        raise _unknown_error(operator, str(template))
    # A default is left out, since what a call deduces goes before it.
    open_ones = (each._replace(default="") for each in template.parameters)
    types = Candidate(template._replace(parameters=tuple(open_ones)), bindings).parameter_types
    parameters = []
    for item, type_ in zip(template.items, types, strict=True):
        accessor = _ACCESSOR.fullmatch(type_)
        pointer = f"{cxx.split_list(accessor[1])[0]}*" if accessor else type_
        parameter = from_type(pointer, untyped(0))
        if parameter.dtype in ("struct", *SIZE_ONLY_DTYPES):
            parameter = replace(parameter, dtype="")
        parameters.append((item.name, _declared(f"{type_} {item.name}", parameter)))
    return _by_name(operator, str(template), parameters)


def _declared(text: str, parameter: Parameter) -> DeclaredParameter:
    dtype, is_array = parameter.dtype, parameter.pointer
    if not is_array and parameter.size != DTYPE_SIZES.get(dtype, parameter.size):
        dtype = "struct"
    element = _AROUND_ELEMENT.sub("", parameter.type)
    return DeclaredParameter(text, dtype, element, is_array, is_array and parameter.const)


def _by_name(
    operator: str, signature: str, parameters: Sequence[tuple[str, DeclaredParameter]]
) -> DeclaredKernel:
    by_name = {python_name(name): parameter for name, parameter in parameters if name}
    if len(by_name) < len(parameters):
        raise _unknown_error(operator, signature)
    return DeclaredKernel(signature, by_name)


def _merged(versions: Sequence[DeclaredParameter]) -> DeclaredParameter:
    """Joins one parameter's versions. Only a compiled one shows what is behind a typedef."""
    arrays = [version for version in versions if version.is_array]
    dtypes = {version.dtype for version in versions}
    return DeclaredParameter(
        versions[0].text,
        dtypes.pop() if len(dtypes) == 1 else "",
        ", ".join(version.element for version in versions),
        bool(arrays),
        bool(arrays) and all(array.is_const for array in arrays),
    )


def _unknown_error(operator: str, signature: str) -> Exception:
    return definition_error(
        operator,
        f"Not every parameter's name and type is known: {signature}.",
        "name each parameter in the source, and get the kernel from jit or a bundle",
        "give load the kernel's declaration, in signatures=",
    )
