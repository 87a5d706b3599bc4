"""The PyTorch adapter, as far as it goes without a GPU: schemas, tracing, launches and errors."""

import struct
import warnings

import pytest
from support.operators import SOURCE, define, define_both, define_split, define_wave, doubles
from support.pytorch import CURRENT_STREAM, require_torch, tensors_on_standin

import cukiln

pytestmark = pytest.mark.usefixtures("plain_torch")


@pytest.fixture
def plain_torch(standin):
    """PyTorch as it is installed, for tests that launch nothing."""
    require_torch()
    import torch

    return torch


@pytest.fixture
def torch(plain_torch):
    """PyTorch whose tensors the stand-in driver takes."""
    plain_torch.compiler.reset()
    with tensors_on_standin():
        yield plain_torch


def packed(*arguments):
    """Returns the bytes of a launch's arguments: a tensor, or a `struct` format and a number."""
    return [
        struct.pack(*(argument if isinstance(argument, tuple) else ("P", argument.data_ptr())))
        for argument in arguments
    ]


def kernels_and_sizes(standin):
    """Returns the kernel and the last argument, `n`, of each launch since the last look."""
    return [
        (launch["kernel"], int.from_bytes(launch["arguments"][-1], "little"))
        for launch in standin.launches()
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "schema"),
    [
        ("saxpy", {}, "(float a, Tensor x, Tensor(a0!) y) -> ()"),
        ("saxpy", {"mutates": "x"}, "(float a, Tensor(a0!) x, Tensor y) -> ()"),
        ("wave", {"outputs": {"y": 8}}, "(float a, Tensor x, Tensor w) -> Tensor"),
        ("split", {"outputs": {"y": 8, "count": 1}}, "(Tensor x, bool flip, SymInt k) -> (Tensor, Tensor)"),
        ("lerp", {"derived": {}}, "(Tensor in_, Tensor(a0!) from_, Tensor(a1!) to, float lambda_, SymInt n) -> ()"),
    ],
)  # fmt: skip
def test_schema_follows_the_signature(plain_torch, name, arguments, schema):
    from cukiln.interop.torch import custom_op

    registered = f"schema_{name}_{'_'.join(arguments)}"
    arguments = {"grid": 1, "block": 1, "derived": {"n": 8}} | arguments
    custom_op(f"tests::{registered}", cukiln.jit(SOURCE)[name], **arguments)
    operator = getattr(plain_torch.ops.tests, registered).default
    assert str(operator._schema) == f"tests::{registered}{schema}"


def test_fake_tensors_get_shapes_and_launch_nothing(plain_torch, standin):
    torch, split = plain_torch, define_split()
    with torch._subclasses.FakeTensorMode():
        outputs = split(torch.empty(30, 20, dtype=torch.bfloat16, device="cuda"), True, 3)
    assert [(output.shape, output.dtype, output.device.type) for output in outputs] == [
        ((30, 20), torch.float32, "cuda"),
        ((), torch.int32, "cuda"),
    ]
    assert standin.launches() == []


def test_kernel_gets_the_tensors_the_settings_and_the_current_stream(torch, standin):
    x = torch.ones(30, 20, dtype=torch.bfloat16)
    y, count = define_split()(x, k=3, flip=True)
    launch = standin.launch()
    assert launch["arguments"] == packed(x, ("?", True), ("i", 3), y, count, ("i", 600))
    assert (launch["grid"], launch["block"]) == ([3, 1, 1], [256, 1, 1])
    assert (launch["shared"], launch["stream"]) == (100_000, CURRENT_STREAM)


def test_empty_tensor_launches_nothing(torch, standin):
    assert define_wave()(0.5, *doubles(0, 3)).shape == (0, 3)
    assert standin.launches() == []


def test_view_given_twice_is_copied_once_and_none_is_null(torch, standin):
    view = torch.ones(4, 6).T
    define("lerp", derived={"n": lambda from_: from_.numel()})(None, view, view, lambda_=2.0)
    null, first, second, *_ = standin.launch()["arguments"]
    assert null == bytes(8) and first == second != packed(view)[0]


def test_opcheck_passes(torch):
    x, y = torch.randn(2, 30, 20)
    cases = [
        (define_wave(), (0.5, *doubles(30, 20))),
        (define_split(), (x.bfloat16(), True, 3)),
        (define("saxpy"), (2.0, x.clone().T, y.clone().T)),
    ]
    for operator, arguments in cases:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_backward_saves_only_what_it_names_and_routes_gradients_by_name(torch):
    def backward(grad_y, a, x):
        return {"w": grad_y * x, "x": grad_y * a}

    x, w = doubles(8)
    y = define("wave", outputs={"y": lambda x: x.shape}, backward=backward)(0.5, x, w)
    assert [tensor.data_ptr() for tensor in y.grad_fn.saved_tensors] == [x.data_ptr()]
    y.sum().backward()
    assert (x.grad == 0.5).all() and torch.equal(w.grad, x)


