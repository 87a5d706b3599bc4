"""Structs that are given by their members. The expected bytes are laid out by `struct.pack`."""

import array as arrays
import gc
import struct
import sysconfig
import time
import weakref
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from support.arrays import DLPackArray, InterfaceArray, JaxArray, framework
from support.processes import eventually

import cukiln
from cukiln.runtime.arguments.structs import members_of
from cukiln.runtime.launch.kernel import watch_launches

A, B, MINE = 160, 176, 192  # stream handles
Tensor = framework(A)
X, Y = Tensor(address=0x1000), Tensor(address=0x2000)
FLAT = {"x": X, "y": Y, "n": 8, "scale": 0.5}
INNER = {"tag": 7, "x": X, "count": -2}
INNER_BYTES = struct.pack("bPh6x", 7, 0x1000, -2)
NESTED = {"on": True, "inner": INNER, "color": (1, 2, 3, 4), "lambda_": 0.25, "in": None}
ARRAYS = {
    "m": [[1, 2, 3], (4, 5, 6)],
    "rows": [X, None],
    "items": (INNER, INNER),
    "name": [97, 98, 0, 0, 0, 0],
    "pairs": [(1, 2), (3, 4)],
}
FlatTuple = namedtuple("FlatTuple", "scale n y x")


@dataclass
class Flat:
    x: object
    y: object
    n: int
    scale: float


@dataclass(frozen=True, slots=True)
class Inner:
    count: int
    x: object
    tag: int


@pytest.fixture
def passed(structs, standin):
    def bytes_that_reach_the_driver(name, *arguments):
        """They are the same from Python, which checks a first launch, and then from C."""
        for _ in range(2):
            structs[name][1, 1](*arguments)
        first, second = standin.launches()
        assert first == second
        return first["arguments"][-1]

    return bytes_that_reach_the_driver


@pytest.mark.parametrize("kind", [dict, OrderedDict, Flat, FlatTuple])
def test_members_go_by_name_and_not_by_order(passed, kind):
    assert passed("flat", kind(**FLAT)) == struct.pack("PPif", 0x1000, 0x2000, 8, 0.5)


@pytest.mark.parametrize("inner", [INNER, Inner(**INNER), INNER_BYTES])
def test_nested_struct_has_zeros_for_padding(passed, inner):
    expected = struct.pack("?7x24s4fdP", True, INNER_BYTES, 1, 2, 3, 4, 0.25, 0)
    assert passed("nested", 1, NESTED | {"inner": inner}) == expected


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"name": b"ab"},
        {"m": np.arange(1, 7, dtype="i4").reshape(2, 3)},
        {"m": [np.array([1, 2, 3], "i4"), (np.int64(4), 5, 6)]},
        {"rows": np.array([0x1000, 0], "u8")},
        {"rows": [cukiln.pointer(0x1000), None]},
    ],
)
def test_fixed_arrays(passed, change):
    members = *range(1, 7), 0x1000, 0, INNER_BYTES * 2, b"ab", 1, 2, 3, 4
    assert passed("arrays", ARRAYS | change) == struct.pack("6i2P48s6s2x4e", *members)


def test_struct_around_one_array_takes_a_list(passed):
    assert passed("three", [X, None, Y]) == struct.pack("3P", 0x1000, 0, 0x2000)


def test_host_array_that_also_offers_dlpack_is_still_a_structs_bytes(passed):
    on_host = type("OnHost", (arrays.array,), {"__dlpack__": None})("q", [1, 2, 3])  # as JAX's is
    assert passed("flat", on_host) == struct.pack("3q", 1, 2, 3)


def test_field_that_is_set_after_the_first_launch_is_not_overlooked(passed):
    @dataclass
    class Late(Flat):
        extra: int = field(init=False)

    passed("flat", given := Late(**FLAT))
    given.extra = 1
    with pytest.raises(cukiln.ArgumentError, match="with the field 'extra'"):
        passed("flat", given)


def test_empty_struct(passed):
    assert passed("empty", {}) == b"\0"


def test_wrappers_lift_a_members_checks(passed):
    view, doubles = Tensor(shape=(4,), strides=(2,)), Tensor("float64", address=0x2000)
    given = FLAT | {"x": cukiln.strided(view), "y": cukiln.pointer(doubles)}
    assert passed("flat", given) == passed("flat", FLAT)


