from pathlib import Path

import pytest

import cukiln


@pytest.fixture
def module():
    return cukiln.jit(Path(__file__).with_name("kernels.cu"))


@pytest.fixture
def hopper():
    if cukiln.device().target != "sm_90":
        pytest.skip("needs an sm_90 GPU")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")
