"""What a function's definition means, and its mistakes. The arrays here are buffers."""

import copy
import inspect
import math
import struct
import sys

import numpy as np
import pytest
from support import fake_cupy
from support.functions import (
    SIZES,
    SOURCE,
    define,
    define_both,
    define_energy,
    define_line,
    define_saxpy,
    define_wave,
    like_x,
)
from support.processes import python

import cukiln
from cukiln.memo import MOST_REMEMBERED

X = np.linspace(-2, 2, 150).reshape(10, 15)


def buffer(values=X, dtype="float32"):
    return cukiln.Buffer.from_numpy(np.asarray(values, dtype))


@pytest.fixture
def cupy(place, monkeypatch):
    if place == "cuda":
        return pytest.importorskip("cupy")
    return pytest.skip("the stand-in for CuPy holds no values")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_template_serves_each_dtype_and_outputs_follow(place, dtype):
    x = X.astype(dtype)
    y = define_wave()(0.5, buffer(x, dtype), w=buffer(x, dtype))
    assert (type(y), y.shape, y.dtype) == (cukiln.Buffer, X.shape, dtype)
    np.testing.assert_allclose(y.numpy(), x * np.sin(0.5 * x), rtol=4 * np.finfo(dtype).eps)
    total = define_energy()(buffer(x, dtype))
    assert (total.shape, total.dtype) == ((), np.promote_types(dtype, "float32"))
    assert total.numpy() == pytest.approx((X**2).sum(), rel=1e-3)


def test_outputs_come_before_the_updated_inputs(place):
    count = buffer(np.ones(150), "int32")
    y, updated = define_line()(buffer(), count)
    np.testing.assert_allclose(y.numpy(), 2 * X + 3, atol=1e-6)
    assert updated is count and (count.numpy() == 2).all()
    assert define_saxpy()(2.0, None, y) is y
    np.testing.assert_allclose(y.numpy(), 2 * X + 5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["int32", np.int32, np.dtype("int32")], ids=repr)
def test_dtype_of_an_output_can_decide_a_template(place, dtype):
    y = define("convert", outputs={"y": lambda x: (x.shape, dtype)})(buffer())
    np.testing.assert_array_equal(y.numpy(), X.astype("int32"), strict=True)


def test_cupy_arrays_run_eagerly_and_views_are_copied(cupy):
    x = cupy.asarray(X, "float32")
    y = define_wave()(0.5, x.T, x.T)
    assert type(y) is cupy.ndarray
    cupy.testing.assert_allclose(y, (x * cupy.sin(0.5 * x)).T, rtol=1e-5)
    assert float(define_energy()(x)) == pytest.approx((X**2).sum(), rel=1e-5)
    whole = cupy.ones((4, 6), "float32")
    define_saxpy()(2.0, None, whole[:, ::2])
    assert whole.tolist() == [[3, 1] * 3] * 4


