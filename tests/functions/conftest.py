"""A test that takes `place` runs twice: on a GPU, and on the stand-in with kernels for the CPU."""

import ctypes
import subprocess
from pathlib import Path

import pytest
from support import functions
from support.standin import include_flags


@pytest.fixture(scope="session")
def host_kernels(tmp_path_factory):
    library = tmp_path_factory.mktemp("kernels") / "kernels.so"
    source = Path(functions.__file__).with_name("host_kernels.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", *include_flags(), source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Where the arrays lie, as PyTorch names it."""
    if request.param == "cpu":
        standin, kernels = map(request.getfixturevalue, ("standin", "host_kernels"))
        runner = ctypes.cast(kernels.run_on_host, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(standin.library, "standin_runner").value = runner
        standin.calls()
    return request.param
