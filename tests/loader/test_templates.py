"""Templates and overloads are instantiated and chosen as C++ would."""

import dataclasses
import gc
import re
import shutil
import struct
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import DLPackArray, InterfaceArray, JaxArray, framework

import cukiln
from cukiln.loader.module import image_of

SOURCE = """
template <class T> __global__ void scale(const T* __restrict__ x, T* y, T factor, int n) {
  y[threadIdx.x] = x[threadIdx.x] * factor;
}
template <typename T, int TILE = 32, bool CHECK = true> __global__ void tiled(T* x) { *x = TILE; }
template <int ROWS, class T> __global__ void rows(T x[], int n) { *x = ROWS; }
template <class In, class Out> __global__ void convert(In const* in, Out* out) { *out = *in; }
template <class S> __global__ void add(float* x, S step) { *x += step; }
template <class T, int N> __global__ void columns(T (*x)[N]) { x[0][N - 1] = N; }
template <class Iterator> __global__ void first(Iterator from) { *from = 1; }
template <class... Items> __global__ void many(int n, Items... items) {}
template <class T> __global__ void copy(T* to, const T* from) { *to = *from; }
namespace ops {
enum class Mode { plain, fused };
constexpr int WIDTH = 8;
struct Twice { __device__ float operator()(float x) const { return 2 * x; } };
template <class Op, int W = WIDTH * 2, int H = W / 4, Mode M = Mode::plain>
__global__ void apply(float* x) { *x = Op()(*x) + W + H; }
}
"""
OVERLOADS = """
__global__ void put(float* x, float value) { *x = value; }
__global__ void put(float* x, int value) { *x = value; }
__global__ void put(double* x, double value) { *x = value; }
__global__ void put(int* x) { *x = 0; }
template <class T> __global__ void put(T* x, T value) { *x = value; }
template <class T> __global__ void put(T* x, const T* y, int n) { *x = y[n]; }
template <class T> __global__ void put(T* x, float y, int n) { x[n] = y; }
__global__ void tie(float* x, short value) {}
__global__ void tie(float* x, long value) {}
"""


def array(dtype, shape=8):
    return cukiln.Buffer(shape, dtype)


@pytest.fixture
def module(standin):
    return cukiln.jit(SOURCE)


@pytest.fixture
def ran(standin):
    """Launches a kernel, and returns the C++ name of the one that reached the driver."""
    from cukiln.binary.cxx import demangle

    def launch(kernel, *arguments, **by_name):
        standin.calls()
        kernel[1, 1](*arguments, **by_name)
        return demangle(standin.launch()["kernel"]).removeprefix("void ")

    return launch


def fix_of(error):
    """Returns the Python in an error's first fix."""
    return error.fix.splitlines()[0][error.fix.index("module[") :]


def test_instantiation_is_compiled_when_first_asked_for_and_then_cached(standin, cache, compiles):
    module = cukiln.jit(SOURCE)
    assert (len(compiles), list(module)) == (1, [])
    kernel = module["tiled<float, 128>"]
    assert kernel.info.signature == "tiled<float, 128, true>(float* x)"
    assert module["tiled<float,128>"] is module["tiled<float, 128, true>"] is kernel
    compiles.clear()
    assert cukiln.jit(SOURCE)["tiled<float, 128>"].info == kernel.info
    assert compiles == []


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("float32", "float"),
        ("float64", "double"),
        ("float16", "__half"),
        ("bfloat16", "__nv_bfloat16"),
        ("float8_e4m3fn", "__nv_fp8_e4m3"),
        ("float8_e5m2", "__nv_fp8_e5m2"),
        ("complex64", "complex<float>"),
        ("complex128", "complex<double>"),
        ("int8", "signed char"),
        ("int64", "long long"),
        ("bool", "bool"),
    ],
)
def test_tensors_decide_the_type_with_no_header_included(module, torch, ran, dtype, expected):
    x = torch.zeros(8, dtype=getattr(torch, dtype))
    assert ran(module["copy"], x, x).partition("(")[0].endswith(f"{expected}>")


@pytest.mark.parametrize(
    ("header", "dtype", "expected"),
    [
        ("#include <torch/extension.h>", "float16", "c10::Half"),
        ("#include <torch/extension.h>", "complex64", "c10::complex<float>"),
        (
            "#include <torch/extension.h>\n#include <cuda_fp16.h>\nusing H = half;",
            "float16",
            "__half",
        ),
        ("#include <thrust/complex.h>", "complex64", "thrust::"),
        ("#include <cuComplex.h>", "complex64", "float2"),
    ],
)
def test_type_is_that_of_the_sources_own_library(standin, ran, header, dtype, expected):
    module = cukiln.jit(f"{header}\ntemplate <class T> __global__ void k(T* x) {{ x[0] = x[1]; }}")
    assert ran(module["k"], array(dtype)).startswith(f"k<{expected}")