def test_extents_of_a_member_are_checked(passed):
    good, bad = Tensor(shape=(2, 4)), Tensor(shape=(4, 2))
    assert passed("rows", {"rows": good, "several": [good, None]})[8:10] == b"\0\x10"
    with pytest.raises(cukiln.ArgumentError, match=r"\(p.several\[1\]\): float32\[4, 2\] given"):
        passed("rows", {"rows": good, "several": [good, bad]})


def test_tensor_map_is_a_member_like_any_other(passed, structs, standin):
    tiles = cukiln.TensorMap(Tensor(shape=(16, 16)), (4, 4))
    offset = structs["mapped"].info.parameters[0].fields[1].offset
    assert passed("mapped", {"row": 3, "map": tiles}) == b"\3".ljust(offset, b"\0") + bytes(tiles)
    structs["mapped"][1, 1]({"row": 3, "map": tiles})
    assert standin.order() == [("launch", A)]


@pytest.mark.parametrize(
    ("change", "summary", "fix"),
    [
        ({"inner": INNER | {"x": Tensor("float64")}}, "(p.inner.x): float64 given, const float* wanted", "convert"),
        ({"inner": INNER | {"count": 40_000}}, "(p.inner.count): 40000 given, short wanted", "keep it"),
        ({"inner": INNER | {"count": X}}, "(p.inner.count): TableArray given", "check the order"),
        ({"inner": {"tag": 1, "x": X, "cont": 2}}, "(p.inner): a dict with the field 'cont' given", "use 'count'"),
        ({"inner": INNER | {"extra": 2}}, "(p.inner): a dict with the field 'extra' given", "leave extra out"),
        ({"inner": {"tag": 1}}, "(p.inner): a dict without x, count given, Inner wanted", "give x, count"),
        ({"inner": Flat(**FLAT)}, "(p.inner): a Flat with the field 'y' given", "count, tag"),
        ({"inner": (7, X, 2)}, "(p.inner): tuple given, Inner wanted", "named tuple with tag, x, count"),
        ({"inner": None}, "(p.inner): NoneType given", "pass a dict"),
        ({"color": (1, 2)}, "(p.color): 2 numbers given, float4 wanted", "pass 4"),
        ({"in": JaxArray()}, "(p.in): read-only float32 given", "const"),
        ({"in": 0x1000}, "(p.in): int given", "cukiln.pointer()"),
        ({"in_": None}, "(p): a dict with the field 'in' given", "leave in out"),
    ],
)  # fmt: skip
def test_bad_member_is_named_by_its_path(passed, standin, change, summary, fix):
    passed("nested", 1, NESTED)
    with pytest.raises(cukiln.ArgumentError) as caught:
        passed("nested", 1, NESTED | change)
    assert caught.value.summary.startswith(f"nested: argument 2 {summary}")
    assert fix in caught.value.fix
    assert standin.launches() == []


@pytest.mark.parametrize(
    ("change", "summary"),
    [
        ({"m": [[1, 2, 3]]}, "(p.m): a list of length 1 given"),
        ({"m": [[1, 2, 3], [4, 5, 6.0]]}, "(p.m[1][2]): the float 6.0 given, int wanted"),
        ({"m": np.ones((2, 3))}, "(p.m): float64 given"),
        ({"m": np.ones((3, 2), "i4")}, "(p.m): an array of shape (3, 2) given"),
        ({"rows": X}, "(p.rows): TableArray given"),
        ({"items": [INNER, INNER | {"x": 1.0}]}, "(p.items[1].x): float given"),
        ({"name": b"too long"}, "(p.name): 8 bytes given"),
    ],
)
def test_bad_element_is_named_by_its_index(passed, change, summary):
    passed("arrays", ARRAYS)
    with pytest.raises(cukiln.ArgumentError) as caught:
        passed("arrays", ARRAYS | change)
    assert summary in caught.value.summary


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("empty", None, "pass {}"),
        ("empty", None, "pass its 1 byte as"),
        ("flat", OrderedDict(), "an OrderedDict without"),
        ("mapped", {"row": 1, "map": X}, "pass a cukiln.TensorMap"),
        ("mapped", {"row": 1, "map": {}}, "pass a cukiln.TensorMap"),
        ("arrays", ARRAYS | {"name": "ab"}, "pass its .encode()"),
        ("arrays", ARRAYS | {"m": [0] * 6}, "length 2, nested once for each axis"),
    ],
)
def test_message_suits_the_member(passed, name, value, words):
    with pytest.raises(cukiln.ArgumentError) as caught:
        passed(name, value)
    assert words in str(caught.value)


