"""Compiling and loading through the drop-in, with the real compilers and a stand-in driver."""

import io
import pickle
import subprocess
import sys

import pytest
from support import fake_cupy
from support.fake_cupy import CompileException, CUDADriverError

import cukiln
from cukiln.interop.cupy import RawKernel, RawModule, modules

KERNEL = 'extern "C" __global__ void k(float* x) { x[0] *= x[1]; }\n'
SIZED = "__device__ char sized[SIZE];\n" + KERNEL
TEMPLATES = """
namespace ns { template <class T> __global__ void fill(T* x, T v) { *x = v; } __device__ int n; }
template <int N> __device__ char table[N];
__constant__ float _weights[4] = {1};
__global__ void plain(int* x) { *x = _weights[*x]; }
"""
HUNGRY = """extern "C" __global__ void hungry(float* x) {
  float v[60];
  _Pragma("unroll") for (int i = 0; i < 60; i++) v[i] = ((volatile float*)x)[i];
  _Pragma("unroll") for (int i = 0; i < 60; i++) ((volatile float*)x)[i] = v[59 - i] * v[i];
}"""


def size_in(code, *options, **settings):
    return RawModule(code=code, options=options, **settings).get_global("sized").mem.size


def build_of(*options, code=KERNEL, **settings):
    return RawModule(code=code, options=options, **settings).module._module.build


def test_nothing_is_imported_or_compiled_until_use():
    script = (
        "import sys; sys.modules['cupy'] = None; import cukiln.interop.cupy as raw\n"
        "kernel = raw.RawKernel('not C++', 'k')\n"
        "try: kernel.compile()\n"
        "except ImportError as error: print(error.cause)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cupy-missing\n"


def test_properties_are_cupys_and_read_only():
    kernel = RawKernel(KERNEL, "k", ("-DA",), "nvcc", enable_cooperative_groups=True)
    assert (kernel.code, kernel.name, kernel.__name__, kernel.file_path) == (KERNEL, "k", "k", None)
    assert (kernel.options, kernel.backend) == (("-DA",), "nvcc")
    assert kernel.enable_cooperative_groups
    assert RawModule(code=KERNEL, name_expressions=["k"]).name_expressions == ("k",)
    for name in ("code", "name", "options", "num_regs"):
        with pytest.raises(AttributeError):
            setattr(kernel, name, 1)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (TypeError, {}),
        (TypeError, {"code": KERNEL, "path": "k.ptx"}),
        (TypeError, {"code": KERNEL.encode()}),
        (TypeError, {"code": KERNEL, "options": "-DA"}),
        (ValueError, {"code": KERNEL, "backend": "clang"}),
        (ValueError, {"code": KERNEL, "backend": "nvcc", "jitify": True}),
        (ValueError, {"path": "k.ptx", "jitify": True}),
        (ValueError, {"path": "k.ptx", "name_expressions": ["k"]}),
    ],
)
def test_wrong_constructor_arguments_raise_what_cupy_does(kind, settings):
    with pytest.raises(kind) as caught:
        RawModule(**settings)
    assert isinstance(caught.value, cukiln.Error)


def test_each_device_loads_once_and_equal_modules_share(cupy, standin):
    kernel = RawKernel(KERNEL, "k")
    for cupy.device in (1, 0, 1):
        kernel((1,), (1,), (cupy.ndarray(device=cupy.device),))
        RawModule(code=KERNEL).get_function("k")((1,), (1,), (None,))
    calls = [call.get("device", call["call"]) for call in standin.calls()]
    assert calls == ["load", 1, 1, "load", 0, 0, 1, 1]


def test_cupys_own_options_are_implied(cupy):
    assert "mul.ftz.f32" in build_of().ptx
    assert "mul.f32" in build_of("--ftz=false").ptx
    code = "int half(int n) { return n / 2; }\n#define SIZE (__cplusplus / 100 % 100)\n" + SIZED
    assert [size_in(code), size_in(code, "-std=c++14"), size_in(code, "--std", "c++20")] == [
        17,
        14,
        20,
    ]


def test_defines_follow_the_compilers_rules(cupy):
    assert (
        size_in(SIZED, "-D", "SIZE=3") == size_in(SIZED, "-D SIZE=2", "--define-macro=SIZE=3") == 3
    )
    assert size_in("#define SIZE 5\n" + SIZED, "-DSIZE=3") == 5
    assert size_in("#undef SIZE\n#define SIZE 6\n" + SIZED, "-DSIZE=3") == 6
    assert size_in("#ifndef SIZE\n#define SIZE 7\n#endif\n" + SIZED, "-DSIZE=3", "-USIZE") == 7
    assert size_in("typedef long int64_t; typedef unsigned long size_t;" + SIZED, "-DSIZE=8") == 8


