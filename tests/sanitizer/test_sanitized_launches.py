"""The host's side of a sanitized launch, against the stand-in driver, which runs no twin."""

import ctypes
import struct
import subprocess
import sys
import warnings

import pytest
from support.arrays import framework
from support.faults import SOURCE as FAULTS
from support.faults import line_of
from support.processes import python

import cukiln
from cukiln.compiler.sanitizer import tables
from cukiln.loader.sanitizer import twins
from cukiln.runtime.launch.pending import PendingLaunch

CALLS = FAULTS.with_name("calls.cu")


@pytest.fixture
def images(monkeypatch):
    """The machine code of each twin that is loaded. Its variables lie in this process's memory."""
    loaded, load = [], twins._TwinImage
    monkeypatch.setattr(twins, "_TwinImage", lambda *of: loaded.append(load(*of)) or loaded[-1])
    return loaded


def floats(*shape):
    return cukiln.Buffer(shape, "float32")


def bounds_in(image, origins):
    """Returns the start, and the readable and writable bytes, of each origin but the unknown one."""
    table = ctypes.string_at(image.bounds, tables.ENTRY.size * (origins + 1))
    return {entry[:3] for entry in list(tables.ENTRY.iter_unpack(table))[1:]}


def plant(image, *, offset, origin, thread, count):
    """Writes the report that report.ptx would, of a fault outside its origin at the first site."""
    key = ~(thread << 16) & (2**64 - 1)
    pieces = struct.unpack("<8H", struct.pack("<qIHH", offset, 0, origin, 1))
    report = struct.pack("<9QI", key, *(key & ~0xFFFF | piece for piece in pieces), count)
    ctypes.memmove(image.report, report, len(report))


def test_twin_runs_only_inside_the_block_with_the_same_arguments(standin):
    launch = cukiln.jit(CALLS)["fill"].configure((2, 3), 64, shared_bytes=60_000, stream=7)
    y = floats(100)
    launch(y, 100)
    with cukiln.sanitize():
        with cukiln.sanitize():
            launch(y, 100)
        launch(n=100, y=y)
    launch(y, 100)
    launches = standin.launches()
    plain, *sanitized, plain_again = (launch.pop("module") for launch in launches)
    assert plain == plain_again != sanitized[0] == sanitized[1]
    assert launches == launches[:1] * 4


@pytest.mark.parametrize("is_checked_in_python", [False, True])
def test_twin_is_told_the_span_of_each_array(standin, images, is_checked_in_python):
    launch = cukiln.jit(FAULTS)["struct_field"][1, 32]
    cukiln.set_debug(is_checked_in_python)
    for length in (3, 5):  # only the second call can be accepted natively
        x, y = floats(length, 2), floats(7)
        with cukiln.sanitize():
            launch({"size": 1, "input": x, "output": y})
        assert bounds_in(*images, 2) == {(x.address, 8 * length, 8 * length), (y.address, 28, 28)}
    with cukiln.sanitize():
        launch({"size": 1, "input": None, "output": y})
    assert bounds_in(*images, 2) == {(0, 0, 0), (y.address, 28, 28)}


def test_strided_tensor_is_held_to_its_own_span(standin, images, torch):
    launch, view = cukiln.jit(CALLS)["fill"][1, 32], torch.zeros(16, 8)[2:, 1:5]
    for _ in range(2):
        with cukiln.sanitize():
            launch(cukiln.strided(view), 1)
        assert bounds_in(*images, 1) == {(view.data_ptr(), 4 * (13 * 8 + 4), 4 * (13 * 8 + 4))}


def test_reversed_view_spans_the_memory_below_its_first_item(standin, images):
    launch, view = (
        cukiln.jit(CALLS)["fill"][1, 32],
        framework()("float32", (8,), (-1,), address=0x7000100),
    )
    for _ in range(2):
        with cukiln.sanitize():
            launch(cukiln.strided(view), 1)
        assert bounds_in(*images, 1) == {(0x7000100 - 28, 32, 32)}


def test_recorded_fault_is_raised_once_at_its_line(standin, images):
    launch, y = cukiln.jit(CALLS)["fill"][(3, 2), (16, 4)], floats(10, 10)
    with cukiln.sanitize():
        launch(y, 100)
        plant(*images, offset=408, origin=1, thread=4 * 1024 + 18, count=9)
        with pytest.raises(cukiln.BoundsError) as caught:
            launch(y, 111)
        launch(y, 100)
    error, line = caught.value, line_of("fault: fill", CALLS)
    assert error.summary == "fill writes past the end of y: item 102 of float32[10, 10]"
    assert (error.block, error.thread, error.count) == ((1, 1, 0), (2, 1, 0), 9)
    assert error.inline_chain == (cukiln.Frame("fill", str(CALLS.resolve()), line),)
    assert error.line == line


@pytest.mark.parametrize(
    ("call", "expected"),
    [("__ldg(x)", ("cukiln_source.cu", 3)), ("first(x)", ("first.cuh", 2))],
    ids=["toolkit's header", "own header"],
)
def test_line_is_the_innermost_of_the_users_own(standin, images, tmp_path, call, expected):
    (tmp_path / "first.cuh").write_text(
        "template <class T> __device__ T first(T* x) {\n return __ldg(x); }"
    )
    source = f'#include "first.cuh"\n__global__ void k(float* x) {{\n x[1] = {call}; }}'
    launch = cukiln.jit(source, include_dirs=[tmp_path])["k"][1, 1]
    with cukiln.sanitize():
        launch(floats(2))
        plant(*images, offset=8, origin=1, thread=0, count=1)
        with pytest.raises(cukiln.BoundsError) as caught:
            launch(floats(2))
    assert (caught.value.file.removeprefix(f"{tmp_path}/"), caught.value.line) == expected
    assert all(" " not in frame.function.partition("<")[0] for frame in caught.value.inline_chain)
    assert caught.value.inline_chain[-1] == cukiln.Frame("k", "cukiln_source.cu", 3)