def test_specialization_for_a_fixed_width_integer_is_found(standin):
    module = cukiln.jit("""#include <cstdint>
template <class T> __global__ void k(T* x) { static_assert(sizeof(T) < 8); }
template <> __global__ void k(int64_t* x) {}
int main() {}""")
    module["k"][1, 1](array("int64"))
    assert len(standin.launches()) == 1


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("scale", ["float32", "float32", 2.0, 1], "scale<float>"),
        ("scale", ["float64", "float64", 2, 1], "scale<double>"),
        ("scale", ["float32", "float32", np.float64(2), 1], "scale<float>"),
        ("scale", [None, "int32", 2, 1], "scale<int>"),
        ("scale", [None, None, np.float32(2), 1], "scale<float>"),
        ("convert", ["int16", "float32"], "convert<short, float>"),
        ("add", ["float32", 1], "add<int>"),
        ("add", ["float32", 2**40], "add<long long>"),
        ("add", ["float32", 0.5], "add<double>"),
        ("add", ["float32", True], "add<bool>"),
        ("add", ["float32", np.uint8(3)], "add<unsigned char>"),
        ("tiled", ["int32"], "tiled<int, 32, true>"),
        ("rows<4>", ["float64", 1], "rows<4, double>"),
        ("first", ["int32"], "first<int*>"),
        ("many", [1], "many<>"),
        ("many", [1, 0.5, "int32", 2], "many<double, int*, int>"),
    ],
)
def test_call_deduces_the_arguments(module, ran, name, arguments, expected):
    values = [array(each) if isinstance(each, str) else each for each in arguments]
    assert ran(module[name], *values).startswith(f"{expected}(")


def test_number_takes_the_type_that_an_array_decided(module, standin):
    x = array("float16")
    module["scale"][1, 1](x, x, 1.5, 8)
    assert standin.launch()["arguments"][2] == struct.pack("<e", 1.5)


def test_one_launch_follows_each_calls_types(module, ran, standin):
    x, y = array("float32"), array("float64")
    for launch in (module["add"][1, 1], module["add"].configure(1, 1, shared_bytes=64)):
        for step in (1, 0.5, 2**40, 1, np.float32(1), np.int16(1), 0.5) * 2:
            launch(x, step)
        sizes = [len(launch["arguments"][1]) for launch in standin.launches()]
        assert sizes == [4, 8, 8, 4, 4, 2, 8] * 2
    assert ran(module["convert"], out=x, in_=y).startswith("convert<double, float>")
    assert ran(module["convert"], in_=x, out=y).startswith("convert<float, double>")
    assert ran(module["convert"], cukiln.strided(y), y).startswith("convert<double, double>")


def test_later_calls_run_no_deduction(module, monkeypatch, standin):
    x, launch = array("float32"), module["scale"][1, 1]
    launch(x, x, 2.0, 8)
    launch(x, x, 2.0, 8)
    monkeypatch.setattr("cukiln.loader.templates.kernel.Call", None)
    module["scale"][2, 2](array("float32"), x, 3.0, 9)
    assert len(standin.launches()) == 3


@pytest.mark.parametrize(
    "make", [framework(), DLPackArray, lambda dtype: InterfaceArray(typestr=np.dtype(dtype).str)]
)
def test_arrays_of_any_library_decide_the_type(module, ran, make, monkeypatch):
    for dtype, expected in [("int32", "int"), ("float64", "double")] * 2:
        assert ran(module["tiled"], make(dtype)).startswith(f"tiled<{expected},")


def test_extent_is_deduced_from_the_shape(module, ran):
    for width in (3, 5, 3):
        assert ran(module["columns"], array("int32", (2, width))).startswith(
            f"columns<int, {width}>"
        )


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("tiled", {"TILE": 128}, "tiled<float, 128, true>"),
        ("tiled", {"CHECK": False}, "tiled<float, 32, false>"),
        ("tiled", {"TILE": np.int64(8), "CHECK": np.False_}, "tiled<float, 8, false>"),
        ("tiled", {"T": np.float32, "TILE": "4 * 4"}, "tiled<float, 16, true>"),
        ("tiled", {"T": np.dtype("float32")}, "tiled<float, 32, true>"),
        ("tiled", {"T": "float32"}, "tiled<float, 32, true>"),
        ("apply", {"Op": "Twice"}, "ops::apply<ops::Twice, 16, 4, (ops::Mode)0>"),
        (
            "apply",
            {"Op": "ops::Twice", "M": "Mode::fused"},
            "ops::apply<ops::Twice, 16, 4, (ops::Mode)1>",
        ),
        ("apply<Twice>", {}, "ops::apply<ops::Twice, 16, 4, (ops::Mode)0>"),
        ("apply", {"Op": "Twice", "W": 40, "M": 1}, "ops::apply<ops::Twice, 40, 10, (ops::Mode)1>"),
    ],
)
def test_specialize_gives_arguments_by_name(module, ran, name, arguments, expected):
    kernel = module[name].specialize(**arguments) if arguments else module[name]
    assert isinstance(kernel, cukiln.Kernel)
    assert ran(kernel, array("float32")) == f"{expected}(float*)"