def test_unknown_layout_says_why_and_still_takes_bytes(passed, structs):
    reason = structs["bits"].info.parameters[0]._layout_problem
    with pytest.raises(cukiln.ArgumentError, match="layout is not known") as caught:
        passed("bits", {"low": 1, "high": 2})
    assert caught.value.summary == "bits: argument 1 (p): a dict given, Bits wanted"
    assert f"The struct's layout is not known: {reason}." in str(caught.value)
    assert passed("bits", b"abcd") == b"abcd"
    with pytest.raises(cukiln.ArgumentError, match="not known: the code was compiled elsewhere"):
        cukiln.load(structs.build.cubin)["flat"][1, 1](FLAT)
    with pytest.raises(cukiln.ArgumentError, match="a dict given, 1 byte wanted"):
        cukiln.load(structs.build.cubin)["empty"][1, 1]({})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("flat", FLAT),
        ("flat", Flat(**FLAT)),
        ("flat", FlatTuple(**FLAT)),
        ("flat", bytes(24)),
        ("three", {"items": [X, cukiln.strided(Y), None]}),
        ("arrays", ARRAYS | {"items": [Inner(**INNER), INNER]}),
        ("matrix", Tensor(shape=(2, 3), strides=(1, 2))),
    ],
)
def test_second_launch_stays_in_native_code(structs, only_native, name, value):
    structs[name][1, 1](value)
    only_native(structs[name])
    structs[name][1, 1](value)


def test_arrays_inside_choose_the_stream(structs, standin):
    for _ in range(2):
        structs["flat"][1, 1](FLAT)
        assert standin.order() == [("launch", A)]
        structs["flat"][1, 1](FLAT | {"y": framework(B)()})
        assert standin.order() == [("wait", A, B), ("launch", A), ("wait", B, A)]
        structs["flat"][1, 1](FLAT | {"x": (foreign := JaxArray())})
        assert (standin.order(), foreign.ordered_stream) == ([("launch", A)], A)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(("kind", "stream"), [(Tensor, MINE), (JaxArray, None)])
def test_array_outlives_its_place_in_the_dict(structs, standin, kind, stream, warm):
    launch = structs["flat"].configure(1, 1, stream=stream)
    if warm:
        launch(FLAT | {"x": kind()})
    standin.busy = 1
    launch(given := FLAT | {"x": kind()})
    alive = weakref.ref(given.pop("x"))
    time.sleep(0.05)
    assert alive()
    standin.busy = 0
    assert eventually(lambda: not alive())


@pytest.mark.parametrize("warm", [False, True])
def test_frameworks_graph_keeps_buffers_inside_but_no_tensors(structs, standin, torch, warm):
    launch = structs["flat"].configure(1, 1, stream=MINE)
    if warm:
        launch(FLAT | {"x": torch.ones(8), "y": cukiln.Buffer(8, "f4")})
    given = Flat(torch.ones(8), cukiln.Buffer(8, "f4"), 8, 1.0)
    if warm:
        launch(Flat(None, None, 8, 1.0))
    tensor, buffer = weakref.ref(given.x), weakref.ref(given.y)
    with standin.capture(MINE) as destroy:
        launch(given)
    del given
    assert (tensor(), bool(buffer())) == (None, True)
    destroy()
    assert eventually(lambda: not buffer())


def test_watcher_sees_the_arrays_inside(structs):
    with watch_launches((seen := []).append):
        structs["nested"][1, 1](1, NESTED)
    assert [call.flat_arguments for call in seen] == [[1, X, None]]