def test_target_is_the_gpus_own_with_the_suffix_asked_for(cupy):
    assert build_of("-arch", "sm_90a", "--pch").target == "sm_90a"
    with pytest.warns(cukiln.FallbackWarning, match="sm_90, .* not for compute_70"):
        assert build_of("--gpu-architecture=compute_70").target == "sm_90"


@pytest.mark.parametrize("option", ["-dc", "--relocatable-device-code=true"])
def test_kernels_may_launch_kernels(cupy, option):
    code = KERNEL + 'extern "C" __global__ void parent(float* x) { k<<<1, 1>>>(x); }'
    build = build_of(option, code=code)
    assert (sorted(build.kernels), build.variables) == (["k", "parent"], {})
    with pytest.raises(CompileException):
        build_of("-rdc=false", code=code)


def test_cupys_headers_come_first_and_the_working_directory_only_with_jitify(
    cupy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine/cub").mkdir(parents=True)
    for name, size in {"mine/cub/release.h": 4, "mine/size.h": 5, "size.h": 6}.items():
        (tmp_path / name).write_text(f"#define RELEASE {size}")
    sized = "#define SIZE RELEASE\n" + SIZED
    assert size_in("#include <cub/release.h>\n" + sized, "-Imine") == 3
    assert size_in('#include "size.h"\n' + sized, "-I", "mine") == 5
    assert size_in(sized, "-include", "size.h") == 6
    assert size_in('#include "size.h"\nstatic_assert(BY_JITIFY);\n' + sized, jitify=True) == 6


def test_empty_source_and_a_name_in_bytes_are_taken(cupy):
    RawModule(code="").compile()
    module = RawModule(code='extern "C" __global__ void k() {}').module
    assert module.get_function(b"k") is module.get_function("k")


def test_cucomplex_is_translated(cupy):
    code = '#include <cuComplex.h>\nextern "C" __global__ void k(cuFloatComplex z) {}'
    (parameter,) = build_of(code=code, translate_cucomplex=True).kernels["k"].parameters
    assert parameter.dtype == "complex64"


@pytest.mark.parametrize("backend", ["nvrtc", "nvcc"])
def test_another_cupys_headers_are_compiled_again(cupy, tmp_path, backend):
    code = "#include <cub/release.h>\n#define SIZE (RELEASE + A + B)\n" + SIZED
    options = ("-DA=1,B=1",) if backend == "nvcc" else ("-DA", "-DB")
    assert size_in(code, *options, backend=backend) == 5
    cupy.__file__ = str(fake_cupy.install_headers(tmp_path) / "__init__.py")
    (tmp_path / "_core/include/cupy/_cccl/cub/cub/release.h").write_text("#define RELEASE 4")
    modules._cached_modules.clear()
    assert size_in(code, *options, backend=backend) == 6


def test_edited_header_is_recompiled(cupy, standin, tmp_path):
    header, settings = tmp_path / "size.h", {"options": (f"-I{tmp_path}",)}
    header.write_text("#define SIZE 3")
    old = RawModule(code="#include <size.h>\n" + SIZED, **settings)
    assert old.module is RawModule(code=old.code, **settings).module
    header.write_text("#define SIZE 4")
    assert RawModule(code=old.code, **settings).get_global("sized").mem.size == 4
    assert old.get_global("sized").mem.size == 3
    old.compile()
    assert old.get_global("sized").mem.size == 4


def test_kernels_and_variables_go_by_expression_or_symbol(cupy):
    module = RawModule(code=TEMPLATES, name_expressions=["ns::fill< float >", "&table<3>"])
    fill = module.get_function("ns::fill< float >")
    assert fill.name == module.module.mapping["ns::fill< float >"] == "_ZN2ns4fillIfEEvPT_S1_"
    assert module.get_function(fill.name).kernel is fill.kernel
    assert module.get_function("_Z5plainPi").kernel is module.get_function("plain").kernel
    names = "_weights", "_ZN2ns1nE", "ns::n", "&table<3>"
    assert [module.get_global(name).mem.size for name in names] == [16, 4, 4, 3]
    for find in (module.get_function, module.get_global):
        with pytest.raises(CUDADriverError, match="CUDA_ERROR_NOT_FOUND") as caught:
            find("ns::fill<int>")
        assert (caught.value.status, type(caught.value).__name__) == (500, "NotFoundError")


def test_global_keeps_its_module_loaded(cupy, standin):
    pointer = RawModule(code=TEMPLATES).get_global("_weights")
    modules._cached_modules.clear()
    loaded = standin.settled_modules()
    del pointer
    assert standin.settled_modules() == loaded - 1


def test_compile_error_is_cupys_and_ours_and_pickles(cupy):
    with pytest.raises(CompileException) as caught:
        RawKernel("\nint broken = missing;", "k", ("-DA",)).compile()
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, cukiln.CompileError)
        assert isinstance(error, CompileException)
        assert (error.diagnostics[0].line, error.options) == (2, ("-DA",))
        assert "[compile-error]" in error.get_message() == str(error)
    for options in (("--no-such-option",), ("-Ione", "two")):
        with pytest.raises(CompileException, match="invalid-option"):
            RawKernel(KERNEL, "k", options).compile()