def test_cupy_allocates_and_its_current_stream_is_used(standin, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", cupy := fake_cupy.make(tmp_path))
    cupy.stream = 0x50
    total = define_energy()(cupy.ndarray("float16", (3, 5)))
    assert (type(total), total.shape, total.dtype) == (cupy.ndarray, (), "float32")
    launch = standin.launch()
    addresses = [struct.unpack("P", argument)[0] for argument in launch["arguments"][:4]]
    assert addresses == [0x1000, fake_cupy.EMPTY, fake_cupy.ZEROS, fake_cupy.ZEROS]
    assert launch["stream"] == 0x50
    with pytest.raises(cukiln.ArgumentError, match="x is CuPy's, and w is cukiln's"):
        define_wave()(0.5, cupy.ndarray(), buffer())


def test_template_from_a_bundle(standin, tmp_path):
    (tmp_path / "cukiln.toml").write_text(
        f'targets = "sm_90"\n[modules.all]\nsource = "{SOURCE}"\n'
        'names = ["energy<__half>", "energy<double>"]'
    )
    cukiln.build(tmp_path, output=tmp_path / "all.kiln")
    allocated = {"outputs": {"total": ()}, "scratch": {"squares": like_x, "calls": like_x}}
    energy = cukiln.function(cukiln.load(tmp_path / "all.kiln")["energy"], **SIZES, **allocated)
    assert [energy(buffer(X, dtype)).dtype for dtype in ("f2", "f8")] == ["f4", "f8"]
    with pytest.raises(cukiln.NotFoundError, match="energy<float>"):
        energy(buffer())


def test_overloads_and_a_default_type_follow_the_call(standin):
    module = cukiln.jit("""
__global__ void twice(const float* x, float* y, int n) {}
__global__ void twice(const int* x, long long* y, int n) {}
__global__ void twice(int other) {}
template <class T = float> __global__ void copy(const T x[], T y[], size_t n) {}""")
    twice, copy = (
        cukiln.function(module[name], outputs={"y": like_x}, **SIZES) for name in ("twice", "copy")
    )
    assert [twice(buffer(X, dtype)).dtype for dtype in ("f4", "i4")] == ["f4", "i8"]
    assert copy(buffer(X, "i2")).dtype == "i2"


def test_int_that_decides_a_type_decides_it_at_each_call(standin):
    module = cukiln.jit("template <class I> __global__ void tag(const float* x, I with, I* y) {}")
    tag = cukiln.function(module["tag"], outputs={"y": 1}, grid=1, block=1)
    dtypes = [tag(buffer(), number).dtype for number in (1, 2**31, -(2**31), 2**63, 0.5)]
    assert dtypes == ["int32", "int64", "int32", "uint64", "float64"]


def test_rules_see_layouts_and_run_once_for_each(standin):
    seen = []

    def shared_bytes(x, y, n):
        seen.append((x.shape, x.ndim, x.size, str(x.dtype), y.dtype == np.float32))
        return n * x.dtype.itemsize

    wave, x, wide = define_wave(shared_bytes=shared_bytes), buffer(), buffer(X[0], "f8")
    for a, array in enumerate([x, x, wide, x]):
        wave(float(a), array, array)
    assert seen == [((10, 15), 2, 150, "float32", True), ((15,), 1, 15, "float64", False)]
    launches = [(each["grid"][0], each["shared"]) for each in standin.launches()]
    assert launches == [(3, 600), (3, 600), (1, 120), (3, 600)]


def test_number_that_a_rule_names_is_part_of_what_is_remembered(standin):
    calls = []
    wave, x = define_wave(grid=lambda a: calls.append(a) or a), buffer()
    for a in (*range(1, MOST_REMEMBERED + 2), MOST_REMEMBERED + 1, 1):
        wave(a, x, x)
    assert [each["grid"][0] for each in standin.launches()[:3]] == [1, 2, 3]
    assert calls[-3:] == [MOST_REMEMBERED, MOST_REMEMBERED + 1, 1]  # the first was forgotten


def test_rule_cannot_see_values_and_its_error_names_it(standin):
    with pytest.raises(AttributeError, match="size and dtype, and not its numel") as caught:
        define_wave(derived={"n": lambda x: x.numel()})(0.5, buffer(), buffer())
    assert caught.value.__notes__ == ["In the rule for n of wave, with x=float32[10, 15]"]


def test_empty_array_launches_nothing(standin):
    assert define_energy()(buffer([])).numpy() == 0
    assert standin.launches() == []


def test_it_looks_like_a_function(standin):
    wave = define_wave()
    assert (wave.__name__, str(inspect.signature(wave))) == ("wave", "(a, x, w)")
    assert repr(define_line()) == "<cukiln.Function line(x, count) -> y, count>"
    assert copy.deepcopy(wave) is wave


def test_defining_and_calling_import_no_framework(standin):
    code = f"""
import sys, cukiln, pathlib
kernel = cukiln.jit(pathlib.Path({str(SOURCE)!r}))["both"]
both = cukiln.function(kernel, derived={{"n": 1}}, outputs={{"y": 1, "z": 1}}, grid=1, block=1,
                       backward=lambda grad_y: {{"x": grad_y}}, name="tests::both")
both(cukiln.Buffer(1, "float32"))
print({{"torch", "jax", "cupy"}} & sys.modules.keys())"""
    result = python(code, LD_LIBRARY_PATH=str(standin.path.parent))
    assert result.stdout == "set()\n", result.stderr


@pytest.mark.parametrize(
    ("inputs", "by_name", "message"),
    [
        ((0.5, X, X), {}, "x is a host array"),
        ((0.5, "x", [1.0]), {}, "w is a host array"),
        ((0.5, "x", 3), {}, "w is an int, and no array"),
        (("x", "x", "x"), {}, "a is an array of cukiln, and the kernel takes T a"),
        ((None, "x", "x"), {}, "a is a NoneType"),
        ((0.5, None, None), {}, "every array is None"),
        ((0.5, "x"), {}, r"takes the inputs \(a, x, w\)"),
        ((0.5, "x", "x"), {"n": 3}, "3 by position, n="),
        ((0.5, "x"), {"x": None}, "2 by position, x="),
    ],
)
def test_wrong_inputs_are_refused(standin, inputs, by_name, message):
    inputs = [buffer() if isinstance(value, str) else value for value in inputs]
    with pytest.raises(cukiln.ArgumentError, match=message):
        define_wave()(*inputs, **by_name)
    assert standin.launches() == []


def test_wrong_dtypes_are_refused(standin):
    with pytest.raises(cukiln.ArgumentError, match=r"\(x\): float64 given"):
        define_both()(buffer(X, "f8"))
    with pytest.raises(cukiln.Error, match="x makes it float32 but w makes it float64"):
        define_wave()(0.5, buffer(), buffer(X, "f8"))


@pytest.mark.parametrize(
    "shape",
    [2.5, (3, -1), None, "float32", ((3,), "float31"), np.float32(2), np.zeros((), int)],
    ids=repr,
)
def test_rule_that_gives_no_shape_is_refused(standin, shape):
    with pytest.raises(cukiln.InputError, match="The rule for y gave"):
        define_wave(outputs={"y": shape})(0.5, buffer(), buffer())


def test_void_output_needs_a_dtype(standin):
    kernel = cukiln.jit("__global__ void raw(const float* x, void* y, int n) {}")["raw"]
    assert cukiln.function(kernel, outputs={"y": lambda x: x}, **SIZES)(buffer()).dtype == "f4"
    with pytest.raises(cukiln.InputError, match=r"not enough for void\* y"):
        cukiln.function(kernel, outputs={"y": like_x}, **SIZES)(buffer())


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        ("both", {"outputs": {"y": 1}}, r"z is not const.*\n(.*\n)*.*mutates=\['z'\]"),
        ("both", {"outputs": {"y": 1}, "scratch": {"y": 1}}, "'y' cannot be named as scratch"),
        ("both", {"outputs": {"y": 1, "z": 1}, "zeroed": "x"}, "'x' cannot be named as zeroed"),
        ("both", {"outputs": {"y": 1, "z": 1}, "zeroed": True}, "zeroed= is no list"),
        ("both", {"scratch": {"y": 1, "z": 1}}, "no output and mutates nothing"),
        ("both", {"outputs": {"y": 1, "z": 1}, "backward": {}}, "backward is no function"),
        ("both", {"outputs": {"y": 1}, "scratch": {"z": 1}, "backward": lambda z: z}, "takes z"),
        ("both", {"derived": {"x": None, "n": 1}, "outputs": {"y": 1, "z": 1}}, "takes no array"),
        ("both", {"name": "both"}, "not namespace::op"),
        ("both", {"stream": 0}, "'stream' cannot be named as a setting"),
        ("line", {}, "cannot take Line by"),
        ("wave", {"outputs": {"yy": 1}}, "use 'y'"),
    ],
)
def test_mistakes_are_refused_at_the_definition(standin, kernel, arguments, message):
    with pytest.raises(cukiln.InputError, match=message):
        define(kernel, **arguments)