def test_specialize_can_be_chained_and_takes_a_frameworks_dtype(module, torch):
    kernel = module["tiled"].specialize(T=torch.bfloat16).specialize(TILE=4)
    assert kernel.info.name == "tiled<__nv_bfloat16, 4, true>"
    assert kernel.specialize(CHECK=True) is module["tiled<__nv_bfloat16, 4>"]
    assert kernel.suggest_block() == module["tiled<__nv_bfloat16, 4>"].suggest_block()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"TIEL": 1}, "use 'TILE'"),
        ({"T": float}, 'T="float"'),
        ({"TILE": [1]}, "a number, a bool, a dtype"),
        ({"TILE": "1, 2"}, r"one C\+\+ type or value"),
        ({"TILE": "1\n#error"}, "one line"),
    ],
)
def test_bad_argument_of_specialize_is_refused(module, arguments, message):
    with pytest.raises(cukiln.InputError, match=message):
        module["tiled"].specialize(**arguments)


def test_conflict_names_both_arguments_and_a_call_that_works(module):
    with pytest.raises(cukiln.ArgumentError) as caught:
        module["scale"][1, 1](array("float32"), array("float16"), 2.0, 8)
    error = caught.value
    assert error.cause == "template-conflict"
    assert "disagree on T: x makes it float32 but y makes it float16" in error.summary
    assert 'module["scale"][grid, block](x: float16, y: float16, factor, n)' in error.fix


@pytest.mark.parametrize(
    ("name", "arguments", "missing"),
    [("rows", {"x": "float32", "n": 1}, "ROWS"), ("tiled", {"x": None}, "T")],
)
def test_fix_for_an_argument_that_is_not_deduced_works(module, standin, name, arguments, missing):
    values = {
        key: array(each) if isinstance(each, str) else each for key, each in arguments.items()
    }
    with pytest.raises(cukiln.ArgumentError, match=f"do not decide {missing} ") as caught:
        module[name][1, 1](*values.values())
    assert caught.value.cause == "template-not-deduced"
    eval(fix_of(caught.value), {"module": module, "grid": 1, "block": 1, **values})
    assert len(standin.launches()) == 1


def test_wrong_calls_and_names_are_explained(module):
    with pytest.raises(cukiln.ArgumentError, match=r"no such arguments[^$]*copy<T>\(T\* to"):
        module["copy"][1, 1](array("int8"))
    with pytest.raises(cukiln.ArgumentError, match="a host array"):
        module["tiled"][1, 1](np.zeros(3, np.float32))
    with pytest.raises(cukiln.NotFoundError, match='"Missing" is undefined'):
        module["copy<Missing>"]
    with pytest.raises(cukiln.NotFoundError, match="use 'scale'"):
        module["scael<float>"]
    with pytest.raises(cukiln.NotFoundError, match=r'specialize\(T="float"\)'):
        _ = module["copy"].info
    with pytest.raises(
        cukiln.CompileError, match=r"as scale<float3>[^$]*x\[threadIdx.x\] \* factor"
    ):
        module["scale<float3>"]
    with pytest.raises(cukiln.InputError, match="needs a grid and a block"):
        module["copy"](None, None)
    assert ("copy" in module, "copy<int>" in module, "cpy" in module) == (True, True, False)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["float32", 1.5], "put(float*, float)"),
        (["float32", 1], "put(float*, int)"),
        (["float64", 1.5], "put(double*, double)"),
        (["int32"], "put(int*)"),
        (["int16", 1], "put<short>(short*, short)"),
        (["int16", "int16", 1], "put<short>(short*, short const*, int)"),
        (["int16", 0.5, 1], "put<short>(short*, float, int)"),
    ],
)
@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_overloads_are_chosen_by_their_arguments(standin, ran, arguments, expected, compiler):
    values = [array(each) if isinstance(each, str) else each for each in arguments]
    assert ran(cukiln.jit(OVERLOADS, compiler=compiler)["put"], *values) == expected


def test_call_that_fits_two_overloads_alike_is_refused(standin):
    module, x = cukiln.jit(OVERLOADS), array("float32")
    with pytest.raises(cukiln.ArgumentError, match="more than one") as caught:
        module["tie"][1, 1](x, 1)
    eval(fix_of(caught.value))[1, 1](x, 1)
    module["tie"][1, 1](x, np.int16(1))
    assert module["put<int>(int*, float, int)"].info.parameters[1].type == "float"


def test_declarations_that_are_ruled_out_are_passed_over(standin, ran):
    module = cukiln.jit("""#include <type_traits>
template <class T, int N = 7> __global__ void k(T*, int);
#ifdef OLD
template <class T, int N> __global__ void k(T* x, long n) {}
#else
template <class U, int N> __global__ void k(U* x, int n) {}
#endif
template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> __global__ void s(T* x) {}
template <class T, std::enable_if_t<!std::is_integral_v<T>, int> = 0> __global__ void s(T* x) {}
#define DECLARE(name) template <class T> __global__ void name(T* x) {}
DECLARE(made)
namespace { template <class T> static __global__ void __launch_bounds__(64) hidden(T* x) {} }
""")
    assert ran(module["k"], array("int8"), 1) == "k<signed char, 7>(signed char*, int)"
    for name in ("s", "made", "hidden"):
        assert ran(module[name], array("int32")).startswith(f"{name}<int")
        assert ran(module[name], array("float32")).startswith(f"{name}<float")


