"""A function on PyTorch's tensors, beside PyTorch's own operations."""

import copy
import io

import numpy as np
import pytest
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
from support.pytorch import host_tensors_as_cuda, require_torch
from support.tuning import tune, tune_stretch

import cukiln


@pytest.fixture
def torch(place):
    require_torch()
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    if place == "cuda":
        yield torch
    else:
        with host_tensors_as_cuda(), torch.compiler.set_stance(force_backend="aot_eager"):
            yield torch


@pytest.fixture
def randn(torch, place):
    def make(*shape, dtype=torch.float32, grad=False):
        return torch.randn(*shape, dtype=dtype, device=place, requires_grad=grad)

    return make


def own_wave(a, x, w):
    return w * (a * x).sin()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_values_match_for_each_dtype(torch, randn, dtype):
    x, w = randn(2, 7, 30, dtype=getattr(torch, dtype))
    expected = own_wave(0.5, x.double(), w.double()).to(x.dtype)
    wave = define_wave()
    torch.testing.assert_close(wave(0.5, x, w), expected)
    torch.testing.assert_close(wave(w=w.T, a=0.5, x=x.T), expected.T)
    torch.testing.assert_close(wave(np.float32(0.5), x, w), expected)
    with torch.inference_mode():
        torch.testing.assert_close(wave.torch_op(0.5, x, w), expected)
    wide = torch.promote_types(x.dtype, torch.float32)
    torch.testing.assert_close(define_energy()(x), (x * x).sum(dtype=wide))


def test_gradcheck_and_opcheck_pass(torch, randn):
    x, w = (randn(5, 3, dtype=torch.float64, grad=True) for _ in "xw")
    wave, energy = define_wave(), define_energy()
    assert torch.autograd.gradcheck(lambda x, w: wave(0.5, x, w), (x, w))
    assert torch.autograd.gradcheck(energy, x, nondet_tol=1e-9)
    assert torch.autograd.gradgradcheck(energy, x, nondet_tol=1e-9)
    count = torch.zeros_like(x, dtype=torch.int32)
    cases = [
        (wave, (0.5, x, w)),
        (wave, (2, randn(0, 3), randn(0, 3))),
        (energy, (randn(4, 6, dtype=torch.bfloat16).T,)),
        (
            define_both(lambda grad_y, grad_z: {"x": 2 * grad_y + 3 * grad_z}),
            (randn(9, grad=True),),
        ),
        (define_saxpy(), (2.0, randn(4, 6), randn(6, 4).T)),
        (define_line(), (randn(5, 3), count)),
    ]
    for function, inputs in cases:
        assert set(torch.library.opcheck(function.torch_op, inputs).values()) == {"SUCCESS"}


def test_lazily_negated_view_gets_its_values(torch, randn):
    both, x = define_both(), randn(8)
    for call in (both, both, both.torch_op):
        torch.testing.assert_close(call(x._neg_view())[0], -2 * x)


