"""Kernels that were compiled when the wheel was built."""

from functools import cache
from importlib.resources import files

import cukiln

_BLOCK = 256


@cache
def _module(items):
    return cukiln.load(files(__name__) / "kernels.kiln", "axpy", defines={"ITEMS": items})


def axpy(a, x, y):
    """Add `a * x` to `y`. Both are GPU vectors of float32, or of float64."""
    (n,) = x.shape
    items = 4 if n > 1 << 20 else 1
    kernel = _module(items)["axpy<double>" if "64" in str(x.dtype) else "axpy<float>"]
    kernel[-(-n // (_BLOCK * items)), _BLOCK](a, x, y, n)
