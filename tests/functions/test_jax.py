"""A function on JAX's arrays, beside JAX's own operations.

Without a GPU, XLA calls the real handler on its CPU platform, by way of support/xla_host.c.
"""

import ctypes
import struct
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import functions
from support.functions import (
    SIZES,
    define,
    define_both,
    define_energy,
    define_line,
    define_saxpy,
    define_wave,
    like_x,
)
from support.pytorch import capsule_address
from support.tuning import tune_stretch

import cukiln
from cukiln.runtime.native import launcher

jax = pytest.importorskip("jax")
jnp = jax.numpy

STREAM = 0x90
X, W = np.random.default_rng(0).normal(size=(2, 6, 20)).astype("float32")
on_the_standin = pytest.mark.parametrize("place", ["cpu"], indirect=True)


@pytest.fixture(scope="session")
def xla_host(tmp_path_factory):
    path = tmp_path_factory.mktemp("xla") / "xla_host.so"
    source = Path(functions.__file__).with_name("xla_host.c")
    flags = ["-shared", "-fPIC", f"-I{jax.ffi.include_dir()}"]
    subprocess.run(["cc", *flags, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    ctypes.c_void_p.in_dll(library, "handler").value = capsule_address(launcher.xla_handler(), None)
    jax.ffi.register_ffi_target("on_host", jax.ffi.pycapsule(library.handle_on_host))
    return library


@pytest.fixture(autouse=True)
def xla(place, request, monkeypatch):
    """Without a GPU, returns a function that sets what XLA tells the handler."""
    if place == "cuda":
        yield None
        return
    library = request.getfixturevalue("xla_host")

    def pretend(**answers):
        for name, value in answers.items():
            ctypes.c_int.in_dll(library, name).value = value

    pretend(stream=STREAM, device=0, major=0, minor=0)
    monkeypatch.setattr("cukiln.interop.jax.ffi.TARGET", "on_host")
    monkeypatch.setattr("cukiln.interop.jax.PLATFORM", "cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        yield pretend


def own_wave(a, x, w):
    return w * jnp.sin(a * x)


def own_energy(x):
    return (x * x).sum()


def assert_close(actual, expected, tolerance=1e-4):
    def compare(actual, expected):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        values = (np.asarray(each).astype(float) for each in (actual, expected))
        np.testing.assert_allclose(*values, rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, actual, expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_values_match_eagerly_and_jitted(dtype):
    wave, energy, x, w = define_wave(), define_energy(), jnp.array(X, dtype), jnp.array(W, dtype)
    tolerance = 4 * float(jnp.finfo(dtype).eps)
    y = wave(0.5, x, w=w)
    assert isinstance(y, jax.Array)
    assert_close(y, own_wave(0.5, x, w), tolerance)
    assert_close(jax.jit(lambda x, w: wave(0.5, x.T, w.T))(x, w), y.T, 0)
    jitted = jax.jit(energy)
    for _ in range(2):  # the second call may get the first one's memory
        assert_close(jitted(x), own_energy(x.astype("float32")), tolerance)


def test_gradients_match_under_jit_vmap_scan_and_remat():
    def gradients(wave, energy):
        def loss(x, w):
            def step(state, row):
                return wave(0.5, state + row, w), energy(row)

            state, energies = jax.lax.scan(jax.checkpoint(step), jnp.zeros_like(w), x)
            return energy(state) + energies.sum()

        batched = jax.vmap(jax.value_and_grad(loss, argnums=(0, 1)), in_axes=(None, 0))
        return jax.jit(batched)(jnp.array(X), jnp.array(W)), jax.grad(energy)(jnp.array(X))

    assert_close(gradients(define_wave(), define_energy()), gradients(own_wave, own_energy))


def test_long_program_follows_its_buffers_from_call_to_call():
    """On a GPU, XLA captures so many launches in a CUDA graph."""

    def chain(wave, x):
        for _ in range(20):
            x = wave(0.5, x + 1, jnp.cos(x))
        return x

    jitted = jax.jit(partial(chain, define_wave()))
    for x in [*map(jnp.array, X)]:
        assert_close(jitted(x), chain(own_wave, x))


def test_vmap_over_any_axis_and_second_derivatives():
    energy, x = define_energy(), jnp.array(X)
    assert_close(jax.vmap(energy, in_axes=1)(x), (x * x).sum(0))
    assert_close(jax.vmap(jax.vmap(energy))(x), x * x)
    assert_close(
        jax.jacrev(jax.grad(lambda x: energy(x) ** 2))(x[0]),
        jax.hessian(lambda x: own_energy(x) ** 2)(x[0]),
    )


def test_gradients_match_under_shard_map():
    """One device is enough: JAX refuses a gradient that varies over other axes than its input."""
    mesh, rows = jax.sharding.Mesh([jnp.ones(1).device], "rows"), jax.sharding.PartitionSpec("rows")
    whole = jax.sharding.PartitionSpec()

    def gradients(wave):
        sharded = jax.shard_map(
            partial(wave, 0.5), mesh=mesh, in_specs=(rows, whole), out_specs=rows
        )
        return jax.grad(lambda x, w: sharded(x, w).sum(), (0, 1))(jnp.array(X), jnp.array(W))

    assert_close(gradients(define_wave()), gradients(own_wave))


def test_gradient_gets_the_dtype_of_its_input():
    gradient = jax.grad(define_energy())(x := jnp.array(X, "bfloat16"))
    assert_close(gradient, 2 * x, 0)


def test_updated_input_is_returned_and_the_original_stays():
    line, saxpy, x, count = define_line(), define_saxpy(), jnp.array(X), jnp.ones(X.shape, "int32")
    for call in (line, jax.jit(line), jax.vmap(line)):
        assert_close(call(x, count), (2 * x + 3, count + 1))
    assert_close(jax.jit(lambda x: saxpy(2.0, x, x) + x)(x), 4 * x)
    assert_close(saxpy(2.0, None, x), x + 2)
    assert_close((x, count), (X, np.ones(X.shape, "int32")), 0)


def test_each_number_gives_its_own_launch():
    wave, x = define_wave(), jnp.ones(3)
    signs = [np.signbit(wave(a, x, x))[0] for a in (0.0, -0.0, 1, -1.0, np.float32(1))]
    assert signs == [False, True, False, True, False]


def test_empty_array_gives_zeros():
    assert define_energy()(jnp.ones((0, 3))) == 0
    assert define_saxpy()(2.0, None, jnp.ones(0)).shape == (0,)


def test_gradient_that_a_function_cannot_give_is_an_error():
    both, x = define_both(), jnp.array(X)

    def loss(x, constant):
        y, z = jax.jit(both)(x)
        return (y + constant(z)).sum()

    assert_close(jax.grad(loss)(x, jax.lax.stop_gradient), jnp.full_like(x, 2))
    with pytest.raises(cukiln.InputError, match=r"(?s)does not take grad_z.*stop_gradient\(z\)"):
        jax.grad(loss)(x, jnp.negative)
    with pytest.raises(cukiln.InputError, match="has no backward"):
        jax.grad(lambda x: define_both(None)(x)[0].sum())(x)
    with pytest.raises(cukiln.InputError, match="cannot pass the kernel's write"):
        jax.grad(lambda x: define_saxpy()(2.0, None, x).sum())(x)
    forgetful = define_wave(backward=lambda grad_y: {"x": grad_y})
    assert_close(jax.grad(lambda y: forgetful(0.5, y, x).sum())(x), jnp.ones_like(x))
    with pytest.raises(cukiln.InputError, match=r"\['w', 'x'\] are needed"):
        jax.grad(lambda x: forgetful(0.5, x, x).sum())(x)


def test_no_python_runs_when_a_jitted_function_is_called_again():
    wave, x, frames = define_wave(), jnp.array(X), []
    jitted = jax.jit(jax.grad(lambda x: wave(0.5, x, x).sum()))
    expected = jitted(x)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
    try:
        again = jitted(x)
    finally:
        sys.setprofile(None)
    assert_close(again, expected, 0)
    assert frames == []
    assert "callback" not in jitted.lower(x).as_text()


def test_wrong_inputs_are_refused_while_tracing():
    wave, x = define_wave(), jnp.array(X)
    with pytest.raises(cukiln.ArgumentError, match="static_argnums"):
        jax.jit(wave)(0.5, x, x)
    with pytest.raises(cukiln.ArgumentError, match="w is a host array"):
        wave(0.5, x, W)
    with pytest.raises(cukiln.ArgumentError, match=r"\(x\): int32 given"):
        jax.jit(define_both())(x.astype("int32"))
    with pytest.raises(cukiln.ArgumentError, match=r"\(a\): 1e\+300 given"):
        wave(1e300, x, x)
    with pytest.raises(cukiln.LaunchError, match="over the limit"):
        jax.jit(lambda x: define_wave(block=2048)(0.5, x, x))(x)
    captured = define("saxpy", derived={"x": cukiln.Buffer(X.size, "f4"), "n": X.size})
    with pytest.raises(cukiln.ArgumentError, match="make it an input"):
        captured(2.0, x)


def test_wide_output_needs_jax_to_allow_it():
    widen = define("convert", outputs={"y": lambda x: (x.shape, "float64")})
    with pytest.raises(cukiln.InputError, match="jax_enable_x64"):
        widen(jnp.array(X))
    with jax.enable_x64(True):
        assert_close(widen(jnp.array(X)), X.astype("float64"), 0)


def test_host_arrays_are_refused_at_once_or_by_the_handler(monkeypatch):
    monkeypatch.setattr("cukiln.interop.jax.ffi.TARGET", "cukiln_launch")
    monkeypatch.setattr("cukiln.interop.jax.PLATFORM", "gpu")
    both, x = define_both(), jax.device_put(X, jax.devices("cpu")[0])
    with pytest.raises(cukiln.ArgumentError, match="x is a host array"):
        both(x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="was given host arrays"):
        jax.block_until_ready(jax.jit(both)(x))


@on_the_standin
def test_launch_has_xlas_stream_and_buffers_and_every_setting(standin):
    settings = {"shared_bytes": 60_000, "cluster": 2, "programmatic": True, "carveout": 25}
    wave = define_wave(grid=(4, 3), block=(32, 2), cooperative=True, **settings)
    x, w = jnp.array(X), jnp.array(W)
    y = jax.jit(lambda x, w: wave(0.5, x, w))(x, w).block_until_ready()
    launch = standin.launch()
    addresses = [struct.pack("P", array.unsafe_buffer_pointer()) for array in (x, w, y)]
    assert launch["arguments"] == [struct.pack("f", 0.5), *addresses, struct.pack("i", X.size)]
    expected = {"grid": [4, 3, 1], "block": [32, 2, 1], "shared": 60_000, "stream": STREAM}
    expected |= {"cluster": [2, 1, 1], "cooperative": 1, "programmatic": 1, "carveout": 25}
    assert {key: launch[key] for key in expected} == expected


@on_the_standin
def test_accessor_gets_its_address_and_sizes(standin):
    module = cukiln.jit("""#include <torch/extension.h>
template <class T> __global__ void copy(const torch::PackedTensorAccessor32<T, 2> x,
                                        torch::PackedTensorAccessor32<T, 2> y, int n) {}""")
    copy = cukiln.function(module["copy"], outputs={"y": like_x}, mutates=[], **SIZES)
    y = copy(jnp.array(X)).block_until_ready()
    expected = struct.pack("P4i", y.unsafe_buffer_pointer(), 6, 20, 20, 1)
    assert standin.launch()["arguments"][1] == expected


@on_the_standin
def test_compiled_function_outlives_its_module_and_follows_new_code(standin, cache):
    module = cukiln.jit(functions.SOURCE, optimize="tiered")
    both = cukiln.function(module["both"], outputs={"y": like_x, "z": like_x}, **SIZES)
    compiled, x = jax.jit(both).lower(jnp.array(X)).compile(), jnp.array(X)
    module.wait()
    module["both"][1, 1](None, None, None, 0)
    newest = standin.launch()["module"]
    del module, both
    assert_close(compiled(x), (2 * x, 3 * x))
    assert standin.launch()["module"] == newest


@on_the_standin
@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"major": 1}, r"this JAX has 1\.0 \[unsupported-framework\]"),
        ({"minor": 99}, r"this JAX has 0\.99 \[unsupported-framework\]"),
        ({"device": 1}, "was given arrays on GPU 1"),
    ],
)
def test_handler_refuses_what_it_cannot_run(standin, xla, answers, message):
    xla(**answers)
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(define_both()(jnp.array(X)))
    assert standin.launches() == []