def test_compiles_forward_and_backward_once_for_every_size(torch, standin):
    saxpy, wave = define("saxpy"), define_wave()

    def model(x, w):
        total = torch.ones_like(x, dtype=torch.float32)
        saxpy(2.0, x.detach().float(), total)
        return (wave(0.5, x + 1, w) * total).sum()

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for size in (300, 301):
        x, w = doubles(size)
        with torch._dynamo.config.patch(error_on_recompile=True):
            loss = compiled(x, w)
        assert kernels_and_sizes(standin) == [("saxpy", size), ("wave", size)]
        loss.backward()
        assert kernels_and_sizes(standin) == [("wave", size)]
        torch.testing.assert_close(x.grad, w * 0.5 * (0.5 * (x + 1)).cos())


def test_export_keeps_sizes_symbolic_where_a_derived_parameter_needs_a_number(torch, standin):
    wave = define("wave", derived={"n": lambda x: int(x.numel())}, outputs={"y": lambda x: x.shape})

    class Model(torch.nn.Module):
        def forward(self, x):
            return wave(0.5, x, x)

    shapes = {"x": {0: torch.export.Dim("size")}}
    program = torch.export.export(Model(), (torch.ones(8).double(),), dynamic_shapes=shapes)
    assert standin.launches() == []
    assert program.module()(torch.ones(300).double()).shape == (300,)
    assert kernels_and_sizes(standin) == [("wave", 300)]


def test_wrong_dtype_gets_cukilns_error(torch):
    with pytest.raises(cukiln.ArgumentError, match=r"argument 2 \(x\): float32 given"):
        define_wave()(0.5, *torch.ones(2, 8))


def test_host_tensor_gets_cukilns_error(plain_torch):
    with pytest.raises(cukiln.ArgumentError, match="host array"):
        define_wave()(0.5, *plain_torch.ones(2, 8).double())


def test_forgotten_gradient_is_an_error(torch):
    wave = define("wave", outputs={"y": lambda x: x.shape}, backward=lambda grad_y: {"x": grad_y})
    with pytest.raises(cukiln.InputError, match=r"\['w', 'x'\] are needed"):
        wave(0.5, *doubles(8)).sum().backward()


@pytest.fixture(params=["eager", "compiled"])
def prepare(request, torch):
    """Leaves a function as it is, or compiles it."""
    compiled = request.param == "compiled"
    return lambda function: torch.compile(function, fullgraph=True) if compiled else function


@pytest.mark.parametrize("backward", [lambda grad_y: {"x": 2 * grad_y}, lambda: {"x": None}])
def test_gradient_of_an_output_that_backward_ignores_is_an_error(prepare, backward):
    both = define_both(backward)
    y, z = prepare(lambda x: both(x))(doubles(8)[0])
    with pytest.raises(cukiln.InputError, match=r"reached the output z.*\n(.*\n)*.*z\.detach"):
        (y.detach() + z).sum().backward()


def test_ignored_output_may_be_returned_and_used_detached(prepare):
    both, (x, _) = define_both(), doubles(8)

    def model(x):
        y, z = both(x)
        return (y + z.detach()).sum(), z

    loss, _ = prepare(model)(x)
    loss.backward()
    assert x.grad.tolist() == [2] * 8


def test_output_that_the_loss_does_not_use_has_a_gradient_of_zeros(prepare):
    both = define_both(lambda grad_y, grad_z: {"x": 2 * grad_y + 3 * grad_z})
    x, _ = doubles(8)
    prepare(lambda x: both(x)[1])(x).sum().backward()
    assert x.grad.tolist() == [3] * 8


def test_second_derivative_through_a_saved_output_is_an_error(torch):
    x, _ = doubles(8)
    y, _ = define_both(lambda grad_y, z: {"x": grad_y * z})(x)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    with pytest.raises(cukiln.InputError, match="reached the output z"):
        slope.sum().backward()
    with pytest.raises(cukiln.InputError, match="reached the output z"):
        torch.autograd.functional.jvp(define_both(), x, torch.ones_like(x))  # by two backwards


def test_second_derivative_needs_a_backward_that_autograd_can_follow(torch):
    def penalty(backward):
        x, _ = doubles(8)
        (slope,) = torch.autograd.grad(define_both(backward)(x)[0].sum(), x, create_graph=True)
        return torch.autograd.grad((slope + x).sum(), x)[0].tolist()

    assert penalty(lambda grad_y, x: {"x": grad_y * x}) == [2] * 8
    assert penalty(lambda grad_y, x: {"x": grad_y * (x > 0)}) == [1] * 8
    with pytest.raises(cukiln.InputError, match="no second derivative"):
        penalty(lambda grad_y, x: {"x": (grad_y * x).detach()})

    def with_a_launch(grad_y, x):
        slope = torch.empty_like(x)
        cukiln.jit(SOURCE)["both"][1, 8](x, slope, torch.empty_like(x), 8)
        return {"x": grad_y * slope}

    with pytest.raises(cukiln.InputError, match="no second derivative"):
        penalty(with_a_launch)