def test_sole_listed_instantiation_takes_each_call_that_it_can(standin, ran, compiles):
    module = cukiln.jit(SOURCE, names=["copy<float4>", "tiled<float, 8>", "rows<2, int>"])
    compiles.clear()
    x = array("float32")
    assert ran(module["copy"], x, x).startswith("copy<float4>")
    assert ran(module["tiled"], x).startswith("tiled<float, 8, true>")
    assert module["rows"].info is module["rows<2, int>"].info
    assert compiles == []
    assert ran(module["tiled"], array("int32")).startswith("tiled<int, 32, true>")
    assert ran(module["tiled"].specialize(CHECK=True), x).startswith("tiled<float, 32, true>")


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("change", ["edit", "delete"])
def test_later_instantiation_uses_the_files_as_they_were(
    standin, cache, tmp_path, compiler, is_cached, change
):
    (folder := tmp_path / "project" / "include" / "deep").mkdir(parents=True)
    (folder / "size.h").write_text("constexpr int SIZE = 3;")
    (folder / "all.h").write_text('#include "../deep/size.h"')
    (source := tmp_path / "project" / "k.cu").write_text(
        "#include <deep/all.h>\ntemplate <class T, int N = SIZE> __global__ void k(T*) {}"
    )
    for _ in range(1 + is_cached):
        module = cukiln.jit(source, include_dirs=[folder.parent], compiler=compiler)
    if change == "delete":
        shutil.rmtree(source.parent)
    else:
        (folder / "size.h").write_text("constexpr int SIZE = 4;")
        edited = cukiln.jit(source, include_dirs=[folder.parent], compiler=compiler)
        assert edited["k<__half>"].info.name == "k<__half, 4>"
        source.write_text("broken")
    assert module["k<__half>"].info.name == "k<__half, 3>"


def test_changed_system_header_is_refused(standin, tmp_path, monkeypatch):
    (header := tmp_path / "size.h").write_text("constexpr int SIZE = 3;")
    monkeypatch.setenv("CPATH", str(tmp_path))
    source = "#include <size.h>\ntemplate <class T, int N = SIZE> __global__ void k(T*) {}"
    module = cukiln.jit(source, compiler="nvcc")
    threading.Event().wait(0.05)  # a tick of the file system's clock
    header.write_text("constexpr int SIZE = 4;")
    with pytest.raises(cukiln.CompileError, match=r"size\.h has changed") as caught:
        module["k<int>"]
    assert caught.value.cause == "source-changed"


def test_instantiation_has_the_modules_settings(standin):
    source = "template <class T, int N = A + B> __global__ void k(T*) {}"
    variants = [cukiln.Variant("new", defines={"B": 20}), cukiln.Variant("old", defines={"B": 30})]
    assert (
        cukiln.jit(source, defines={"A": 1}, variants=variants)["k<int>"].info.name == "k<int, 21>"
    )
    tiered = cukiln.jit(source, defines={"A": 1, "B": 1}, optimize="tiered")
    assert tiered["k<int>"].info.name == "k<int, 2>"
    assert tiered.wait()


def test_template_of_a_linked_part_is_instantiated(standin, ran):
    module = cukiln.jit([
        "__device__ float half_of(float x) { return x / 2; }",
        "__device__ float half_of(float);\n"
        "template <class T> __global__ void k(T* x) { *x = half_of(*x); }",
    ])  # fmt: skip
    assert ran(module["k"], array("int32")) == "k<int>(int*)"


VARIABLES = """
__device__ int counter;
__constant__ float weights[2] = {1, 2};
__device__ const float table[2] = {3, 4};
__device__ __noinline__ int bump() { return atomicAdd(&counter, 1); }
__device__ int next_id() { static int id; return atomicAdd(&id, 1); }
template <class T> __global__ void count(T* x) { *x = bump(); }
template <class T> __global__ void weigh(T* x) { *x = weights[threadIdx.x]; }
template <class T> __global__ void look(T* x) { *x = table[threadIdx.x] + sinf(*x); printf("!"); }
template <class T> __global__ void own(T* x) { static int calls; *x = atomicAdd(&calls, 1); }
template <class T> __global__ void ids(T* x) { *x = next_id(); }
"""


@pytest.mark.parametrize("settings", [{}, {"compiler": "nvcc"}, {"debug": True}])
def test_variable_that_a_kernel_can_write_does_not_split(standin, ran, settings):
    module, x = cukiln.jit(VARIABLES, **settings), array("float32")
    with pytest.raises(cukiln.InputError, match="cannot share counter") as caught:
        module["count"][1, 1](x)
    assert caught.value.cause == "variable-not-shared"
    assert "names=['count<float>']" in caught.value.fix
    for name in ("look", "own", "weigh"):
        assert module[f"{name}<float>"] is not module[f"{name}<int>"]
    with pytest.raises(cukiln.InputError, match=r"cannot share next_id\(\)::id"):
        _ = module["ids<float>"], module["ids<int>"]

    listed = cukiln.jit(VARIABLES, names=["count<float>", "count<int>"], **settings)
    listed.variable("counter").write(5)
    assert ran(listed["count"], x) == "count<float>(float*)"


