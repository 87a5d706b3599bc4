"""Each way to launch a kernel is sanitized, or says that it is not."""

import threading
from pathlib import Path

import numpy as np
import pytest
from support.faults import line_of
from support.processes import python

import cukiln

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

SOURCE = Path(__file__).with_name("calls.cu")
N = 100
ONE_TOO_MANY = {"derived": {"n": N + 1}, "outputs": {"y": (N,)}, "grid": 1, "block": 128}


@pytest.fixture
def module(tmp_path):
    """A module of its own for each test, since each warning is given once for a module."""
    return cukiln.jit(SOURCE, defines={"TEST": tmp_path.name})


def zeros(length=N, dtype=torch.float32):
    return torch.zeros(length, dtype=dtype, device="cuda")


def assert_overruns(kernel, call, *arguments):
    with pytest.raises(cukiln.BoundsError) as caught, cukiln.sanitize():
        call(*arguments)
    error = caught.value
    assert (error.access, error.argument, error.index, error.shape) == ("write", "y", N, (N,))
    assert error.line == line_of(f"fault: {kernel}", SOURCE)
    return error


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int8])
def test_template_is_checked_for_each_dtype(module, dtype):
    assert_overruns("scale", module["scale"][1, 128], zeros(4, dtype), zeros(N, dtype), N + 1)


def test_buffer_is_checked(module):
    assert_overruns("fill", module["fill"][1, 128], cukiln.Buffer(N, "float32"), N + 1)


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_function_is_checked(module, library):
    arrays = pytest.importorskip(library)
    x = zeros(4) + 1 if library == "torch" else arrays.ones(4, "float32")
    assert_overruns("scale", cukiln.function(module["scale"], **ONE_TOO_MANY), x)
    sound = cukiln.function(module["scale"], **ONE_TOO_MANY | {"derived": {"n": N}})
    with cukiln.sanitize():
        assert sound(x).tolist() == [2] * N


def test_function_that_jax_compiled_before_is_checked(module):
    jax = pytest.importorskip("jax")
    scale = cukiln.function(module["scale"], **ONE_TOO_MANY)
    x = jax.numpy.ones(4)
    compiled = jax.jit(lambda x: scale(x + 1)).lower(x).compile()
    assert_overruns("scale", lambda: compiled(x).block_until_ready())


def test_function_may_not_write_an_input_of_jax(module):
    x = pytest.importorskip("jax.numpy").ones(N)
    scribble = cukiln.function(module["scribble"], **ONE_TOO_MANY | {"derived": {"n": N}})
    with pytest.raises(cukiln.BoundsError, match="read-only-array"), cukiln.sanitize():
        scribble(x)
    assert x.tolist() == [1] * N


@pytest.mark.parametrize("is_compiled", [False, True])
def test_custom_op_is_checked(module, is_compiled):
    from cukiln.interop.torch import custom_op

    operator = custom_op(f"sanitized::scale{is_compiled}", module["scale<float>"], **ONE_TOO_MANY)
    call = torch.compile(operator, backend="aot_eager") if is_compiled else operator
    assert_overruns("scale", call, zeros(4))


def test_backward_pass_is_checked(module):
    faulty = cukiln.function(module["scale"], **ONE_TOO_MANY)
    rules = {"derived": {"n": N}, "backward": lambda grad_y: {"x": faulty(grad_y)}}
    y = cukiln.function(module["scale"], **ONE_TOO_MANY | rules)(zeros().requires_grad_())
    assert_overruns("scale", y.backward, zeros())


def test_cupy_drop_in_is_checked():
    cupy = pytest.importorskip("cupy")
    from cukiln.interop.cupy import RawKernel

    fill, y = RawKernel(SOURCE.read_text(), "fill"), cupy.zeros(N, "float32")
    assert_overruns("fill", fill, (1,), (128,), (y, np.int64(N + 1)))
    with cukiln.sanitize(), pytest.warns(cukiln.FallbackWarning, match="raw address"):
        fill((1,), (128,), (y.fill(0) or y.data, N))
    assert y.tolist() == [1] * N


def test_tuned_kernel_is_checked(cache):
    tuned = cukiln.tune(
        SOURCE, "fill", space={"BLOCK": [64, 128]}, grid=2, block=lambda BLOCK: BLOCK, key=lambda: 0
    )
    with cukiln.sanitize():
        tuned(zeros(), N)
    assert_overruns("fill", tuned, zeros(), N + 1)


