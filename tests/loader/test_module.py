from pathlib import Path

import numpy as np
import pytest
from support.sources import SPILLER

import cukiln
from cukiln.loader.module import image_of
from cukiln.runtime.launch.kernel import replace_code
from cukiln.toolchain.tools import find_programs

KERNELS = Path(__file__).parents[1] / "runtime/kernels.cu"
TEMPLATE = "template <class T, int N = 4> __global__ void fill(T* out) { *out = N; }"


@pytest.fixture
def module(standin):
    return cukiln.jit(KERNELS)


def test_wrong_name_lists_the_kernels_and_the_nearest(module):
    with pytest.raises(KeyError) as caught:
        module["saxpi"]
    assert caught.value.cause == "kernel-not-found"
    assert "left::single, left::twin, mapped, nothing" in str(caught.value)
    assert "use 'saxpy'" in caught.value.fix


def test_namespace_may_be_left_out_when_that_is_unambiguous(module):
    assert module["single"] is module["left::single"] is module["_ZN4left6singleEv"]
    assert "single" in module
    assert "twin" not in module
    with pytest.raises(cukiln.NotFoundError, match=r"more than one[^$]*left::twin, right::twin"):
        module["twin"]


def test_template_goes_by_either_spelling(standin):
    module = cukiln.jit(TEMPLATE, names=["fill<float>"])
    assert list(module) == ["fill<float>"]
    assert module["fill<float>"] is module["fill<float,4>"]


def test_code_is_unloaded_with_its_last_user_and_no_sooner(standin):
    before = standin.settled_modules()
    module = cukiln.jit(KERNELS)
    launch, variable = module["nothing"][1, 1], module.variable("counter")
    del module
    launch()
    del launch
    assert standin.modules == before + 1
    del variable
    assert standin.modules == before


def test_code_can_be_swapped_under_a_live_launch(module, standin):
    kernel, other = module["tiled"], cukiln.jit(KERNELS)
    launch = kernel.configure(1, 1, shared_bytes=100_000, carveout=50)
    launch(0)
    replace_code(kernel, other.build.kernels["tiled"], image_of(other))
    launch(0)
    old, new = standin.launches()
    assert new == old | {"module": old["module"] + 1}


def test_variables_have_their_declared_types(module):
    weights, counter, pair = map(module.variable, ("weights", "counter", "pair"))
    weights.write([[1, 2, 3], [4, 5, 6.5]])
    counter.write(7)
    pair.write(np.int64([1, 2]).tobytes())
    np.testing.assert_array_equal(
        weights.numpy(), np.float32([[1, 2, 3], [4, 5, 6.5]]), strict=True
    )
    assert counter.numpy() == 7
    assert pair.numpy().view(np.int64).tolist() == [1, 2]
    with pytest.raises(cukiln.NotFoundError, match="counter, pair, weights"):
        module.variable("weight")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weights", np.ones(3)),  # the right number of bytes, of the wrong type
        ("weights", [1, 2]),
        ("weights", [1e300] * 6),
        ("counter", 1.5),
        ("counter", 2**31),
        ("counter", "7"),
        ("pair", bytes(12)),
        ("pair", np.ones(2)),
    ],
)
def test_values_that_do_not_fit_a_variable_leave_it_alone(module, name, values):
    variable = module.variable(name)
    with pytest.raises(cukiln.ArgumentError, match="wanted"):
        variable.write(values)
    assert not variable.numpy().any()


@pytest.mark.parametrize(("code", "cause"), [(218, "invalid-ptx"), (223, "jit-disabled")])
def test_driver_refusal_is_raised_at_load_with_its_log(standin, code, cause):
    standin.load_status = code
    with pytest.raises(cukiln.LoadError, match="the driver's own log") as caught:
        cukiln.jit(KERNELS, "compute_90")
    assert caught.value.cause == cause


def test_build_is_loaded_with_its_signatures(standin, compiles):
    build = cukiln.compile(KERNELS, "sm_90")
    compiles.clear()
    module = cukiln.load(build)
    assert (module.kernels, module.variables, module.build) == (
        build.kernels,
        build.variables,
        build,
    )
    with pytest.raises(cukiln.ArgumentError, match=r"argument 2 \(x\): float64 given"):
        module["saxpy"][1, 1](1.0, cukiln.Buffer(1, "float64"), y=None, n=1)
    assert compiles == []


def test_build_for_another_gpu_is_refused_unless_it_is_ptx(standin):
    with pytest.raises(cukiln.LoadError, match="The build for sm_80 cannot run") as caught:
        cukiln.load(cukiln.compile(SPILLER, "sm_80"))
    assert caught.value.cause == "no-code-for-gpu"
    source = SPILLER.replace("__launch_bounds__(1024, 2)", "")
    module = cukiln.load(cukiln.compile(source, "compute_80", options=["-maxrregcount=32"]))
    assert "assembled for sm_90" in module.origin
    assert module["heavy"].info.registers == 32


def test_kernel_shows_its_own_ptx(standin):
    module = cukiln.jit(TEMPLATE, names=["fill<float>", "fill<double>"])
    for loaded in (module, cukiln.load(module.build), cukiln.load(module.build.ptx)):
        listing = loaded["fill<double, 4>"].ptx
        assert listing.startswith(".entry _Z4fillId")
        assert listing.count(".entry") == 1
    assert ".entry _Z4fillIsLi4" in module["fill"].specialize(T="int16").ptx
    with pytest.raises(cukiln.NotFoundError, match="no-ptx"):
        _ = cukiln.load(module.build.cubin)["fill<double, 4>"].ptx


def test_kernel_shows_its_own_machine_code(standin):
    if not find_programs("nvdisasm"):
        pytest.skip("needs nvdisasm")
    module = cukiln.jit(TEMPLATE)
    assert "STG.E.U16" in module["fill<short>"].sass
    assert "STG.E.U16" not in module["fill<double>"].sass


def test_plain_kernel_cannot_be_specialized(module):
    with pytest.raises(cukiln.InputError, match="no template"):
        module["saxpy"].specialize(T="float")


def test_cdiv_rounds_up():
    assert [cukiln.cdiv(count, 4) for count in (0, 1, 4, 5, np.int64(9), 2**70)] == [
        0,
        1,
        1,
        2,
        3,
        2**68,
    ]
    assert cukiln.cdiv(np.uint8(250), 10) == 25
    for count, size in [(1.0, 4), (1, 4.0), (1, 0), (None, 4), (1, "4"), (np.float32(1), 4)]:
        with pytest.raises(cukiln.InputError):
            cukiln.cdiv(count, size)
