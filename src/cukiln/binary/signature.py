"""The kernels and variables of compiled code, with their C++ types."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

# All that compiled code tells of some parameters. Only their size is certain.
VAGUE_DTYPES = ("integer", "unknown")

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Parameter:
    """One kernel parameter.

    `dtype` is the NumPy name of its numbers (`float32` for a `float`, a `const float*` or a
    `float4`), or else `char`, `void` or `struct`; or `integer` or `unknown`, where compiled code
    tells no more. `item_size` and `alignment` are those of the value, or of what a pointer points
    to; they are 0 where they are not known. A pointer to an array, such as `float (*)[3][4]`, has
    that array's `extents`, and the rest then describes its elements.
    """

    type: str
    size: int
    dtype: str = "struct"
    item_size: int = 0
    alignment: int = 0
    pointer: bool = False
    const: bool = False
    name: str = ""
    extents: tuple[int, ...] = ()

    @property
    def takes_arrays(self) -> bool:
        """Compiled code often cannot tell a pointer from a 64-bit number."""
        return self.pointer or (self.size == 8 and self.dtype in VAGUE_DTYPES)

    def __str__(self) -> str:
        head, joint, tail = self.type.rpartition(")[")
        if not (self.name and joint and tail.endswith("]")):
            return f"{self.type} {self.name}".rstrip()
        gap = "" if head.endswith(("*", "&")) else " "
        return f"{head}{gap}{self.name}{joint}{tail}"


@dataclass(frozen=True)
class KernelInfo:
    """A kernel's signature and the resources that it uses, which are 0 until PTX is assembled.

    `spill_bytes` counts the spill stores of the kernel and the functions that it calls. Only the
    compiler says it, so it is None for code that was compiled elsewhere.
    """

    name: str
    symbol: str
    parameters: tuple[Parameter, ...]
    registers: int
    shared_bytes: int  # static only
    stack_bytes: int
    max_threads: int | None = None  # from __launch_bounds__
    cluster: tuple[int, ...] | None = None  # from __cluster_dims__
    spill_bytes: int | None = None
    recursive: bool = False  # so that `stack_bytes` is no bound

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"


@dataclass(frozen=True)
class VariableInfo:
    """A `__device__` or `__constant__` variable. One that holds no plain numbers shows as bytes."""

    name: str
    symbol: str
    dtype: str
    shape: tuple[int, ...]


Kernels = Mapping[str, KernelInfo]
Variables = Mapping[str, VariableInfo]


def signatures_to_json(kernels: Kernels, variables: Variables) -> dict[str, Any]:
    """The form that cache entries and bundles store, so a field may be added but not renamed."""
    return {
        "kernels": {
            name: vars(it) | {"parameters": list(map(vars, it.parameters))}
            for name, it in kernels.items()
        },
        "variables": {name: vars(it) for name, it in variables.items()},
    }


def signatures_from_json(fields: Mapping[str, Any]) -> tuple[Kernels, Variables]:
    kernels = {}
    for name, it in fields["kernels"].items():
        parameters = tuple(map(_parameter_from, it["parameters"]))
        cluster = it["cluster"] and tuple(it["cluster"])
        kernels[name] = restored(KernelInfo, it | {"parameters": parameters, "cluster": cluster})
    return kernels, {
        name: restored(VariableInfo, it | {"shape": tuple(it["shape"])})
        for name, it in fields["variables"].items()
    }


def _parameter_from(fields: Mapping[str, Any]) -> Parameter:
    parameter = restored(Parameter, fields)
    vars(parameter)["extents"] = tuple(parameter.extents)  # JSON's list, or else the default
    return parameter


def restored(kind: type[_Value], fields: Mapping[str, Any]) -> _Value:
    """As pickle would: a later release's fields do no harm, and a hit is spared a frozen class's
    slow constructor."""
    value = object.__new__(kind)
    vars(value).update(fields)
    return value


# Bytes in each kind of number, by its NumPy name.
DTYPE_SIZES = {
    "bool": 1,
    "char": 1,
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64, 128)},
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "float8_e8m0fnu": 1,
    "complex64": 8,
    "complex128": 16,
}
