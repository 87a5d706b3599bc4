"""Finds the library that a call's arrays belong to, and refuses the inputs that fit none."""

import numbers
import sys
from collections.abc import Sequence

from cukiln.errors import ArgumentError
from cukiln.operators.definition import Definition
from cukiln.runtime.arguments.buffer import Buffer
from cukiln.runtime.arguments.values import described

# The module and the class of each library's arrays. Only one that is imported can have made any.
_ARRAY_CLASSES = {
    "PyTorch": ("torch", "Tensor"),
    "JAX": ("jax", "Array"),
    "CuPy": ("cupy", "ndarray"),
}
_OTHER_NUMBERS = "bool", "bool_", "bfloat16", "SymInt", "SymFloat", "SymBool"  # by their class
_SHARING_FIX = "convert them to one library: its from_dlpack() copies nothing"


def library_of(definition: Definition, inputs: Sequence[object]) -> str:
    """Returns `PyTorch`, `JAX`, `CuPy` or `cukiln`. Only the inputs' types decide that."""
    first_of: dict[str, str] = {}  # by the library, the name of its first array
    for name, value in zip(definition.inputs, inputs, strict=True):
        library = _library_of(value)
        if name not in definition.arrays:
            _require_number(definition, name, value, library)
        elif library:
            first_of.setdefault(library, name)
        elif hasattr(value, "__array_interface__") or isinstance(value, (list, tuple)):
            raise host_array_error(definition, name)
        elif value is not None:
            fix = "pass a GPU array of PyTorch, JAX or CuPy, a cukiln.Buffer or None"
            raise _input_error(definition, f"{name} is {described(value)}, and no array", fix)
    if not first_of:
        raise no_array_error(definition)
    if len(first_of) > 1:
        owners = ", and ".join(f"{name} is {library}'s" for library, name in first_of.items())
        raise _input_error(definition, f"its arrays mix libraries: {owners}", _SHARING_FIX)
    return next(iter(first_of))


def array_positions(definition: Definition, inputs: Sequence[object]) -> list[int]:
    """Returns where the arrays are among the inputs. None, for a null pointer, is no array."""
    return [at for at in definition.positions_of(definition.arrays) if inputs[at] is not None]


def no_array_error(definition: Definition) -> ArgumentError:
    return _input_error(definition, "every array is None", "pass at least one GPU array")


def host_array_error(definition: Definition, name: str) -> ArgumentError:
    return _input_error(definition, f"{name} is a host array", "move it to the GPU")


def _library_of(value: object) -> str | None:
    for library, (module, array_class) in _ARRAY_CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(module), array_class, ())):
            return library
    return "cukiln" if isinstance(value, Buffer) else None


def _require_number(definition: Definition, name: str, value: object, library: str | None) -> None:
    if isinstance(value, numbers.Number) or type(value).__name__ in _OTHER_NUMBERS:
        return
    fixes = ["pass a Python number, and check the order of the inputs"]
    if library == "JAX":
        fixes = ["pass a Python number: under jax.jit, close over it or list it in static_argnums"]
    if library:
        fixes.append("have the kernel take a pointer, if the value is computed on the GPU")
    given = f"an array of {library}" if library else described(value)
    wanted = definition.parameters[name].text
    raise _input_error(definition, f"{name} is {given}, and the kernel takes {wanted}", *fixes)


def _input_error(definition: Definition, problem: str, *fix: str) -> ArgumentError:
    summary = f"{definition.name}: {problem}"
    return ArgumentError(summary, cause="argument-mismatch", evidence=definition.signature, fix=fix)