def test_variable_of_a_linked_part_is_not_taken_for_a_constant_of_its_name(standin):
    module = cukiln.jit([
        "__device__ int size; __device__ int bump() { return ++size; }"
        "__global__ void plain(int* x) { *x = bump(); }",
        "__device__ int bump();"
        "template <class T> __global__ void k(T* x) { static const int size = 1; *x = bump() + size; }",
    ])  # fmt: skip
    with pytest.raises(cukiln.InputError, match="cannot share size"):
        module["k<int>"]


def test_constexpr_of_a_linked_part_is_no_variable(standin):
    template = "constexpr int N = 3; template <class T> __global__ void k(T* x) { *x = N; }"
    assert cukiln.jit(["__device__ void other() {}", template])["k<int>"].info.name == "k<int>"
    parts = [f"static __device__ int n; __global__ void {name}() {{ ++n; }}" for name in "ab"]
    with pytest.raises(cukiln.InputError, match="cannot share n "):
        cukiln.jit([*parts, template])["k<int>"]


def test_constant_that_the_host_can_write_does_not_split(standin):
    module = cukiln.jit(VARIABLES)
    module["weigh<int>"]
    with pytest.raises(cukiln.InputError, match="weigh<int> cannot share weights"):
        module.variable("weights")
    module = cukiln.jit(VARIABLES)
    module.variable("weights")
    with pytest.raises(cukiln.InputError, match="weigh<int> cannot share weights"):
        module["weigh<int>"]


HOST_CODE = """
template <class T, int N> __global__ void fill(T* x) { *x = N; }
template <class T> __global__ void zero(T* x) { *x = 0; }
int main() { constexpr int n = 5; float* x = nullptr; zero<<<1, 1>>>(x); fill<float, n><<<1, 1>>>(x); }
"""


def test_host_code_that_launches_templates_takes_no_nvcc(standin, cache, ran, runs):
    with warnings.catch_warnings(action="error"):
        module = cukiln.jit(HOST_CODE)
        assert ran(module["zero"], array("int32")) == "zero<int>(int*)"
        with pytest.raises(cukiln.ArgumentError, match="do not decide N"):
            module["fill"][1, 1](array("float32"))
        cukiln.jit("__constant__ int c;" + HOST_CODE).variable("c").write(1)
    assert set(runs) == {"nvrtc"}
    assert len(cukiln.compile(HOST_CODE).kernels) == 2


@pytest.fixture(params=["bundle", "build", "cubin"])
def shipped(request, standin, tmp_path, compiles):
    names = ["tiled<float>", "tiled<float, 64>", "tiled<int, 64>", "copy<float4>", "copy<double>"]
    names += ["add<float>", "add<int>"]
    if request.param == "bundle":
        (tmp_path / "k.cu").write_text(SOURCE)
        (tmp_path / "cukiln.toml").write_text(
            f'output = "k.kiln"\ntargets = ["sm_90"]\n[modules.k]\nsource = "k.cu"\nnames = {names}'
        )
        cukiln.build(tmp_path / "cukiln.toml")
        image = tmp_path / "k.kiln"
    else:
        image = cukiln.compile(SOURCE, "sm_90", names=names)
    compiles.clear()
    yield cukiln.load(image.cubin if request.param == "cubin" else image), request.param
    assert compiles == []


def test_loaded_module_chooses_among_what_it_holds(shipped, ran):
    module, kind = shipped
    x, y = array("float32"), array("float64")
    assert ran(module["copy"], x, x).startswith("copy<float4>")
    assert ran(module["copy"], y, y).startswith("copy<double>")
    assert ran(module["add"], x, 0.5).startswith("add<float>")
    assert ran(module["add"], x, 1).startswith("add<int>")
    assert ran(module["tiled<int>" if kind == "cubin" else "tiled<int, 64>"], None).startswith(
        "tiled<int, 64,"
    )
    with pytest.raises(cukiln.NotFoundError, match=r"It has: .*copy<double>.*copy<float4>"):
        module["copy"][1, 1](array("int8"), array("int8"))
    with pytest.raises(cukiln.NotFoundError, match=r"tiled<int, 64"):
        module["tiled<int, 8>"]
    if kind == "cubin":
        with pytest.raises(cukiln.ArgumentError, match="more than one"):
            module["tiled"][1, 1](x)
        with pytest.raises(cukiln.InputError, match="by position"):
            module["tiled"].specialize(TILE=64)
        return
    assert ran(module["tiled"], x).startswith("tiled<float, 32,")
    assert ran(module["tiled"].specialize(TILE=64), x).startswith("tiled<float, 64,")
    with pytest.raises(cukiln.NotFoundError, match=r"It has: [^$]*names=\['tiled<int>'\]"):
        module["tiled"][1, 1](array("int32"))


def test_first_call_in_a_capture_is_recorded(module, standin):
    x = array("int16")
    with cukiln.capture() as graph:
        module["tiled"][1, 1](x)
    graph.replay()
    assert [call["launches"] for call in standin.calls() if call["call"] == "replay"] == [1]