@pytest.mark.parametrize(
    ("preamble", "parameters"),
    [
        ("using In = const float*; typedef float* Out;", "const T* x, In w, Out y, size_t n"),
        ("template <class T> using P = T*;", "P<const T> x, P<const T> w, P<T> y, int n"),
        ("#define CONST const\n#define R __restrict__", "CONST T* R x, T const w[], T* R y, int n"),
        ("", "const T* x,\n#ifdef BIAS\nconst T* bias,\n#endif\nconst T* w, T* y, int n"),
    ],
)
def test_template_is_read_as_the_compiler_reads_it(standin, preamble, parameters):
    module = cukiln.jit(f"{preamble}\ntemplate <class T> __global__ void mix({parameters}) {{}}")
    y = cukiln.function(module["mix"], outputs={"y": like_x}, **SIZES)(buffer(), buffer())
    assert y.dtype == "float32"
    assert standin.launch()["arguments"][2] == struct.pack("P", y.address)


def test_specialisation_may_name_its_parameters_differently(standin):
    module = cukiln.jit("""template <class T> __global__ void copy(const T* x, T* y, int n) {}
template <> __global__ void copy<double>(const double* x, double* out, int n) {}""")
    copy = cukiln.function(module["copy"], outputs={"y": like_x}, **SIZES)
    assert [copy(buffer(X, dtype)).dtype for dtype in ("f4", "f8")] == ["f4", "f8"]


def test_struct_of_a_template_must_be_derived(standin):
    source = "template <class T> struct P { T a; }; template <class T> __global__ void k(T* x, P<T> p) {}"
    with pytest.raises(cukiln.InputError, match="cannot take P<T> p"):
        cukiln.function(cukiln.jit(source)["k"], grid=1, block=1)


def test_output_that_no_input_decides_asks_for_a_dtype(standin):
    with pytest.raises(
        cukiln.ArgumentError, match="have the rule for y return a shape and a dtype"
    ):
        define("convert", outputs={"y": like_x})(buffer())


def test_zeros_of_either_sign_are_told_apart(standin):
    wave = define_wave(grid=lambda a: 2 + int(math.copysign(1, a)))
    wave(0.0, buffer(), buffer()), wave(-0.0, buffer(), buffer())
    assert [launch["grid"][0] for launch in standin.launches()] == [3, 1]


def test_dtype_of_an_earlier_output_is_known_or_an_error(standin):
    sized = {"y": like_x, "z": lambda y: y.dtype.itemsize}
    assert define("both", outputs=sized)(buffer())[1].shape == (4,)
    scratch = {"squares": like_x, "calls": lambda squares: int(squares.dtype == "float32")}
    with pytest.raises(ValueError, match="decides this dtype only once"):
        define("energy", outputs={"total": ()}, scratch=scratch)(buffer())


def test_workspace_from_a_rule_is_refused_since_calls_would_share_it(standin):
    derived = {"n": 1, "z": lambda x: cukiln.Buffer(x.shape, "float32")}
    with pytest.raises(cukiln.InputError, match="give its shape in scratch="):
        define("both", derived=derived, outputs={"y": like_x})(buffer())
