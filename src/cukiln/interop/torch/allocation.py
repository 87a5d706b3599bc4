"""Allocates an operator's tensors, on its kernel's GPU."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from cukiln.runtime.arguments.layouts import ArrayLayout

BACKEND = "CUDA"


def maker_of(device: int, layout: ArrayLayout, is_zeroed: bool = False) -> Callable[[], Any]:
    """Returns a function that gives a new contiguous tensor at each call."""
    shape, dtype = layout.shape, getattr(torch, layout.dtype)
    # A PyTorch with no GPU has given host tensors, and the launch says so better than it would.
    has_gpu = BACKEND == "CUDA" and torch.cuda.is_available()
    place = torch.device("cuda", device) if has_gpu else torch.device("cpu")
    make = partial(torch.zeros if is_zeroed else torch.empty, size=shape, dtype=dtype, device=place)
    if is_zeroed or not has_gpu or 0 in shape:
        return make

    # This is what compiled models allocate with. It is faster, since it skips the dispatcher, but
    # it knows only the current GPU, and fills nothing in deterministic mode.
    make_quickly, current_device = (
        torch._C._dynamo.guards._empty_strided_cuda,
        torch._C._cuda_getDevice,
    )
    is_deterministic = torch._C._get_deterministic_algorithms
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return lambda: (
        make_quickly(shape, strides, dtype)
        if current_device() == device and not is_deterministic()
        else make()
    )