def test_threads_get_one_instantiation(module):
    with ThreadPoolExecutor(4) as pool:
        kernels = pool.map(module.__getitem__, [f"copy<{' ' * gap}short>" for gap in range(8)])
    assert len(set(kernels)) == 1


def test_instantiations_are_unloaded_with_their_last_user(standin):
    x = array("int32")
    gc.disable()
    try:
        module = cukiln.jit(SOURCE + "// a source of this test's own")
        images = [weakref.ref(image_of(module))]
        images.append(weakref.ref(module["tiled<int, 2>"]._images[0]))
        launch = module["tiled"].specialize(TILE=2).configure(1, 1)
        launch(x)
        del module
        launch(x)
        assert images[1]()
        del launch
        assert not any(image() for image in images)
    finally:
        gc.enable()


STRUCTS = """
template <class T> struct Inputs { const T* x; T scale; };
template <class I> struct Counted { I* count; };
template <class T, class I = int> struct Step : Counted<I> { Inputs<T> inputs; T* outputs[2]; };
template <class T, class I> __global__ void step(Step<T, I> p) { *p.outputs[*p.count] = *p.inputs.x; }
struct Small { float* x; };
struct Large { float* x; int n; };
__global__ void pick(Small p) {}
__global__ void pick(Large p) {}
"""


@dataclasses.dataclass
class Inputs:
    x: object
    scale: float


def test_members_of_a_struct_template_decide_its_arguments(standin, ran):
    step = cukiln.jit(STRUCTS)["step"]
    for dtype, expected in [("float32", "float"), ("float16", "__half")] * 2:
        x = array(dtype)
        members = {"count": array("int16"), "inputs": Inputs(x, 2.0), "outputs": [x, None]}
        assert ran(step, members).startswith(f"step<{expected}, short>")
    members["outputs"][1] = array("int8")
    with pytest.raises(cukiln.ArgumentError, match=r"p.outputs\[1\] makes it int8"):
        step[1, 1](members)


def test_fields_choose_an_overload(standin, ran):
    pick, x = cukiln.jit(STRUCTS)["pick"], array("float32")
    assert ran(pick, {"x": x}) == "pick(Small)"
    assert ran(pick, {"n": 1, "x": x}) == "pick(Large)"


def test_tensor_decides_an_accessors_type_and_rank(standin, torch, ran):
    kernel = cukiln.jit("""#include <torch/extension.h>
template <class scalar_t, size_t N>
__global__ void k(const torch::PackedTensorAccessor32<scalar_t, N, torch::RestrictPtrTraits> x) {}
""")["k"]
    assert ran(kernel, torch.ones(2, 3).T).startswith("k<float, 2ul>")
    assert ran(kernel, torch.ones(2, 3, 4)).startswith("k<float, 3ul>")
    assert ran(kernel, torch.ones(2).bfloat16()).startswith("k<c10::BFloat16, 1ul>")


def test_argument_in_which_the_built_kernels_differ_is_asked_for(standin, ran):
    module, x = cukiln.jit(SOURCE, names=["rows<2, int>", "rows<4, int>"]), array("int32")
    with pytest.raises(
        cukiln.ArgumentError, match=r"decide ROWS[^$]*rows<2, int>, rows<4,"
    ) as caught:
        module["rows"][1, 1](x, 1)
    eval(fix_of(caught.value), {"module": module, "grid": 1, "block": 1, "x": x, "n": 1})
    assert len(standin.launches()) == 1


def test_tag_of_a_library_takes_an_empty_dict(standin, ran):
    kernel = cukiln.jit("""#include <type_traits>
template <class T, bool FAST> __global__ void k(T* x, std::bool_constant<FAST>) {}""")["k"]
    assert ran(kernel.specialize(FAST=True), array("int32"), {}).startswith("k<int, true>")


def test_body_that_is_a_macro_does_not_run_into_the_next_declaration(standin, ran):
    module = cukiln.jit("""#define BODY(x) { *x = 1; }
__global__ void plain(float* x) BODY(x)
template <class T> __global__ void first(T* x) BODY(x)
template <class T> __global__ void second(T* x, int n) BODY(x)
""")
    assert (module.build.templates, type(module["plain"])) == (("first", "second"), cukiln.Kernel)
    assert ran(module["first"], array("int32")) == "first<int>(int*)"
    assert ran(module["second"], array("int32"), 1) == "second<int>(int*, int)"


