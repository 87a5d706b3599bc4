"""Correct kernels raise no alarm when sanitized, and give the same results bit for bit."""

import ctypes
import warnings
from pathlib import Path

import pytest

import cukiln

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

SOURCE = Path(__file__).with_name("sound.cu")
N = 128
# How many "unchecked" warnings a launch may give. EITHER is for a pointer whose array a checker
# may or may not be able to tell.
CHECKED, UNCHECKED, EITHER = {0}, {1}, {0, 1}


@pytest.fixture(autouse=True)
def hopper_or_later():
    if int(cukiln.device().target.removeprefix("sm_")) < 90:
        pytest.skip("needs sm_90 or later")
    torch.manual_seed(0)


@pytest.fixture
def module():
    return cukiln.jit(SOURCE)


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape or N, dtype=dtype, device="cuda")


def integers(values=range(N), dtype=torch.int64):
    return torch.tensor(values, dtype=dtype, device="cuda")


def vectors(count, *rest):
    return lambda: (*(floats() for _ in range(count)), *rest)


def bytes_of(tensors):
    return [tensor.cpu().numpy().tobytes() for tensor in tensors]


def assert_sound(launch, *arguments, expected=CHECKED, outputs=()):
    """Launches plainly and sanitized on the same memory, since a result may hold addresses.

    The tensors among `arguments` are compared, and so are `outputs`.
    """
    tensors = [*filter(torch.is_tensor, arguments), *outputs]
    originals = [tensor.clone() for tensor in tensors]
    launch(*arguments)
    plain = bytes_of(tensors)
    assert plain != bytes_of(originals), "the kernel wrote nothing"
    for tensor, original in zip(tensors, originals, strict=True):
        tensor.copy_(original)
    with warnings.catch_warnings(record=True) as caught, cukiln.sanitize():
        warnings.simplefilter("always")
        launch(*arguments)
    assert bytes_of(tensors) == plain
    messages = [str(each.message) for each in caught if each.category is cukiln.FallbackWarning]
    assert len(messages) in expected and all("unchecked" in text for text in messages), messages


def case(kernel, arguments, expected=CHECKED, grid=1, block=N, **settings):
    shape = {"grid": grid, "block": block, **settings}
    return pytest.param(kernel, arguments, expected, shape, id=kernel)


def weighted_inputs():
    return {"arrays": [floats(), floats(), floats()], "weights": [1, 2, 3]}, floats()


