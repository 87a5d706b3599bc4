from pathlib import Path

import pytest

import cukiln

KERNELS = Path(__file__).with_name("kernels.cu")


@pytest.fixture
def module(standin):
    loaded = cukiln.jit(KERNELS)
    standin.calls()
    return loaded
