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
from cukiln.loader.templates.overloads import OverloadSet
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
    if not (overloads := overloads_of(kernel)):
        return _of_compiled(operator, kernel.info)
    compiled, templates = overloads.declarations()
    if len({tuple(item.name for item in each.template.items) for each in templates}) > 1:
        # An `#if` may have ruled some of them out.
        templates = list(filter(overloads.sample_of, templates)) or templates
    found = [_of_template(operator, template, overloads) for template in templates]
    # An explicit specialisation may have lost its parameters' names, and its template has them.
    named_ones = [info for info in compiled if all(each.name for each in info.parameters)]
    found += (_of_compiled(operator, info) for info in (named_ones if found else compiled))
    fitting = [each for each in found if each.parameters.keys() >= {*named}] or found[:1]
    if len({tuple(each.parameters) for each in fitting}) > 1:
        if overloads.first_choice:
            return _of_compiled(operator, overloads.first_choice.info)
        signatures = "\n".join(dict.fromkeys(each.signature for each in fitting))
        raise definition_error(
            operator,
            f"Its overloads differ in their parameters' names.\n{signatures}",
            'choose one, as in module["fill(float*, int)"] or module["fill<float>(float*, int)"]',
        )
    return common_declaration(fitting)


def common_declaration(versions: Sequence[DeclaredKernel]) -> DeclaredKernel:
    """Joins declarations that have the same names. A dtype in which they differ is left open."""
    signature, parameters = versions[0]
    merged = {name: _merged([each.parameters[name] for each in versions]) for name in parameters}
    return DeclaredKernel(signature, merged)


def array_dtype(items: str) -> str:
    """Returns the dtype of a new array for that `Parameter.dtype`, or "" if it implies none."""
    return "int8" if items == "char" else items if items in DTYPE_SIZES else ""


def items_of(parameter: Parameter) -> Parameter:
    """Returns an accessor's pointer, or else the parameter itself."""
    return parameter.fields[0] if is_accessor(parameter) else parameter


def _of_compiled(operator: str, info: KernelInfo) -> DeclaredKernel:
    if any(parameter.dtype in SIZE_ONLY_DTYPES for parameter in info.parameters):
        raise _unknown_error(operator, info.signature)
    parameters = [(each.name, _declared(str(each), items_of(each))) for each in info.parameters]
    return _by_name(operator, info.signature, parameters)


def _of_template(operator: str, candidate: Candidate, overloads: OverloadSet) -> DeclaredKernel:
    """Reads the template's text. Where that names a typedef or a class, it asks the compiler."""
    template, bindings = candidate
    if any("..." in item.type for item in template.items):
        raise _unknown_error(operator, str(template))
    # A default is left out, since what a call deduces goes before it.
    without_defaults = tuple(each._replace(default="") for each in template.parameters)
    types = Candidate(template._replace(parameters=without_defaults), bindings).parameter_types
    names, unbound = [item.name for item in template.items], {*candidate.unbound}
    parameters = list(map(_from_text, types, names))
    unclear = [
        at for at, each in enumerate(parameters) if not each.dtype and each.element not in unbound
    ]
    if unclear and (sample := overloads.sample_of(candidate)):
        for at in unclear:
            written, compiled = parameters[at], _declared("", items_of(sample.parameters[at]))
            is_dependent = not unbound.isdisjoint(re.findall(r"\w+", types[at]))
            is_open = is_dependent and (compiled.is_array or compiled.dtype != "struct")
            dtype = "" if is_open else compiled.dtype
            parameters[at] = compiled._replace(
                text=written.text, dtype=dtype, element=written.element
            )
    return _by_name(operator, str(template), list(zip(names, parameters, strict=True)))


def _from_text(type_: str, name: str) -> DeclaredParameter:
    accessor = _ACCESSOR.fullmatch(type_)
    parameter = from_type(f"{cxx.split_list(accessor[1])[0]}*" if accessor else type_, untyped(0))
    if parameter.dtype in ("struct", *SIZE_ONLY_DTYPES):
        parameter = replace(parameter, dtype="")
    return _declared(f"{type_} {name}", parameter)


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
    """Joins the versions that one parameter has in several overloads."""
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