def test_errors_have_the_classes_and_words_that_cupys_programs_look_for(cupy):
    with pytest.raises(fake_cupy.JitifyException):
        RawKernel("int broken = missing;", "k", jitify=True).compile()
    with pytest.raises(CUDADriverError, match="named symbol not found"):
        RawModule(code="template <class T> __global__ void k() {}").get_function("k<int>")


def test_log_is_written_on_a_hit_too(cupy):
    for _ in range(2):
        RawKernel(KERNEL, "k", ("-Xptxas", "-v")).compile(log_stream=(log := io.StringIO()))
        assert "registers" in log.getvalue()


def test_pickle_holds_the_recipe_alone(cupy, standin):
    module = RawModule(code=TEMPLATES, name_expressions=["ns::fill<int>"])
    saved = pickle.dumps((module, module.get_function("ns::fill<int>")))
    modules._cached_modules.clear()
    module, kernel = pickle.loads(saved)
    kernel((1,), (1,), (None, 7))
    assert standin.launch()["arguments"][1] == b"\7\0\0\0"
    assert kernel.kernel.module is module.module


def test_pickle_from_the_first_release_is_read(cupy, standin):
    saved = pickle.dumps(RawKernel(KERNEL, "k"), protocol=0)
    assert b"\nRawProgram\n" in saved
    pickle.loads(saved.replace(b"\nRawProgram\n", b"\nProgram\n"))((1,), (1,), (None,))
    assert standin.launch()["kernel"] == "k"


def test_two_attributes_can_be_set(cupy, standin):
    kernel = RawKernel(KERNEL, "k")
    kernel.preferred_shared_memory_carveout, kernel.max_dynamic_shared_size_bytes = 50, 100_000
    kernel((1,), (1,), (None,), shared_mem=60_000)
    assert standin.launch()["carveout"] == 50
    with pytest.raises(CUDADriverError):
        kernel.max_dynamic_shared_size_bytes = 300_000


def test_options_act_on_ptx_or_are_refused(cupy, tmp_path):
    build = cukiln.compile(HUNGRY, "sm_90")
    (ptx := tmp_path / "k.ptx").write_text(build.ptx)
    (cubin := tmp_path / "k.cubin").write_bytes(build.cubin)
    limited = RawModule(path=str(ptx), options=("--maxrregcount=32",))
    kernel = limited.get_function("hungry")
    assert kernel.num_regs <= 32 < RawModule(path=str(ptx)).get_function("hungry").num_regs
    assert (limited.options, limited.file_path, limited.code) == (kernel.options, str(ptx), None)
    assert kernel.options == ("--maxrregcount=32",)
    for path, option in ((ptx, "--use_fast_math"), (cubin, "--maxrregcount=32")):
        with pytest.raises(ValueError, match=option):
            RawModule(path=path, options=(option,)).compile()


def test_file_is_loaded_again_once_it_has_changed(cupy, tmp_path):
    path = tmp_path / "k.cubin"
    with pytest.raises(CUDADriverError, match="CUDA_ERROR_FILE_NOT_FOUND"):
        RawModule(path=path).compile()
    for size in (3, 4):
        path.write_bytes(cukiln.compile(SIZED, "sm_90", defines={"SIZE": size}).cubin)
        assert RawModule(path=path).get_global("sized").mem.size == size
        assert RawModule(path=path).module is RawModule(path=path).module