def test_member_outside_its_struct_is_refused_before_anything_is_packed(structs):
    kernel = structs["flat"]
    (whole,) = kernel.info.parameters
    damaged = replace(whole, fields=(replace(whole.fields[0], offset=20),))
    with pytest.raises(ValueError, match="damaged layout"):
        cukiln.Kernel(replace(kernel.info, parameters=(damaged,)), kernel._images[0])


def test_subclass_that_is_never_set_up_can_be_collected():
    chooser = type("Chooser", (cukiln.Kernel,), {"__init__": lambda self: None})()
    chooser.cycle, alive = chooser, weakref.ref(chooser)
    del chooser
    gc.collect()
    assert not alive()


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="classes are immortal"
)
def test_class_that_refers_to_its_kernel_is_collected(standin):
    @dataclass
    class Params:
        n: int
        kernel = cukiln.jit("struct P { int n; }; __global__ void k(P p) {}")["k"]

    Params.kernel[1, 1](Params(1))
    alive = weakref.ref(Params)
    del Params
    gc.collect()
    assert not alive()


def test_only_dicts_dataclasses_and_named_tuples_have_members():
    @dataclass
    class Exposed:
        __cuda_array_interface__: dict

    assert members_of(FLAT) == members_of(Flat(**FLAT)) == members_of(FlatTuple(**FLAT)) == FLAT
    assert not any(map(members_of, [Flat, (1, 2), [1], b"ab", 1, None, X, Exposed({})]))


@pytest.mark.parametrize(
    ("array", "strides"),
    [
        (Tensor(shape=(2, 3)), (3, 1)),
        (Tensor(shape=(2, 3), strides=(1, 2)), (1, 2)),
        (cukiln.strided(Tensor(shape=(2, 3), strides=(0, -1))), (0, -1)),
        (cukiln.pointer(Tensor("int32", shape=(2, 3))), (3, 1)),
        (DLPackArray(shape=(2, 3), strides=(8, 2)), (8, 2)),
        (InterfaceArray(shape=(2, 3), strides=(4, 16)), (1, 4)),
        ({"data_": X, "sizes_": (2, 3), "strides_": [5, 1]}, (5, 1)),
    ],
)
def test_accessor_gets_sizes_and_strides_in_items(passed, array, strides):
    assert passed("matrix", array) == struct.pack("P4i", 0x1000, 2, 3, *strides)
    assert passed("wide_matrix", array) == struct.pack("P4q", 0x1000, 2, 3, *strides)


def test_accessors_inside_a_struct_take_pytorch_views(passed, torch):
    column, buffer = torch.ones(4, 5)[:, 2], cukiln.Buffer(7, "f4")
    expected = struct.pack("iPqqPqq", 1, column.data_ptr(), 4, 5, buffer.address, 7, 1)
    assert passed("accessors", {"n": 1, "both": [column, buffer]}) == expected


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (Tensor(shape=(6,)), "pass an array with 2 axes"),
        (Tensor("float64", (2, 3)), "convert it to float32"),
        (cukiln.pointer(Tensor("float64", (2, 3))), "4-byte items"),
        (JaxArray(shape=(2, 3)), "read-only"),
        (Tensor(shape=(2**16, 2**15), strides=(0, 0)), "PackedTensorAccessor64"),
        (Tensor(shape=(3, 3), strides=(2**30, 1)), "PackedTensorAccessor64"),
        (InterfaceArray(shape=(2, 3), strides=(18, 6)), "not whole items"),
        (None, "pass a GPU array"),
        (np.ones((2, 3), "f4"), "a host array given"),  # whose 24 bytes are the accessor's size
        (cukiln.pointer(0x1000), "pass a GPU array"),
    ],
)
def test_array_that_an_accessor_cannot_describe_is_refused(passed, array, message):
    passed("matrix", Tensor(shape=(2, 3), strides=(3, 1)))
    with pytest.raises(cukiln.ArgumentError, match=message):
        passed("matrix", array)


def test_accessor_of_vectors_takes_no_array_of_their_components(passed):
    passed("quads", {"data_": X, "sizes_": [2], "strides_": [1]})
    with pytest.raises(cukiln.ArgumentError, match="16-byte items"):
        passed("quads", Tensor(strides=(1,)))
