import numpy as np
import pytest

import cukiln


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=np.float32).reshape(3, 4).T,
        np.arange(3, dtype=">i4"),
        np.arange(6, dtype=np.uint8)[::2],
        np.ones(2, "f4,i8"),
        np.zeros((0, 2), np.int8),
        np.array(2.5),
    ],
    ids=["transposed", "big-endian", "strided", "records", "empty", "scalar"],
)
def test_values_come_back_as_they_went(standin, array):
    back = cukiln.Buffer.from_numpy(array).numpy()
    assert back.shape == array.shape
    assert back.tolist() == array.tolist()


def test_new_buffer_is_zeroed_and_freed_with_its_last_reference(standin):
    before = standin.allocations
    buffer = cukiln.Buffer((2, 3), "int16")
    assert (buffer.numpy().tolist(), standin.allocations) == ([[0] * 3] * 2, before + 1)
    del buffer
    assert standin.allocations == before


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        (-1, "f4", "invalid-option"),
        (1, object, "invalid-option"),
        (1, "flaot", "invalid-option"),
        (2**31, "f4", "out-of-memory"),
    ],
)
def test_impossible_buffers(standin, shape, dtype, cause):
    with pytest.raises(cukiln.Error, match=cause):
        cukiln.Buffer(shape, dtype)
