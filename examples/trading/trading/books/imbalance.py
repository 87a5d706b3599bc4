"""The order-flow imbalance of each bar, by a kernel."""

from functools import cache

import numpy as np
import torch

import cukiln
from trading import gpu
from trading.books.levels import BOOK_LEVELS, Books, Integers
from trading.kernels import CUDA, WARP_SIZE


def imbalance(books: Books, bounds: Integers) -> Integers:
    """Returns a row of levels for each bar, which runs from one of `bounds` to the next."""
    kernel, device = _kernel_and_device()
    rows = books.view(np.uint8)
    # Each thread fills its own pinned memory, so that the threads take turns only on the bus.
    staged = torch.empty(rows.shape, dtype=torch.uint8, pin_memory=True)
    np.copyto(staged.numpy(), rows)
    sums = torch.empty(len(bounds) - 1, BOOK_LEVELS, dtype=torch.int64, device=device)
    kernel[len(sums), (WARP_SIZE, BOOK_LEVELS)](
        staged.to(device, non_blocking=True), torch.from_numpy(bounds).to(device), sums
    )
    return np.asarray(sums.cpu())


@cache
def _kernel_and_device() -> tuple[cukiln.Kernel, torch.device]:
    device = gpu.device()
    return cukiln.jit(CUDA / "imbalance.cu", device=device.index)["imbalance"], device