def test_other_threads_are_checked(module):
    errors = []

    def launch():
        with pytest.raises(cukiln.BoundsError) as caught:
            module["fill"][1, 128](zeros(), N + 1 + threading.get_native_id() % 8)
        errors.append(caught.value.count - threading.get_native_id() % 8)

    with cukiln.sanitize():
        threads = [threading.Thread(target=launch) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert errors == [1] * 8


def test_launch_on_another_stream_waits_for_its_arrays(module):
    x, y = zeros(4), zeros()
    launch = module["scale"].configure(1, 128, stream=torch.cuda.Stream())
    with cukiln.sanitize():
        launch(x, y, N)
        torch.cuda._sleep(100_000_000)
        x += 3
        launch(x, y, N)
    assert y.tolist() == [6] * N


def test_environment_variable_checks_a_whole_program():
    program = f"""
        import cukiln, pathlib
        cukiln.jit(pathlib.Path({str(SOURCE)!r}))["fill"][1, 128](cukiln.Buffer(100, "float32"), 101)
    """
    result = python(program, CUKILN_SANITIZE=1)
    assert "fill writes past the end of y: item 100 of float32[100]" in result.stderr


@pytest.mark.parametrize("lineinfo", [False, True])
def test_ptx_file_is_checked(tmp_path, lineinfo):
    path = tmp_path / "calls.ptx"
    path.write_text(cukiln.compile(SOURCE, lineinfo=lineinfo).ptx)
    with pytest.raises(cukiln.BoundsError) as caught, cukiln.sanitize():
        cukiln.load(path)["fill"][1, 128](zeros(), N + 1)
    line = line_of("fault: fill", SOURCE) if lineinfo else None
    assert (caught.value.argument, caught.value.index, caught.value.line) == ("argument 1", N, line)


@pytest.mark.parametrize(
    "settings",
    [{"debug": True}, {"optimize": "quick"}, {"compiler": "nvcc"}, {"max_registers": 64}],
)
def test_any_build_is_checked(settings):
    assert_overruns("fill", cukiln.jit(SOURCE, **settings)["fill"][1, 128], zeros(), N + 1)


def test_graph_is_reported_when_captured_and_when_replayed(module):
    y = zeros()
    with cukiln.sanitize():
        with pytest.warns(cukiln.FallbackWarning, match="unchecked"), cukiln.capture() as graph:
            module["fill"][1, 128](y, N)
        with pytest.warns(cukiln.FallbackWarning, match="unchecked"):
            graph.replay()
        graph.replay()
    assert y.tolist() == [1] * N


def test_bench_checks_one_run_and_times_the_kernel_itself(module):
    assert_overruns("fill", cukiln.bench, module["fill"][1, 128], zeros(), N + 1)
    with cukiln.sanitize(), pytest.warns(cukiln.FallbackWarning, match="unchecked") as caught:
        cukiln.bench(module["fill"][1, 128], zeros(), N)
    assert len(caught) == 1


def test_loop_that_ptxas_fuses_across_turns_keeps_its_result(module):
    x, plain = torch.randn(1000, device="cuda"), torch.randn(128, device="cuda")
    sanitized = plain.clone()
    module["recurrence"][1, 128](x, plain, len(x), 0.999)
    with cukiln.sanitize():
        module["recurrence"][1, 128](x, sanitized, len(x), 0.999)
    assert torch.equal(sanitized, plain)


def test_thread_that_faults_without_end_is_stopped(module):
    with pytest.raises(cukiln.BoundsError, match="were stopped") as caught, cukiln.sanitize():
        module["hop"][1, 1](zeros(N, torch.int32) + 1, zeros(1, torch.int32), N + 1)
    assert (caught.value.index, caught.value.count) == (N, 2**20 + 1)


def test_null_pointer_from_memory_is_caught(module):
    place = f"{SOURCE.name}:{line_of('unchecked: follow', SOURCE)}"
    with (
        pytest.warns(cukiln.FallbackWarning, match=place),
        pytest.raises(cukiln.BoundsError, match="null-pointer"),
        cukiln.sanitize(),
    ):
        module["follow"][1, 128](zeros(1, torch.int64), N)
