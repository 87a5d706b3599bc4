"""The one device that everything lives on. There is no path for the CPU."""

import torch

import cukiln
from trading.errors import TradingError


def device() -> torch.device:
    gpu = cukiln.device()  # if there is none, this says why
    if not torch.cuda.is_available():
        raise TradingError(
            f"PyTorch {torch.__version__} cannot use the {gpu.name}. "
            "Install a CUDA build of it; `cukiln doctor` says which suits this driver."
        )
    return torch.device("cuda", gpu.index)


def free_bytes() -> int:
    return int(torch.cuda.mem_get_info(device())[0])


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device())


def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device=device())


def generator(seed: int) -> torch.Generator:
    return torch.Generator(device()).manual_seed(seed)