K = "__global__ void k"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"template <class T, int N = 1 << 4, int M = 2> {K}(T* x) {{}}", "k<float, 16, 2>"),
        (f"template <class T, bool B = sizeof(T) < 4> {K}(T* x) {{}}", "k<float, false>"),
        (f"template <class T, int N = 2, bool B = N < 4> {K}(T* x) {{}}", "k<float, 2, true>"),
        (f"template <class T, std::enable_if_t<sizeof(T) >= 4, int> = 0> {K}(T*) {{}}", "k<float, 0>"),
        ("template <class T> __global__ std::enable_if_t<(sizeof(T) > 2)> k(T* x) {}", "k<float>"),
        (
            "template <class T> __global__ void __launch_bounds__(((8 * (2 + sizeof(T))))) k(T*) {}",
            "k<float>",
        ),
        (f"template <class T> {K}([[maybe_unused]] T* __restrict__ const x) {{}}", "k<float>"),
        (f"#define IN(T) const T*\ntemplate <class T> {K}(IN(T) x) {{}}", "k<float>"),
        (f"#define ARGUMENTS T* x\ntemplate <class T> {K}(ARGUMENTS) {{}}", "k<float>"),
        (f"template <class T> {K}(T* x\n#ifdef BIAS\n, T* bias\n#endif\n) {{}}", "k<float>"),
        (
            "#ifndef BIG\ntemplate <class T, int N = 4>\n#else\ntemplate <class T, int N = 8>\n"
            f"#endif\n{K}(T* x) {{}}",
            "k<float, 4>",
        ),
        (
            "template <class T> __global__ void\n#if 1\n__launch_bounds__(64)\n#endif\nk(T* x) {}",
            "k<float>",
        ),
        (f"\ufefftemplate <class T, // a, b\r\nint N /* = 3 */ = 2>\r\n{K}(T*) {{}}", "k<float, 2>"),
    ],
)  # fmt: skip
def test_declaration_is_read_however_it_is_written(standin, source, expected):
    module = cukiln.jit(source.replace("template", "#include <type_traits>\ntemplate", 1))
    module["k"][1, 1](array("float32"))
    assert module["k<float>"].info.name == expected
    assert standin.launch()["kernel"] == module["k"].specialize(T="float").info.symbol


def test_alias_templates_are_deduced_through(standin, torch, ran):
    module = cukiln.jit("""#include <torch/extension.h>
namespace io { template <class T> using In = const T* __restrict__; }
template <class T> using Out = T*;
template <class U> using Source = io::In<U>;
template <class T, int N = 2> using Tensor = torch::PackedTensorAccessor32<T, N, torch::RestrictPtrTraits>;
template <class A, class B> __global__ void k(Source<A> x, const Out<B> y, int n) {}
template <class A, class B> __global__ void k(Source<A> x, const Out<B> y, float n) {}
template <class scalar_t> __global__ void matrix(Tensor<scalar_t> x) {}""")
    found = ran(module["k"], array("int16"), array("float32"), 1)
    assert found == "k<short, float>(short const*, float*, int)"
    assert ran(module["matrix"], torch.ones(2, 3)).startswith("matrix<float>")


def test_nothing_is_deduced_where_cxx_would_deduce_another_type(standin, ran):
    module = cukiln.jit("""template <class T> struct Sum { using type = float; };
template <class T> __global__ void table(T **rows) {}
template <class T> __global__ void sum(typename Sum< T >::type* total, T* x) {}
template <class... T> __global__ void pack(T... x) {}""")
    assert ran(module["sum"], array("float32"), array("int8")).startswith("sum<signed char>")
    for name, arguments in [("table", [array("uint64")]), ("pack", [None, array("int8")])]:
        with pytest.raises(cukiln.ArgumentError, match="do not decide T"):
            module[name][1, 1](*arguments)


def test_each_template_argument_reaches_its_own_parameter(standin):
    module = cukiln.jit("""struct Op {};
namespace detail { struct Op {}; }
__device__ float relu(float x) { return x; }
template <class, class> __global__ void unnamed() {}
template <class O> __global__ void apply() {}
template <int N, class T> __global__ void shifted(T*) {}
template <float (*F)(float)> __global__ void map() {}
template <class A, class B = A, int N = 1> __global__ void declared(A*);
template <class T, class U, int N> __global__ void declared(T*) {}
""", names=["apply<detail::Op>"])  # fmt: skip
    assert module["unnamed<int, float>"].info.name == "unnamed<int, float>"
    assert module["apply<Op>"].info.name == "apply<Op>"
    assert module["shifted<1 << 2, int>"].info.name == "shifted<4, int>"
    assert module["shifted"].specialize(N="8 >> 2", T="int").info.name == "shifted<2, int>"
    assert "relu" in module["map"].specialize(F="relu").info.name
    assert module["declared"].specialize(T="int", N=2).info.name == "declared<int, int, 2>"


@pytest.mark.parametrize(
    "source",
    [
        "#ifndef BIG\nKERNEL(4)\n#else\nKERNEL(8)\n#endif",
        "#define SIZE 4\nKERNEL(SIZE)\n#undef SIZE\n#define SIZE 8",
    ],
)
def test_default_that_the_preprocessor_decides_is_never_guessed(standin, ran, source):
    declaration = rf"template <class T, int N = \1, int M = 1> {K}(T* x) {{}}"
    kernel, x = cukiln.jit(re.sub(r"KERNEL\((\w+)\)", declaration, source))["k"], array("int32")
    assert ran(kernel, x).startswith("k<int, 4, 1>")
    with pytest.raises(cukiln.ArgumentError, match="default of N depends on"):
        kernel.specialize(M=2)[1, 1](x)
    assert ran(kernel.specialize(N=3, M=2), x).startswith("k<int, 3, 2>")


