import functools
import gc
import os
import threading

import pytest
from hypothesis import settings
from support.messages import empty_lists_in
from support.pytorch import host_tensors_as_cuda, require_torch
from support.standin import StandIn, build_host_kernels, build_library

import cukiln
from cukiln.loader import recent
from cukiln.runtime.driver import library as libcuda

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# JAX would otherwise take most of the GPU for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

REAL_LIBRARY = libcuda.LIBRARY


def pytest_collection_finish():
    gc.freeze()  # or every `gc.collect()` in a test looks through all that importing PyTorch made


def use_driver(library):
    libcuda.LIBRARY = str(library)
    libcuda.load_driver.cache_clear()
    libcuda.installed_version.cache_clear()


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory, pytestconfig):
    """Shares one cache among the tests that only need something built. `cache` is an empty one."""
    for name in [variable for variable in os.environ if variable.startswith("CUKILN_")]:
        if name != "CUKILN_SANITIZE" or not pytestconfig.getoption("cukiln_sanitize"):
            del os.environ[name]
    os.environ["CUKILN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUKILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def driver_for_this_test(request):
    """Only tests marked `gpu` see the real driver, so the rest behave alike on every machine."""
    wanted = REAL_LIBRARY if request.node.get_closest_marker("gpu") else "libcuda-absent.so"
    if wanted != libcuda.LIBRARY:
        use_driver(wanted)
    if wanted == REAL_LIBRARY:
        try:
            cukiln.device()
        except cukiln.DriverError as error:
            pytest.skip(f"needs a GPU [{error.cause}]")


@pytest.fixture(autouse=True)
def empty_lists():
    """Fails any test that makes an error, a warning or a finding which offers an empty list."""
    # Not the test's own monkeypatch, which would then be undone after the other fixtures.
    faults, patches = [], pytest.MonkeyPatch()

    def watch(kind, text_of):
        initialize = kind.__init__

        @functools.wraps(initialize)
        def checked(self, *arguments, **fields):
            initialize(self, *arguments, **fields)
            faults.extend(empty_lists_in(text_of(self)))

        patches.setattr(kind, "__init__", checked)

    watch(cukiln.Error, lambda error: f"{error.summary}\n{error.evidence}\n{error.fix}")
    for kind in (cukiln.Diagnostic, cukiln.Finding, cukiln.Result):
        watch(kind, lambda report: report.fix)
    watch(cukiln.FallbackWarning, str)
    yield faults
    patches.undo()
    assert faults == [], "a message offers a list with nothing in it"


@pytest.fixture(scope="session")
def standin_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("standin"))


@pytest.fixture
def standin(standin_library, driver_for_this_test):
    """Two stand-in H100s on a CUDA 13.0 driver."""
    use_driver(standin_library)
    fake = StandIn(standin_library)
    yield fake
    fake.busy = 0
    cukiln.set_debug(False)
    # A module that `jit` keeps would be given to the next test, or be unloaded in the middle of it.
    recent._calls.clear()
    recent._modules.clear()
    for thread in threading.enumerate():
        if thread.name == "cukiln-recent":
            thread.cancel()
        elif thread.name == "cukiln-arrays":
            thread.join()
    gc.collect(1)


@pytest.fixture
def torch():
    """PyTorch, whose host tensors cukiln takes for ones on GPU 0."""
    require_torch()
    import torch

    with host_tensors_as_cuda():
        yield torch


@pytest.fixture
def compiles(monkeypatch):
    """The jobs that reach a compiler in this process."""
    from cukiln.builder import cached_compile

    jobs, compile_job = [], cached_compile.compile_job
    monkeypatch.setattr(
        cached_compile, "compile_job", lambda job, end: jobs.append(job) or compile_job(job, end)
    )
    return jobs


@pytest.fixture
def runs(monkeypatch):
    """The name of the compiler, each time that one runs on a source in this process."""
    from cukiln.compiler import pipeline

    names, run = [], pipeline.run
    monkeypatch.setattr(
        pipeline, "run", lambda job, *rest: names.append(job.toolkit.compiler) or run(job, *rest)
    )
    return names


@pytest.fixture(scope="session")
def host_kernels(tmp_path_factory):
    return build_host_kernels(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def computing_standin(standin, host_kernels, monkeypatch):
    """The stand-in, which runs the kernels that host_kernels.cpp has. So does a child's."""
    monkeypatch.setenv("STANDIN_RUNNER", str(host_kernels))
    standin.library.cuInit(0)
    return standin


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Runs a test on the computing stand-in and on a GPU. It is where PyTorch's arrays lie."""
    if request.param == "cpu":
        request.getfixturevalue("computing_standin")
    return request.param