def test_update_in_place_is_returned_and_autograd_notices_it(torch, randn):
    saxpy, weight, y = define_saxpy(), randn(8, grad=True), randn(8)
    for call in (saxpy, saxpy.torch_op):
        before, product = y.clone(), (weight * y).sum()
        assert call(2.0, None, y) is (y if call is saxpy else None)
        torch.testing.assert_close(y, before + 2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()


def test_gradient_that_a_function_cannot_give_is_an_error(torch, randn):
    x = randn(8, grad=True)
    y, z = define_both()(x)
    with pytest.raises(cukiln.InputError, match="backward does not take grad_z"):
        (y + z).sum().backward()
    with pytest.raises(cukiln.InputError, match="the operator has no backward"):
        define_both(None)(x)[0].sum().backward()
    (slope,) = torch.autograd.grad(define_wave()(0.5, x, x.detach()).sum(), x, create_graph=True)
    with pytest.raises(cukiln.InputError, match="wave_slope is not well defined"):
        slope.sum().backward()
    with pytest.raises(cukiln.InputError, match="x has a tangent"):
        torch.func.jvp(define_both(), (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(cukiln.InputError, match="tangent"):
        define_both()(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()))


def test_compiles_once_for_all_sizes_and_again_for_a_new_dtype(torch, randn):
    wave, energy, saxpy = define_wave(), define_energy(), define_saxpy()

    def model(x, w):
        scale = saxpy(2.0, x=x.detach().float(), y=torch.ones_like(x, dtype=torch.float32))
        return energy(wave(0.5, x + 1, w)) + (scale * w).sum()

    def own(x, w):
        return own_wave(0.5, x + 1, w).square().sum() + ((1 + 2 * x.detach().float()) * w).sum()

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for dtype in (torch.float32, torch.float64):
        for size in (30, 31, 200):
            inputs = [randn(size, 5, dtype=dtype, grad=True) for _ in "xw"]
            with torch._dynamo.config.patch(error_on_recompile=size > 30):
                losses = compiled(*inputs), own(*inputs)
            torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-4)
            gradients = [torch.autograd.grad(loss, inputs) for loss in losses]
            torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_compiled_code_tells_two_functions_apart(torch, randn):
    compiled, x = torch.compile(lambda both, x: both(x)[0], fullgraph=True), randn(4, grad=True)
    for slope in (5, 7):
        both = define_both(lambda grad_y, slope=slope: {"x": slope * grad_y})
        assert torch.autograd.grad(compiled(both, x).sum(), x)[0].tolist() == [slope] * 4


def test_function_stays_itself_when_another_takes_its_name(torch, randn):
    def scaled(a):
        derived, backward = SIZES["derived"] | {"a": a}, lambda grad_y: {"x": a * grad_y, "w": None}
        return define_wave(derived=derived, backward=backward, name="tests::taken")

    def check(wave, a):
        for y in (wave(x, w), compiled(wave)):
            torch.testing.assert_close(y, own_wave(a, x, w))
            assert torch.autograd.grad(y.sum(), x)[0].tolist() == [a] * 4

    x, w = randn(4, grad=True), randn(4)
    compiled = torch.compile(lambda wave: wave(x, w), fullgraph=True, backend="aot_eager")
    check(first := scaled(1.0), 1)
    check(scaled(2.0), 2)
    check(first, 1)
    torch.testing.assert_close(torch.ops.tests.taken(x, w), own_wave(2, x, w))


def test_output_of_a_function_that_mutates_has_no_gradient(torch, randn):
    line, x = define_line(), randn(4, grad=True)
    count = torch.zeros_like(x, dtype=torch.int32)
    for call in (line, torch.compile(lambda *inputs: line(*inputs), fullgraph=True)):
        y, _ = call(x, count)
        with pytest.raises(cukiln.InputError, match="has no backward"):
            y.sum().backward()
    assert count.tolist() == [2] * 4
    with pytest.raises(cukiln.InputError, match="follow the kernel's write to count"):
        torch.func.grad(lambda x: line(x, count)[0].sum())(x)


def test_meta_tensors_give_shapes_and_take_no_memory(torch):
    both = define_both()
    for size in (8, 0, 2**50):
        y, _ = both(torch.empty(size, device="meta"))
        assert y.is_meta and y.shape == (size,)


def test_compiling_does_not_depend_on_the_imported_modules(torch, randn):
    both = define_both()
    with torch.compiler.set_stance("default"):
        guards = torch._dynamo.explain(lambda x: both(x))(randn(4)).out_guards
    assert guards and not [guard.name for guard in guards if "modules" in guard.name]


def test_compiler_stays_out_of_an_operator_that_runs_eagerly(torch, randn):
    frames, operator = [], define_both().torch_op
    eagerly = torch.compiler.disable(lambda x: operator(x)[0], recursive=False)
    compiled = torch.compile(lambda x: eagerly(x), backend="eager")
    x = randn(4, 3)
    with torch._dynamo.convert_frame.register_bytecode_hook(lambda code, _: frames.append(code)):
        torch.testing.assert_close((compiled(x), compiled(x.T)), (2 * x, 2 * x.T))
    assert frames and all(code.co_filename == __file__ for code in frames)


def test_function_may_be_defined_before_pytorch_is_imported(standin):
    require_torch()
    code = f"""
import sys
sys.path.append({str(SOURCE.parents[1])!r})
from support.functions import define_both
both = define_both()
import torch
from support.pytorch import host_tensors_as_cuda
x = torch.ones(3, requires_grad=True)
with host_tensors_as_cuda():
    torch.compile(lambda x: both(x)[0], fullgraph=True, backend="aot_eager")(x).sum().backward()
print(x.grad.tolist())"""
    result = python(code, LD_LIBRARY_PATH=str(standin.path.parent))
    assert result.stdout == "[2.0, 2.0, 2.0]\n", result.stderr


@pytest.mark.parametrize("strict", [False, True])
def test_exported_program_keeps_its_sizes_symbolic_and_can_be_saved(torch, randn, strict):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.wave = define_wave(derived={"n": lambda x: int(x.size)}, name="tests::exported")

        def forward(self, x):
            return self.wave(0.5, x, x)

    shapes = {"x": {0: torch.export.Dim("size")}}
    model = copy.deepcopy(Model())
    program = torch.export.export(model, (randn(8),), dynamic_shapes=shapes, strict=strict)
    # By name, since PyTorch makes a new object for it when an earlier namesake is collected.
    assert "tests.exported.default" in [str(node.target) for node in program.graph.nodes]
    torch.export.save(program, file := io.BytesIO())
    x = randn(300)
    torch.testing.assert_close(torch.export.load(file).module()(x), own_wave(0.5, x, x))


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_fits_the_inputs_to_the_kernel(torch, randn, place, compiled):
    wave, both = define_wave(), define_both()

    def model(x, matrix, w):
        hidden = x @ matrix
        return wave(0.5, hidden, hidden), wave(0.5, hidden, w), both(hidden)[0]

    def own(x, matrix, w):
        hidden = (x @ matrix).float()
        return own_wave(0.5, hidden, hidden).bfloat16(), own_wave(0.5, hidden, w), 2 * hidden

    inputs = randn(6, 4), randn(4, 3, grad=True), randn(6, 3, grad=True)
    with torch.autocast(place, torch.bfloat16):
        results = (
            (torch.compile(model, fullgraph=True) if compiled else model)(*inputs),
            own(*inputs),
        )
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(sum(each).sum(), inputs[1:]) for each in results]
    torch.testing.assert_close(*gradients, rtol=0.05, atol=0.1)


