"""An array's shape and dtype, apart from its values and from the library that holds it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from cukiln.binary.signature import DTYPE_SIZES


def dtype_name(dtype: Any) -> str:
    """Returns the NumPy name of a dtype or scalar type of NumPy, PyTorch, CuPy or JAX, or ""."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return name if name in DTYPE_SIZES else ""


class DType(str):
    """A dtype's NumPy name. It equals that dtype of any library, and is empty if not yet known."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return self.name == (dtype_name(other) or str(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def name(self) -> str:
        if not self:
            raise ValueError("A template decides this dtype only once every shape is known")
        return str(self)

    @property
    def itemsize(self) -> int:
        return DTYPE_SIZES[self.name]


@dataclass(frozen=True)
class ArrayLayout:
    """What a rule sees of an array. While PyTorch traces, the extents may be symbols."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    if not TYPE_CHECKING:  # which would take any misspelt attribute for a valid one

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(
                f"A rule sees only an array's shape, ndim, size and dtype, and not its {name}"
            )


def layout_of_array(array: Any) -> ArrayLayout:
    return ArrayLayout(tuple(array.shape), DType(dtype_name(array.dtype) or array.dtype))
