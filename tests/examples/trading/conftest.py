import pytest
from support.pytorch import require_torch


@pytest.fixture
def torch_on_cpu(monkeypatch):
    """Puts the example's tensors on the CPU, where the parts that are all PyTorch can run."""
    require_torch()
    import torch
    from trading import gpu

    monkeypatch.setattr(gpu, "device", lambda: torch.device("cpu"))
    return torch