@on_the_standin
def test_handler_reports_the_drivers_error(standin):
    both, x = define_both(), jnp.array(X)
    standin.fault = 700
    jax.block_until_ready(both(x))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="CUDA error 700"):
        jax.block_until_ready(both(x))


@on_the_standin
def test_handler_refuses_a_launch_that_was_not_traced_here(standin, monkeypatch):
    from cukiln.interop.jax import ffi

    freeze = ffi.freeze
    for damage in (
        lambda launch: b"",
        lambda launch: bytes(8) + launch[8:],
        lambda launch: launch[:-1],
        lambda launch: launch + b"!",
        lambda launch: launch[:-4] + struct.pack("I", 3),  # a buffer that the call lacks
        lambda launch: launch[:-8] + struct.pack("2I", 1, 0),  # an address past its argument
    ):
        monkeypatch.setattr(ffi, "freeze", lambda *call, damage=damage: damage(freeze(*call)))
        with pytest.raises(jax.errors.JaxRuntimeError, match="has not traced"):
            jax.block_until_ready(define_both()(jnp.array(X)))
    assert standin.launches() == []


def define_stretch(**arguments):
    tuned = tune_stretch(key=lambda n: n, **arguments)
    return cukiln.function(tuned, derived={"n": lambda x: x.size}, outputs={"y": like_x})


def test_tuned_kernel_searches_on_real_arrays_and_not_while_tracing(cache):
    stretch, x = define_stretch(expect=lambda x: {"y": 3 * x}), jnp.array(X, "bfloat16")
    with pytest.raises(cukiln.TuningError, match="cannot search while JAX is tracing"):
        jax.jit(stretch)(x)
    assert_close(stretch(x), 3 * x, 0.01)
    assert_close(jax.jit(lambda x: stretch(x.T))(x), 3 * x.T, 0.01)


def test_nearest_winner_serves_a_trace(cache):
    stretch, x = define_stretch(nearest=True), jnp.array(X)
    stretch(x)
    with pytest.warns(cukiln.FallbackWarning, match="the one for 120 is used while JAX is tracing"):
        assert_close(jax.jit(stretch)(x[:2]), 3 * x[:2])


@on_the_standin
def test_call_that_was_compiled_before_is_sanitized(standin):
    both = jax.jit(define_both())
    jax.block_until_ready(both(X))
    with cukiln.sanitize():
        jax.block_until_ready(both(X))
    plain, twin = standin.launches()
    assert twin["module"] != plain["module"] and twin["stream"] == STREAM
