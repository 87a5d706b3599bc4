import threading

import pytest
from support.processes import python
from support.sources import PROBE, SLOW, SPILLER, tree, value_of
from support.toolkits import touch

import cukiln
from cukiln.loader import tiers
from cukiln.runtime.launch.kernel import function_handle

CODE = f"#define VALUE 1\n{PROBE}"


@pytest.fixture
def gate(monkeypatch, standin, cache):
    """Holds the full build back until it is set."""
    event, build_module = threading.Event(), tiers.build_module
    monkeypatch.setattr(
        tiers, "build_module", lambda request: event.wait() and build_module(request)
    )
    yield event
    event.set()


def test_quick_build_is_its_own_entry(cache):
    full, quick = (cukiln.compile(SPILLER, "sm_90", optimize=tier) for tier in ("full", "quick"))
    assert (quick.cached, quick.ptx != full.ptx) == (False, True)


@pytest.mark.parametrize("settings", [
    {"optimize": "tiered"}, {"optimize": "fast"}, {"optimize": "quick", "debug": True}, {"optimise": "quick"},
])  # fmt: skip
def test_what_cannot_be_applied_is_refused(settings):
    with pytest.raises(cukiln.InputError):
        cukiln.compile(CODE, "sm_90", **settings)


def test_existing_launch_moves_over_and_the_old_code_stays_loaded(standin, gate):
    module = cukiln.jit(CODE, optimize="tiered")
    launch = module["probe"].configure(1, 1, shared_bytes=100_000)
    before = function_handle(module["probe"])
    assert (module.tier, module.wait(0.01)) == ("quick", False)
    loaded = standin.settled_modules()
    gate.set()
    assert (module.wait(), module.tier) == (True, "full")
    launch(None)
    assert function_handle(module["probe"]) != before
    assert len(standin.launches()) == 1
    assert standin.modules == loaded + 1


def test_next_start_loads_the_full_build_at_once(standin, cache, compiles):
    cukiln.jit(CODE, optimize="tiered").wait()
    assert cukiln.jit(CODE, optimize="tiered").tier == "full"
    assert [job.spec.quick for job in compiles] == [True, False]


@pytest.mark.parametrize("code", [
    "__device__ int count; __global__ void k() { ++count; }",
    "__constant__ int count; __global__ void k(int* p) { *p = count; }",
    "__global__ void k(int* p) { static int count; *p = ++count; }",
])  # fmt: skip
def test_module_with_state_is_not_swapped_and_says_so(standin, cache, code):
    with pytest.warns(cukiln.FallbackWarning, match="would reset .*count"):
        module = cukiln.jit(code, optimize="tiered")
    assert (module.wait(), module.tier) == (False, "quick")
    assert cukiln.jit(code, optimize="tiered").tier == "full"


def test_literals_and_constants_are_no_state(standin, cache):
    code = """#include <cuda/std/utility>
    constexpr int N = 4;
    __global__ void k(float* p) { const int t[] = {1, 5, 7, 9}; printf("%d", t[int(*p) % N]); *p = sinf(*p); }"""
    assert cukiln.jit(code, optimize="tiered").wait()


def test_failed_full_build_is_reported(gate):
    module = cukiln.jit(SPILLER, optimize="tiered", max_spill_bytes=0)
    with (
        pytest.warns(cukiln.FallbackWarning, match="over-budget"),
        pytest.raises(cukiln.CompileError),
    ):
        gate.set() or module.wait()
    assert module.tier == "quick"


def test_full_build_has_the_headers_that_the_quick_one_had(tmp_path, gate):
    tree(tmp_path, {"k.cu": f'#include "v.h"\n{PROBE}', "v.h": "#define VALUE 1"})
    module = cukiln.jit(tmp_path / "k.cu", optimize="tiered")
    touch(tmp_path / "v.h", "#define VALUE 2")
    gate.set()
    assert module.wait()
    assert value_of(module.build) == 1


def test_short_script_drops_its_unfinished_build_and_leaves_nothing(tmp_path, standin, cache):
    """The full build would outlast the test's own time limit."""
    (scratch := tmp_path / "scratch").mkdir()
    header = touch(tmp_path / "a.h")  # which gives it scratch files
    result = python(f"""
        import os, pathlib, time, cukiln
        sizes = {{"STATE_DIM": 48, "HIDDEN": 352, "NUM_ACTIONS": 5}}
        module = cukiln.jit(pathlib.Path({str(SLOW)!r}), defines=sizes, optimize="tiered", options=["-include", {str(header)!r}])
        while not os.listdir(os.environ["TMPDIR"]):
            time.sleep(0.01)
        print(module.tier)
    """, LD_LIBRARY_PATH=standin.path.parent, TMPDIR=scratch)  # fmt: skip
    assert (result.returncode, result.stdout, result.stderr) == (0, "quick\n", "")
    assert (list(scratch.iterdir()), len(list(cache.glob("v1/entries/*/*")))) == ([], 1)


def test_kernel_with_a_generated_symbol_is_switched(standin, cache):
    code = "namespace { __global__ void k(int* p) { *p = 1; } }"
    assert cukiln.jit(code, compiler="nvcc", optimize="tiered").wait()


def test_variant_that_fails_in_full_gives_way_at_the_next_start(gate):
    code = SPILLER.replace("(1024, 2)", "(THREADS, 2)")
    variants = [
        cukiln.Variant("wide", {"THREADS": 1024}),
        cukiln.Variant("narrow", {"THREADS": 128}),
    ]
    settings = {"optimize": "tiered", "variants": variants, "fallback": True, "max_spill_bytes": 0}
    with pytest.warns(cukiln.FallbackWarning):
        module = cukiln.jit(code, **settings)
        with pytest.raises(cukiln.CompileError, match="fell back to variant narrow"):
            gate.set() or module.wait()
        module = cukiln.jit(code, **settings)
    assert (module.variant, module.tier) == ("narrow", "full")