def test_fault_of_an_interrupted_launch_is_not_blamed_on_the_next(standin, images, monkeypatch):
    def interrupt(_):
        plant(*images, offset=400, origin=1, thread=0, count=1)
        raise KeyboardInterrupt

    launch, y = cukiln.jit(CALLS)["fill"][1, 128], floats(100)
    with cukiln.sanitize():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(PendingLaunch, "wait", interrupt)
            launch(y, 101)
        launch(y, 100)
    assert len(standin.launches()) == 2


def test_arrays_that_are_compared_share_their_bounds_only_if_they_touch(standin, images, torch):
    launch = cukiln.jit(FAULTS.with_name("sound.cu"))["last_item"][1, 1]
    x, y = torch.zeros(100), torch.zeros(1)
    for end, sizes in (x[60:], {400, 4}), (x[61:], {240, 156, 4}):
        with cukiln.sanitize():
            launch(x[:60], end, y)
        assert {size for _, size, _ in bounds_in(*images, 3)} == sizes


def test_twin_uses_the_modules_own_variables(standin, images):
    module = cukiln.jit(FAULTS)
    module.variable("taps").write([7] * 128)
    with cukiln.sanitize():
        module["device_array"][1, 32]()
        module["constant_array"][1, 32](floats(32))
    assert bounds_in(images[0], 1) == {(module.variable("totals").address, 512, 512)}
    ((copy, _, size),) = images[1].constant_copies
    assert ctypes.string_at(copy, size) == struct.pack("128f", *[7] * 128)


def test_kernel_whose_twin_may_round_otherwise_makes_its_own_result(standin):
    launch, arguments = cukiln.jit(CALLS)["recurrence"][1, 32], (floats(9), floats(32), 9, 0.5)
    launch(*arguments)
    with cukiln.sanitize():
        launch(*arguments)
    plain, twin, replay = (launch["module"] for launch in standin.launches())
    assert plain == replay != twin


def unchecked_launches():
    module, y = cukiln.jit(CALLS), floats(32)
    cubin = cukiln.load(cukiln.compile(CALLS, "sm_90").cubin)
    return {
        "cubin": lambda: cubin["fill"][1, 32](y, 32),
        "raw address": lambda: module["fill"][1, 32](cukiln.pointer(y.address), 32),
        f"calls.cu:{line_of('unchecked: follow', CALLS)}": lambda: module["follow"][1, 32](None, 0),
    }


def test_what_cannot_be_checked_runs_and_is_reported_once(standin):
    for reason, launch in unchecked_launches().items():
        with cukiln.sanitize(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            launch()
            launch()
        (text,) = (str(warning.message) for warning in caught)
        assert "unchecked" in text and reason in text
        assert len(standin.launches()) == 2


def test_warning_that_is_an_error_refuses_every_launch(standin):
    for launch in [*unchecked_launches().values()] * 2:
        with cukiln.sanitize(), pytest.raises(cukiln.FallbackWarning):
            launch()
    assert standin.launches() == []


def test_twins_are_unloaded_with_their_module(standin):
    before = standin.settled_modules()
    module = cukiln.jit(CALLS)
    with cukiln.sanitize():
        module["fill"][1, 32](floats(32), 32)
    assert standin.modules == before + 2
    del module
    assert standin.modules == before


LAUNCH = f"""
import pathlib, sys, cukiln
cukiln.jit(pathlib.Path({str(CALLS)!r}))["fill"][1, 32](cukiln.Buffer(32, "float32"), 32)
print(any(".sanitizer" in name for name in sys.modules))
"""


def test_variable_turns_it_on_and_the_twin_is_cached(standin, cache):
    driver = {"LD_LIBRARY_PATH": standin.path.parent, "CUKILN_LOG": 1}
    off, first, second = (python(LAUNCH, **driver, CUKILN_SANITIZE=each) for each in (0, 1, 1))
    assert [result.stdout for result in (off, first, second)] == ["False\n", "True\n", "True\n"]
    assert "miss for the PTX" in first.stderr and "miss" not in second.stderr


def test_pytest_flag_turns_it_on(standin, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(standin.path.parent))
    (tmp_path / "test_one.py").write_text(f"def test_launch():\n    exec({LAUNCH!r}, {{}})")
    for flags, expected in ([], "False"), (["--cukiln-sanitize"], "True"):
        command = [sys.executable, "-m", "pytest", "-qs", *flags]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert result.stdout.startswith(expected)


def test_plain_fault_points_here_first(standin):
    standin.fault = 700
    cukiln.jit(CALLS)["fill"][1, 32](floats(32), 32)
    with pytest.raises(cukiln.DriverError, match="kernel-fault") as caught:
        cukiln.device().synchronize()
    first, *_, last = caught.value.fix.splitlines()
    assert "CUKILN_SANITIZE=1" in first
    assert "--padding" in last and "PYTORCH_NO_CUDA_MEMORY_CACHING=1" in last
