"""Says what an output must hold, within a tolerance for its dtype, and words what is wrong."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cukiln.binary.signature import DTYPE_SIZES
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.arguments.buffer import Buffer
from cukiln.runtime.arguments.call import CheckedArray
from cukiln.tuning.sandbox.messages import Mismatch, Wanted

# Room for a few roundings of the result, or for the reordering of a long sum. Others must be exact.
TOLERANCES = {
    "float64": 1e-9,
    "float32": 1e-4,
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float8_e4m3fn": 0.13,
    "float8_e5m2": 0.26,
}
_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_SAMPLED_ITEMS = 100_000


class Output:
    """One array that is checked. Its *items* are all that its span holds, as NumPy's numbers."""

    def __init__(self, array: CheckedArray, tolerance: float | None) -> None:
        self._array, self.path = array, array.part.path
        name = dtypes.name_of(array.view.dtype)
        self._lanes, self._dtype = 1 + (name in _PARTS), _PARTS.get(name, name)
        self._item_bytes = dtypes.size_of(array.view.dtype) // self._lanes
        self.is_float = self._dtype in TOLERANCES
        self._is_narrow = self.is_float and self._item_bytes < DTYPE_SIZES["float32"]
        self._tolerance = (
            TOLERANCES.get(self._dtype, -1) if tolerance is None or not self.is_float else tolerance
        )
        self._right: NDArray[Any] = np.empty(0)

    def wanted_as_in(self, data: bytes) -> Wanted:
        """Takes those bytes of the array's span for the right ones."""
        self._right = self._items_in(data)
        return self._wanted(self._right)

    def wanted_as_expected(self, expected: object) -> Wanted:
        """Takes the user's values for the right ones. Raises a ValueError if they do not fit."""
        values, shape = _on_host(expected), self._array.view.shape
        is_flat = 1 in (values.ndim, len(shape)) and values.size == math.prod(shape)
        if not is_flat and values.squeeze().shape != tuple(each for each in shape if each != 1):
            raise ValueError(
                f"it has the shape {list(values.shape)}, and the array has {list(shape)}"
            )
        if self._lanes > 1:
            values = np.stack([values.real, values.imag], axis=-1)
        self._right = self._items_in(bytes(len(self._array.span))).copy()
        view = self._view_in(self._right)
        if view.dtype.kind == "V":  # records, of which only the bytes count
            values = np.ascontiguousarray(values).view(view.dtype)
        with np.errstate(all="ignore"):
            view[...] = values.reshape(view.shape)
        if self._array.view.contiguous:
            return self._wanted(view)
        self._view_in(mask := np.zeros(self._right.shape, bool))[...] = True
        return self._wanted(view)._replace(mask=mask.tobytes())

    def describe(self, mismatch: Mismatch) -> str:
        (found,), right = self._items_in(mismatch.found), self._right[mismatch.position]
        index, view = mismatch.position // self._lanes, self._array.view
        place = f"item {index} of {self.path}'s memory"
        if view.contiguous:
            place = f"{self.path}{list(map(int, np.unravel_index(index, view.shape)))}"
        total = math.prod(view.shape) * self._lanes
        return f"{place} is {found!s}, not {right!s}; {mismatch.items:,} of {total:,} are wrong"

    def _wanted(self, values: NDArray[Any]) -> Wanted:
        """A sum that cancels keeps the rounding of its terms, so a typical item's size counts."""
        typical = 0.0
        for step in (values.size // _SAMPLED_ITEMS | 1, 1) if self.is_float else ():
            sample = np.abs(values.flat[::step])
            if (sample := sample[np.isfinite(sample) & (sample > 0)]).size:
                typical = float(np.quantile(sample, 0.25, method="lower"))
                break
        decoded = _decoded(self._dtype).tobytes() if self._is_narrow else b""
        return Wanted(self._right.tobytes(), self._item_bytes, decoded, self._tolerance, typical)

    def _items_in(self, data: bytes) -> NDArray[Any]:
        if self._is_narrow:
            return _decoded(self._dtype).take(np.frombuffer(data, f"u{self._item_bytes}"))
        return np.frombuffer(
            data, self._dtype if hasattr(np, self._dtype) else f"V{self._item_bytes}"
        )

    def _view_in(self, items: NDArray[Any]) -> NDArray[Any]:
        """Returns the array's own among its span's items. Complex parts get an axis."""
        array = self._array
        lanes = [(self._lanes, self._item_bytes)] * (self._lanes > 1)
        shape, strides = zip(
            (1, 0), *zip(array.view.shape, array.strides, strict=True), *lanes, strict=True
        )
        first = array.view.address - array.span.start
        offset, *steps = (size // self._item_bytes * items.itemsize for size in (first, *strides))
        return np.ndarray(shape, items.dtype, items.data, offset, steps)


@cache
def _decoded(dtype: str) -> NDArray[np.float32]:
    """Returns the value of each pattern of bits, for a float of one or two bytes."""
    codes = np.arange(256 ** DTYPE_SIZES[dtype], dtype=np.uint16)
    if dtype == "bfloat16":
        return (codes.astype(np.uint32) << 16).view(np.float32)
    if dtype == "float8_e4m3fn":  # a float16 with its exponent's top bit left out, and one NaN
        halves = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16)
        return np.where(codes & 0x7F == 0x7F, np.nan, halves * 256).astype(np.float32)
    with np.errstate(invalid="ignore"):
        return (codes << 8 * (dtype == "float8_e5m2")).view(np.float16).astype(np.float32)


def _on_host(array: Any) -> NDArray[Any]:
    if hasattr(array, "detach"):  # PyTorch's, whose narrowest floats NumPy lacks
        tensor = array.detach().resolve_conj().resolve_neg().cpu()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < DTYPE_SIZES["float32"]
        return np.asarray((tensor.float() if is_narrow else tensor).numpy())
    if isinstance(array, Buffer):
        return array.numpy()
    return np.asarray(array.get() if hasattr(array, "get") else array)  # CuPy's has `get`
