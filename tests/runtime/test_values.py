import ctypes
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cukiln

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


class Pair(ctypes.Structure):
    _fields_ = (("weight", ctypes.c_float), ("index", ctypes.c_longlong))


@pytest.fixture
def passed(module, standin):
    def bytes_that_reach_the_driver(kind, value):
        module[f"take_{kind}"][1, 1](value)
        return standin.launch()["arguments"][0]

    return bytes_that_reach_the_driver


def test_python_numbers_become_the_declared_types(module, standin):
    module["saxpy"][1, 1](2, None, None, 7)
    assert standin.launch()["arguments"] == [
        struct.pack("f", 2),
        bytes(8),
        bytes(8),
        struct.pack("i", 7),
    ]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_pass_up_to_their_limits_and_no_further(passed, standin, dtype):
    lowest, highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    for value in (lowest, 0, 1, highest):
        for spelling in (value, np.array(value, dtype)[()]):
            assert passed(dtype, spelling) == np.array(value, dtype).tobytes()
    for value in (lowest - 1, highest + 1, 10**5000):
        with pytest.raises(cukiln.ArgumentError, match=f"keep it from {lowest} to {highest}"):
            passed(dtype, value)
    assert standin.launches() == []


@reusing_fixtures
@given(st.sampled_from(["float16", "float32", "float64"]), st.floats(allow_nan=False))
def test_floats_round_as_numpy_does_and_never_overflow_quietly(passed, dtype, value):
    with np.errstate(over="ignore"):
        expected = np.array(value, dtype)
    for spelling in (value, np.float64(value)):  # the native path, and the one through Python
        if np.isinf(expected) and np.isfinite(value):
            with pytest.raises(cukiln.ArgumentError, match="within the range"):
                passed(dtype, spelling)
        else:
            assert passed(dtype, spelling) == expected.tobytes()


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("bool", True, b"\1"),
        ("bool", np.False_, b"\0"),
        ("char", b"a", b"a"),
        ("mode", 200, b"\xc8"),
        ("int32", ctypes.c_long(-2), struct.pack("i", -2)),
        ("bfloat16", 1 + 2**-8, b"\x80\x3f"),  # a tie goes to the even neighbour
        ("bfloat16", 1 + 3 * 2**-8, b"\x82\x3f"),
        ("bfloat16", float("-inf"), b"\x80\xff"),
        ("int3", (1, -2, 3), struct.pack("3i", 1, -2, 3)),
        ("int3", np.array([1, 2, 3], np.int32), struct.pack("3i", 1, 2, 3)),
        ("pair", Pair(0.5, 9), struct.pack("fq", 0.5, 9)),
        ("pair", np.frombuffer(Pair(1, 2), np.dtype("f4,i8", align=True))[0], bytes(Pair(1, 2))),
        pytest.param(
            "table", np.arange(2000, dtype="i4"), struct.pack("2000i", *range(2000)), id="8kB"
        ),
    ],
)
def test_other_values_go_by_value(passed, kind, value, expected):
    assert passed(kind, value) == expected


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("int32", 2.0, "the float 2.0 given, int wanted"),
        ("int32", "2", "str given, int wanted"),
        ("float32", None, "NoneType given, float wanted"),
        ("float32", 1j, "complex given"),
        ("float32", np.ones(1, np.float32), "ndarray given"),
        ("bfloat16", 3.4e38, "within the range of bfloat16"),
        ("bool", 2, "from 0 to 1"),
        ("int3", (1, 2), "2 numbers given, int3 wanted"),
        ("int3", (1, 2, 2**31), "keep it from"),
        ("int3", np.ones(3, np.float32), "float32 given"),
        ("pair", np.zeros((), "f4,i8"), "12 bytes given, Pair wanted"),
        ("int3", (ctypes.c_float * 3)(), "float32 given"),
        ("pair", np.complex128(1), "complex128 given"),
        ("pair", np.zeros((), np.dtype(">f4,>i8", align=True)), "big-endian"),
        ("pair", 5, "int given, Pair wanted"),
    ],
)
def test_wrong_values_are_refused(passed, kind, value, message):
    with pytest.raises(cukiln.ArgumentError, match=message):
        passed(kind, value)


def test_wrong_count_shows_the_signature(module):
    launch = module["saxpy"][1, 1]
    with pytest.raises(cukiln.ArgumentError, match="3 arguments given, 4 wanted") as caught:
        launch(1.0, None, None)
    assert caught.value.evidence == "saxpy(float a, const float* x, float* y, int n)"
    with pytest.raises(cukiln.ArgumentError, match=r"unpack them with \*"):
        launch((1.0, None, None, 1))