def test_autocast_leaves_what_is_written_and_nothing_is_cast_without_it(torch, randn, place):
    half = randn(8, dtype=torch.bfloat16)
    with torch.autocast(place, torch.bfloat16):
        y = define_saxpy()(1.0, half, torch.zeros(8, device=place))
        with pytest.raises(cukiln.ArgumentError, match=r"\(y\): bfloat16 given"):
            define_saxpy()(1.0, None, half)
    torch.testing.assert_close(y, half.float())
    with pytest.raises(cukiln.ArgumentError, match=r"\(x\): bfloat16 given"):
        define_both()(half)


@pytest.mark.filterwarnings("error::UserWarning")
def test_vmap_and_the_other_transforms(torch, randn):
    wave, energy, x, w = define_wave(), define_energy(), randn(6, 4, grad=True), randn(6)
    batched = torch.vmap(wave, in_dims=(None, 1, None))(0.5, x, w)
    torch.testing.assert_close(batched, expected := own_wave(0.5, x.T, w))
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (batched, expected)))
    torch.testing.assert_close(torch.vmap(torch.vmap(energy))(x), x * x)
    torch.testing.assert_close(torch.vmap(define_both())(x), (2 * x, 3 * x))
    assert torch.vmap(energy)(x[:0]).shape == (0,)

    def per_sample(wave):
        gradient = torch.func.grad(lambda w, x: wave(0.5, x, w).square().sum(), argnums=(0, 1))
        return torch.vmap(gradient, in_dims=(None, 1))(w, x)

    torch.testing.assert_close(per_sample(wave), per_sample(own_wave))
    jacobians = [torch.func.jacrev(each, 1)(0.5, w, w) for each in (wave, own_wave)]
    torch.testing.assert_close(*jacobians)
    compiled = torch.compile(torch.vmap(lambda x: energy(x)), fullgraph=True)
    torch.testing.assert_close(compiled(x), (x * x).sum(1))


def test_vmap_updates_each_item_in_place(torch, randn):
    saxpy, x, y = define_saxpy(), randn(3), randn(3, 5)
    expected = y + 2 * x[:, None]
    torch.vmap(saxpy, in_dims=(None, None, 1))(2.0, x, y)
    torch.testing.assert_close(y, expected)
    with pytest.raises(cukiln.InputError, match="every item would write to the same y"):
        torch.vmap(saxpy, in_dims=(None, 1, None))(2.0, y, x)


def test_modes_see_the_operator_and_a_plain_call_skips_it(torch, randn):
    from torch.fx.experimental.proxy_tensor import make_fx

    both, x = define_both(), randn(4)
    graph = make_fx(lambda x: both(x))(x).graph
    assert both.torch_op in [node.target for node in graph.nodes]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        both(x), both(x.clone().requires_grad_())
    names = [event.name for event in profile.events()]
    assert names.count(both.torch_op.name()) == 1