# fmt: off
CASES = [
    case("subtract_pointers", lambda: (floats(), floats(), integers())),
    case("hash_pointer", lambda: (floats(), floats(), integers())),
    case("index_by_address", vectors(2)),
    case("align_pointers", lambda: (floats()[1:-1], floats(), N - 2)),
    case("flag_in_low_bit", vectors(3)),
    case("reach_by_difference", vectors(3), EITHER),
    case("reach_by_xor", vectors(3), EITHER),
    case("same_offset_elsewhere", vectors(2)),

    case("walk_backwards", vectors(2, N)),
    case("one_based", vectors(2)),
    case("far_and_back", vectors(2, 2**58)),
    case("optional_bias", lambda: (floats(), None, floats())),
    case("last_bytes", lambda: (integers(range(13), torch.int8), integers(range(13), torch.int8), 13)),
    case("prefetch_past_the_end", vectors(2)),

    case("through_shared", vectors(3), UNCHECKED),
    case("through_shuffle", vectors(3), EITHER),
    case("through_local", vectors(3, 2)),
    case("grid_constant", weighted_inputs, EITHER),

    case("async_zero_fill", lambda: (floats(101), floats(), 101), block=32),
    case("async_ignored_source", lambda: (floats(101), floats(), 101)),
    case("predicated_off", lambda: (floats(101), floats(), 101)),
    case("ldmatrix_unused_lanes", vectors(2), block=32),
    case("swizzled_shared", vectors(2)),
    case("carved_shared", vectors(2), shared_bytes=12 * N),
    case("every_address_space", vectors(2)),
    case("wmma_padded_rows", lambda: (floats(15 * 32 + 16, dtype=torch.half), floats(15 * 32 + 16), 32), block=32),

    case("pointer_variable", vectors(1), UNCHECKED),
    case("address_of_variable", lambda: [integers()]),
    case("string_literal", lambda: [integers(dtype=torch.int8)]),

    case("heap", vectors(2, 5), UNCHECKED),
    case("virtual_call", vectors(2), UNCHECKED),
    case("function_pointer", vectors(2), UNCHECKED),
    case("direct_call", vectors(2)),

    case("grid_sync", vectors(2), EITHER, grid=4, block=32, cooperative=True),
    case("warp_reduce", vectors(2)),
    case("wide_tile_reduce", lambda: (floats(256), floats(256)), EITHER, block=256),
    case("group_copy", lambda: (floats(101), floats(), 101)),
    case("barrier", vectors(2)),
    case("pipeline", lambda: (floats(5, N), floats(), 5)),
    case("bulk_copy", vectors(2), UNCHECKED),
    case("cluster_exchange", vectors(2), UNCHECKED, grid=2, block=N // 2, cluster=2),

    case("many_registers", lambda: (floats(52, 1024), floats(52, 1024)), block=1024),
    case("huge_angles", lambda: (floats(dtype=torch.double), floats(dtype=torch.double))),
    case("fused_multiply_add", lambda: (floats(), floats(), floats(), floats(3, N))),
    case("dense_switch", vectors(3)),

    case("widened_load", lambda: [floats(3)], block=3, shared_bytes=12),
    case("byte_atomics", lambda: [integers(range(14), torch.uint8)[1:] for _ in range(2)], block=13),
    case("reversed_bytes", lambda: (integers(dtype=torch.int8), integers(dtype=torch.int8), 5, N)),
    case("names_of_opcodes", vectors(1)),
    case("pointer_to_constant", vectors(1), UNCHECKED),
]
# fmt: on


@pytest.mark.parametrize(("kernel", "arguments", "expected", "shape"), CASES)
def test_kernel_is_unchanged(module, kernel, arguments, expected, shape):
    assert_sound(module[kernel].configure(**shape), *arguments(), expected=expected)


@pytest.mark.parametrize(("kernel", "arguments", "expected", "shape"), CASES)
def test_debug_build_is_unchanged(kernel, arguments, expected, shape):
    launch = cukiln.jit(SOURCE, debug=True)[kernel].configure(**shape)
    assert_sound(launch, *arguments(), expected=EITHER)


def test_jump_table_is_followed():
    kernel = cukiln.jit(SOURCE, options=["--jump-table-density=0"])["dense_switch"]
    assert "brx.idx" in kernel.ptx
    assert_sound(kernel[1, N], floats(), floats(), floats())


def test_pointers_into_one_array_compare_as_before(module):
    x = floats()
    assert_sound(module["compare_pointers"][1, N], x, x[50:], integers())


def test_end_pointer_may_be_another_argument(module):
    x = floats(1001)
    assert_sound(module["begin_and_end"][1, N], x[:1000], x[1000:], floats())


def test_pointer_may_stand_for_one_that_it_equals(module):
    x = floats(N + 1)
    assert_sound(module["last_item"][1, 1], x[:N], x[N:], floats(1))


def test_pointer_may_be_rebased_on_addresses_that_are_given_as_numbers(module):
    own, peer = integers(dtype=torch.int8), integers(dtype=torch.int8)
    addresses = own.data_ptr(), peer.data_ptr()
    assert_sound(module["rebase_by_numbers"][1, N], own, *addresses, floats(), expected=UNCHECKED)


def test_same_array_may_be_read_and_written(module):
    x = floats()
    assert_sound(module["add"][1, N], x, x, x)


def test_views_may_overlap(module):
    x = floats(N + 7)
    assert_sound(module["add"][1, N], x[:N], x[7:], floats())


def test_views_with_one_address_keep_their_own_lengths(module):
    x = floats()
    assert_sound(module["short_and_long"][1, N], x[:4], x, floats())


def test_empty_array_may_be_passed(module):
    assert_sound(module["sum_items"][1, N], floats(0), floats(), 0, 1)


@pytest.mark.parametrize("stride", [3, -1, -3])
def test_strided_view_may_be_read_to_its_ends(module, stride):
    view = pytest.importorskip("cupy").arange(N, dtype="float32")[::stride]
    assert_sound(module["sum_items"][1, N], cukiln.strided(view), floats(), len(view), stride)


def test_pointer_may_be_rebased_on_one_from_memory(module):
    own, peer = floats(2 * N), floats(2 * N)
    bases, p = integers([own.data_ptr(), peer.data_ptr()]), own[N:].view(torch.uint8)
    assert_sound(module["rebase"][1, N], bases, p, floats(), 1, expected=UNCHECKED)


def test_pointer_table_is_followed_unchecked(module):
    rows = [floats(), floats(), floats()]
    table = integers([row.data_ptr() for row in rows])
    assert_sound(module["pointer_table"][3, N], table, expected=UNCHECKED, outputs=rows)


def test_linked_list_may_leave_the_array_of_its_head(module):
    nodes = [integers([0, 1])]
    for value in range(2, 6):
        nodes.append(integers([nodes[-1].data_ptr(), value]))
    head = nodes[-1].view(torch.uint8)
    assert_sound(module["linked_list"][1, N], head, integers(), expected=UNCHECKED)


def test_stored_pointers_serve_the_next_kernel(module):
    x, table = floats(), integers()
    assert_sound(module["store_pointers"][1, N], x, table)
    assert_sound(module["follow_stored"][1, N], table, floats(), expected=UNCHECKED)


def test_raw_address_is_unchecked(module):
    x = floats()
    address = cukiln.pointer(x.data_ptr())
    assert_sound(module["raw_address"][1, N], address, floats(), expected=UNCHECKED)


def test_variables_are_shared_with_the_host_and_with_plain_launches(module):
    launch, y = module["count_launches"][1, 1], floats(4)
    module.variable("gains").write([1, 2, 3, 4])
    launch(y[0:])
    with cukiln.sanitize():
        launch(y[1:])
        module.variable("gains").write([5, 6, 7, 8])
        launch(y[2:])
    launch(y[3:])
    assert y.tolist() == [101, 202, 307, 408]
    assert module.variable("launches").numpy().item() == 4


def test_printf_prints_the_same(module, capfd):
    text, y = integers(list(b"total\0"), torch.int8), floats(1).zero_()
    assert_sound(module["print"][1, 1], text, y, expected=EITHER)
    torch.cuda.synchronize()
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == f"total at {y.data_ptr():#x} is 1.0\n" * 2