def test_forward_mode_is_refused_only_for_an_input_with_a_tangent(torch):
    both, x = define_both(), torch.ones(8).double()
    with pytest.raises(cukiln.InputError, match="x has a tangent"):
        torch.func.jvp(both, (x,), (x,))
    with torch.autograd.forward_ad.dual_level():
        with pytest.raises(cukiln.InputError, match="x has a tangent"):
            both(torch.autograd.forward_ad.make_dual(x, x))
        assert both(x)[0].shape == (8,)


def test_gradient_cannot_pass_a_write(torch, prepare):
    saxpy, x = define("saxpy"), torch.ones(8, requires_grad=True)

    def model(x):
        saxpy(2.0, x, y := x + 1)
        return 4 * x, y

    prepare(model)(x)[0].sum().backward()
    assert x.grad.tolist() == [4] * 8
    with pytest.raises(cukiln.InputError, match="cannot pass the kernel's write"):
        prepare(model)(x)[1].sum().backward()


def test_write_that_cuts_an_input_off_from_its_gradient_warns(torch):
    saxpy, weight = define("saxpy"), torch.ones(8, requires_grad=True)
    for written in (
        torch.zeros(8),
        torch.zeros(8, requires_grad=True),
        weight.repeat(2).chunk(2)[0],
    ):
        with pytest.warns(UserWarning, match="no gradient will flow through that write to x"):
            saxpy(2.0, weight, written)
    with warnings.catch_warnings(action="error"):
        saxpy(2.0, weight.detach(), torch.zeros(8))
        saxpy(2.0, torch.ones(4), weight[:4])  # an optimiser's step
    assert weight.is_leaf


def test_one_tensor_cannot_be_every_calls_output(torch):
    for output, message in ((torch.ones(8), "the same tensor"), (torch.empty_like, "in a lambda")):
        with pytest.raises(cukiln.InputError, match=message):
            define("wave", outputs={"y": output})


def test_derived_value_that_outgrows_its_type_chooses_another_kernel(torch, standin):
    from cukiln.interop.torch import custom_op

    kernel = cukiln.jit("template <class I> __global__ void count(float* x, I n) {}")["count"]
    count = custom_op("tests::count", kernel, derived={"n": lambda x: 2 ** len(x)}, grid=1, block=1)
    for size in (3, 4, 40):
        count(torch.ones(size))
    assert [len(launch["arguments"][1]) for launch in standin.launches()] == [4, 4, 8]


def test_rules_run_outside_autograd_and_an_output_may_be_a_derived_tensor(torch, standin):
    weight = torch.ones(8, dtype=torch.float64, requires_grad=True)
    derived = {"n": 8, "w": lambda: weight.clamp_(0, 0.5) * 1}
    y = define("wave", derived=derived, outputs={"y": lambda w: w})(0.5, torch.ones(8).double())
    assert y.tolist() == [0.5] * 8 and not y.requires_grad and torch.is_grad_enabled()
    with pytest.raises(cukiln.InputError, match="y shares its memory with x"):
        define("wave", outputs={"y": lambda x: x[:4]})(0.5, *torch.ones(2, 8).double())


def test_name_needs_a_namespace_and_a_module_is_no_kernel():
    from cukiln.interop.torch import custom_op

    module = cukiln.jit(SOURCE)
    with pytest.raises(cukiln.InputError, match="not namespace::op"):
        custom_op("saxpy", module["saxpy"], grid=1, block=1)
    with pytest.raises(cukiln.InputError, match="Module is no kernel"):
        custom_op("tests::module", module, grid=1, block=1)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("saxpy", {"grid": lambda size: 1}, "takes size"),
        ("saxpy", {"outputs": {"a": (1,)}}, "'a' cannot be named as outputs"),
        ("saxpy", {"mutates": "yy"}, "use 'y'"),
        ("saxpy", {"mutates": ()}, "would drop it"),
        ("saxpy", {"shared_byte": 1}, "use 'shared_bytes'"),
        ("saxpy", {"backward": dict}, "mutates y"),
        ("saxpy", {"outputs": ["y"]}, "no dict"),
        ("saxpy", {"derived": {"m": 1}}, "'m' cannot be named as derived"),
        ("shift", {"derived": {}, "grid": 1}, "cannot take float4 by"),
    ],
)
def test_mistakes_are_refused_at_the_definition(name, arguments, message):
    with pytest.raises(cukiln.InputError, match=message):
        define(name, **arguments)
