"""The norm's launches. tests/gpu/test_examples.py trains with it."""

import pytest
from support.examples import EXAMPLES, failure, imported, run

import cukiln


def test_each_row_gets_a_block_of_whole_warps(standin):
    norm = imported("rms_norm", "norm")
    x, weight = cukiln.Buffer((3, 5, 70), "float16"), cukiln.Buffer(70, "float32")
    y, scale = norm.forward(x, weight, norm.EPSILON)
    gradients = norm.backward(y, x, weight, scale)
    layouts = [(array.shape, array.dtype) for array in (scale, *gradients.values())]
    assert layouts == [((3, 5), "float32"), (x.shape, "float16"), ((70,), "float32")]
    assert [(each["grid"][0], each["block"][0]) for each in standin.launches()] == [(15, 96)] * 2
    with pytest.raises(ValueError, match=r"needs the shape \(70,\)"):
        norm.rms_norm(x, cukiln.Buffer(69, "float32"))


def test_missing_driver_is_a_message():
    hidden = "from cukiln.runtime.driver import library; library.LIBRARY = 'libcuda-absent.so'"
    assert "driver-library-missing" in failure(run(EXAMPLES / "rms_norm", "torch", before=hidden))