def test_custom_op_takes_a_template(torch, randn):
    from cukiln.interop.torch import custom_op

    energy = custom_op(
        "tests::energy",
        cukiln.jit(SOURCE)["energy"],
        derived={"n": lambda x: x.numel()},
        outputs={
            "squares": like_x,
            "calls": lambda x: torch.zeros_like(x, dtype=torch.int32),
            "total": lambda x: x.new_zeros((), dtype=torch.promote_types(x.dtype, torch.float32)),
        },
        grid=SIZES["grid"],
        block=64,
    )
    compiled = torch.compile(lambda x: energy(x)[0], fullgraph=True, dynamic=True)
    for dtype in (torch.bfloat16, torch.float64):
        x = randn(100, dtype=dtype)
        torch.testing.assert_close((energy(x)[0], compiled(x)), (x * x, x * x))


def test_tensor_for_a_number_and_mixed_libraries_are_refused(torch, randn):
    wave, x = define_wave(), randn(8)
    with pytest.raises(cukiln.ArgumentError, match="a is an array of PyTorch"):
        wave(x[0], x, x)
    with pytest.raises(cukiln.ArgumentError, match="too large for PyTorch"):
        wave(2**63, x, x.clone().requires_grad_())
    with pytest.raises(cukiln.ArgumentError, match="x is PyTorch's, and w is cukiln's"):
        wave(0.5, x, cukiln.Buffer(8, "float32"))


def test_host_tensor_is_refused(standin):
    require_torch()
    import torch

    with pytest.raises(cukiln.ArgumentError, match="a host array"):
        define("both", outputs={"y": 1, "z": 1})(torch.ones(8))


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("whose", ["torch", "cukiln", "compiler"])
def test_forward_and_backward_replay_in_a_graph(torch, randn, whose):
    wave, energy = define_wave(), define_energy()
    x, w = randn(1000, grad=True), randn(1000)

    def step(model):
        loss = model(x)
        return loss, *torch.autograd.grad(loss, x), energy(w)

    def model(x):
        return energy(wave(0.5, x, w))

    if whose == "compiler":
        model = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    else:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph) if whose == "torch" else cukiln.capture() as ours:
            results = step(model)  # the first call, which also compiles
    for _ in range(4):
        w.add_(1)
        if whose == "compiler":
            torch.compiler.cudagraph_mark_step_begin()
            results = step(model)
        else:
            (ours or graph).replay()
        expected = step(lambda x: own_wave(0.5, x, w).square().sum())
        torch.testing.assert_close(results, (*expected[:2], w.square().sum()), rtol=1e-4, atol=1e-4)


def test_tuned_kernel_searches_once_and_serves_eager_and_compiled_calls(torch, randn):
    tuned = tune_stretch(expect=lambda x: {"y": 3 * x.double()}, refresh=True)
    stretch = cukiln.function(
        tuned,
        derived={"n": lambda x: x.size},
        outputs={"y": like_x},
        backward=lambda grad_y: {"x": 3 * grad_y},
    )
    x, half = randn(30, 7).requires_grad_(), randn(5, 9).bfloat16()
    (y := stretch(x.T)).sum().backward()
    torch.testing.assert_close((y, x.grad), (3 * x.T, torch.full_like(x, 3)))
    compiled = torch.compile(lambda x: stretch(x) + 1, fullgraph=True)
    torch.testing.assert_close(
        (compiled(half), stretch(half)), (3 * half + 1, 3 * half), atol=0.07, rtol=0
    )
    assert [(result.key, len(result.trials)) for result in tuned.results] == [
        (((7, 30), (7, 30)), 6),
        (((5, 9), (5, 9)), 6),
    ]


def test_function_does_not_have_its_scratch_checked_by_a_search(torch, randn):
    sizes = {"derived": {"n": lambda x: x.size}, "scratch": {"scratch": like_x}}
    add, x, y = cukiln.function(tuned := tune("add", refresh=True), **sizes), randn(300), randn(300)
    torch.testing.assert_close(add(2.0, x, y.clone()), y + 2 * x)
    assert all(trial.seconds for trial in tuned.results[0].trials)
    with pytest.raises(cukiln.InputError, match="give block only to tune"):
        cukiln.function(tuned, **sizes, block=32)


def test_search_takes_strided_views_and_leaves_the_items_between_alone(torch, randn):
    x, y = randn(200, 2), randn(200, 2)
    grouped = tune(
        "grouped", grid=lambda BLOCK: cukiln.cdiv(200, BLOCK), expect=lambda: {"p.y": x[:, 1] + 1}
    )
    wanted = torch.stack([y[:, 0], x[:, 1] + 1], 1)
    grouped({"n": 200, "x": cukiln.strided(x[:, 1]), "y": cukiln.strided(y[:, 1]), "step": 2})
    torch.testing.assert_close(y, wanted)
