"""A template's arguments: read from Python values, compared, and spelt in C++."""

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cukiln.binary import cxx, templates
from cukiln.binary.parameters import as_demangled
from cukiln.binary.signature import DTYPE_SIZES
from cukiln.binary.templates import Template, TemplateParameter
from cukiln.compiler.signatures.type_names import CUDA_TYPE_NAMES
from cukiln.errors import InputError
from cukiln.runtime.arguments.layouts import dtype_name
from cukiln.validation import invalid_argument, line_of_text

# As a source or the demangler writes one: `128`, `0x80u` or `(char)97`.
_INTEGER = re.compile(r"(?:\([\w: ]+\))?(-?(?:0[xX][0-9a-fA-F]+|0|[1-9][0-9]*))[uUlL]*")
_BOOLS = {"false": 0, "true": 1}


class TemplateArgument(NamedTuple):
    """A type or a value, in C++. One that has a `dtype` stands for any type of that number."""

    text: str
    dtype: str = ""


Bindings = Mapping[str, TemplateArgument]  # by the parameter's name


def type_of(dtype: str, type_names: Mapping[str, str]) -> TemplateArgument | None:
    """Returns the type that a source with these `type_names` has for the dtype, if any."""
    text = type_names.get(dtype) or CUDA_TYPE_NAMES.get(dtype)
    return TemplateArgument(text, dtype) if text else None


def argument_from(name: str, value: object, type_names: Mapping[str, str]) -> TemplateArgument:
    """Reads an argument of `specialize`: a number, a bool, a dtype or C++ text."""
    if isinstance(value, str):
        text = line_of_text(name, value).strip()
        if not text or len(templates.split_arguments(text)) > 1 or ";" in text:
            raise invalid_argument(name, "one C++ type or value", value)
        if text.count(">") > text.count("<") and not text.endswith(">"):
            text = f"({text})"  # or the `>` of `N >> 1` would end the list of arguments
        return type_of(text, type_names) or TemplateArgument(text)
    if value is float or value is int:
        raise InputError(
            f"{name}={value.__name__} could mean a type of 32 bits or one of 64",
            cause="invalid-option",
            fix=f'give the C++ type or a dtype, as in {name}="{value.__name__}"',
        )
    if type(value).__name__ in ("bool", "bool_"):
        return TemplateArgument("true" if value else "false")
    if isinstance(value, numbers.Integral):
        return TemplateArgument(str(int(value)))
    if isinstance(value, numbers.Real):
        return TemplateArgument(repr(float(value)))
    if argument := type_of(dtype_name(value), type_names):
        return argument
    raise invalid_argument(name, "a number, a bool, a dtype that CUDA has, or C++ text", value)


def integer_in(text: str) -> int | None:
    """Returns the value of a literal integer or bool."""
    integer = _INTEGER.fullmatch(text)
    return int(integer[1], 0) if integer else _BOOLS.get(text)


def is_plain(text: str) -> bool:
    """Tells whether it is a literal or a type of numbers, which takes no compiler to compare."""
    return integer_in(text) is not None or cxx.dtype_of(as_demangled(text)) != "struct"


def is_spelt_by(argument: TemplateArgument, text: str, function: str) -> bool:
    """Tells whether the argument is certainly what the text says, in an instance of `function`."""
    if argument.dtype:
        layout = cxx.layout_of(as_demangled(text))
        return "*" not in text and layout[:2] == (argument.dtype, DTYPE_SIZES[argument.dtype])
    if (number := integer_in(argument.text)) is not None:
        return number == integer_in(text)
    wanted, found = map(_normalized, (argument.text, text))
    # The function's own namespaces may be left out, but no other.
    return found.endswith(wanted) and found.removesuffix(wanted) in ("", *scopes_of(function))


def scopes_of(function: str) -> list[str]:
    """Returns the namespaces around a qualified name: `a::` and `a::b::` for `a::b::run`."""
    return [function[: colons.end()] for colons in re.finditer("::", function)]


def _normalized(text: str) -> str:
    text = cxx.with_leading_const(text).replace("long long", "long")
    return re.sub(r"[\w: ]+", lambda name: as_demangled(name[0]), text).replace(" ", "")


def substituted(text: str, bindings: Bindings) -> str:
    """Returns C++ text with each bound parameter's argument in place of its name."""
    return templates.substituted(text, {name: each.text for name, each in bindings.items()})


def with_defaults(template: Template, bindings: Bindings) -> dict[str, TemplateArgument]:
    """Returns the bindings, and the default of each parameter that they leave out."""
    complete = dict(bindings)
    for parameter in template.parameters:
        if parameter.name not in complete and parameter.default:
            default = substituted(parameter.default, complete)
            is_expression = parameter.value_type and not re.fullmatch(r"-?[\w:?]+", default)
            complete[parameter.name] = TemplateArgument(
                f"({default})" if is_expression else default
            )
    return complete


def spelling(template: Template, bindings: Bindings) -> str:
    """Returns `name<arguments>`. The compiler fills in the defaults that come last."""
    complete = with_defaults(template, bindings)
    texts = (_converted(parameter, complete) for parameter in spelt_parameters(template, bindings))
    return f"{template.name}<{', '.join(filter(None, texts))}>"


def spelt_parameters(template: Template, bindings: Bindings) -> list[TemplateParameter]:
    """Returns the parameters up to the last one that is bound."""
    parameters = list(template.parameters)
    while parameters and parameters[-1].name not in bindings:
        parameters.pop()
    return parameters


def _converted(parameter: TemplateParameter, bindings: Bindings) -> str:
    """Returns the argument's text, with the cast that a number needs to become an enum."""
    text = bindings[parameter.name].text if parameter.name in bindings else ""
    value_type = substituted(parameter.value_type, bindings).removeprefix("const ")
    needs_cast = value_type not in ("", "auto") and not is_plain(value_type)
    return f"({value_type}){text}" if needs_cast and text.lstrip("-").isdigit() else text


def by_position(template: Template, texts: Sequence[str]) -> dict[str, TemplateArgument] | None:
    """Binds a list of arguments, as in `gemm<float, 128>`. None if there are too many."""
    bindings: dict[str, TemplateArgument] = {}
    for index, parameter in enumerate(template.parameters[: len(texts)]):
        if parameter.is_pack:
            return bindings | {parameter.name: TemplateArgument(", ".join(texts[index:]))}
        bindings[parameter.name] = TemplateArgument(texts[index])
    return bindings if len(texts) <= len(template.parameters) else None