def test_overloads_are_ranked_by_their_real_parameters(standin, ran):
    module = cukiln.jit("""#include <type_traits>
typedef int index_t;
template <class T> __global__ void named(T* x, index_t n) {}
template <class T> __global__ void named(T* x, float n) { static_assert(sizeof(T) == 0); }
template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> __global__ void s(T*, int) {}
template <class T> __global__ void s(T* x, long) {}
template <class... T> __global__ void pack(const T*... x) {}
template <class T> __global__ void pack(T* x, int n) {}""")
    x = array("float32")
    assert ran(module["named"], x, 1) == "named<float>(float*, int)"
    assert ran(module["s"], x, 1) == "s<float>(float*, long)"
    assert ran(module["pack"], x, array("int32")) == "pack<float, int>(float const*, int const*)"


def test_read_only_array_chooses_const(standin, ran):
    module = cukiln.jit("""__global__ void plain(float*) {}
__global__ void plain(const float*) {}
template <class T> __global__ void k(T*) {}
template <class T> __global__ void k(const T*) {}
template <class Iterator> __global__ void first(Iterator) {}""")
    for name in ("plain", "k", "first"):
        assert ran(module[name], array("float32")).endswith("(float*)")
        assert ran(module[name], JaxArray()).endswith("(float const*)")


def test_namespaces_may_be_left_out_while_one_template_is_meant(standin, ran):
    module = cukiln.jit(f"""namespace a {{ inline namespace v1 {{ template <class T> {K}(T*) {{}} }} }}
namespace b {{ template <class T> {K}(T*) {{}} }}""")
    assert ran(module["a::k"], array("int32")) == "a::v1::k<int>(int*)"
    with pytest.raises(cukiln.NotFoundError, match=r"more than one[^$]*a::v1::k<int>, b::k<int>"):
        module["k<int>"]


def test_fix_for_a_variable_that_would_split_works(standin, ran):
    source = f"""__device__ int count;
namespace ops {{ struct Add {{}}; template <class T, class Op> {K}(T*) {{ ++count; }} }}"""
    x = array("float16")
    with pytest.raises(cukiln.InputError) as caught:
        cukiln.jit(source)["k"].specialize(Op="Add")[1, 1](x)
    names, header = re.search(r"names=(.*), with (<.*>) included", caught.value.fix).groups()
    module = cukiln.jit(f"#include {header}\n{source}", names=eval(names))
    assert ran(module["k"].specialize(Op="Add"), x) == "ops::k<__half, ops::Add>(__half*)"


@pytest.mark.parametrize("change", ["variable", "deletion", "directory"])
def test_other_header_that_nvcc_would_find_is_refused(standin, tmp_path, monkeypatch, change):
    for size in (3, 4):
        (tmp_path / f"{size}/include").mkdir(parents=True)
        (tmp_path / f"{size}/include/size.h").write_text(f"constexpr int SIZE = {size};")
    monkeypatch.chdir(tmp_path / "3")
    monkeypatch.setenv("CPATH", f"include:{tmp_path}/4/include")
    source = "#include <size.h>\ntemplate <class T, int N = SIZE> __global__ void k(T*) {}"
    module = cukiln.jit(source, compiler="nvcc")
    threading.Event().wait(0.05)  # a tick of the file system's clock
    if change == "variable":
        monkeypatch.setenv("CPATH", f"{tmp_path}/4/include")
    elif change == "deletion":
        (tmp_path / "3/include/size.h").unlink()
    else:
        monkeypatch.chdir(tmp_path / "4")
    with pytest.raises(cukiln.CompileError) as caught:
        module["k<int>"]
    assert caught.value.cause == "source-changed"


def test_new_working_directory_alone_is_no_change(standin, tmp_path, monkeypatch):
    module = cukiln.jit(SOURCE, compiler="nvcc")
    monkeypatch.chdir(tmp_path)
    assert module["copy<__half>"].info.name == "copy<__half>"


def test_module_shows_its_templates(standin):
    module = cukiln.jit("__global__ void plain() {} template <class T> __global__ void any(T) {}")
    assert repr(module) == "<cukiln.Module on GPU 0: plain, any>"


def test_custom_op_refuses_a_template_that_no_call_could_complete(standin, torch):
    from cukiln.interop.torch import custom_op

    def define(name, kernel):
        return custom_op(f"templates::{name}", kernel, grid=1, block=1)

    module = cukiln.jit(SOURCE, names=["copy<float>"])
    define("listed", module["copy"])
    define("deduced", module["tiled"])
    with pytest.raises(cukiln.NotFoundError) as caught:
        define("open", module["rows"])
    define("fixed", eval(fix_of(caught.value)))


def test_host_codes_launch_stands_in_only_for_what_nothing_decides(standin, ran):
    module = cukiln.jit("""template <class T, int N = 1> __global__ void with_default(T* x) {}
template <class T, int N> __global__ void without(T* x) {}
int main() { with_default<float, 5><<<1, 1>>>(nullptr); without<float, 5><<<1, 1>>>(nullptr); }""")
    assert ran(module["with_default"], array("float32")) == "with_default<float, 1>(float*)"
    assert ran(module["without"], array("float32")) == "without<float, 5>(float*)"
