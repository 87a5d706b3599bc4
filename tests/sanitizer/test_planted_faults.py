"""Each planted fault is reported exactly, and does no harm."""

import math
import re
from pathlib import Path

import pytest
from support.faults import FAULTS, SOURCE, N, line_of, ones

import cukiln

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MARGIN, CANARY = 256, 77


class Margins:
    """Makes arrays as `ones` does, each with canaries before and after it."""

    def __init__(self):
        self.margins = []

    def ones(self, *shape, dtype="float32"):
        whole = ones(math.prod(shape) + 2 * MARGIN, dtype=dtype)
        self.margins += [whole[:MARGIN].fill_(CANARY), whole[-MARGIN:].fill_(CANARY)]
        return whole[MARGIN:-MARGIN].view(shape)

    def are_untouched(self):
        return all((margin == CANARY).all() for margin in self.margins)


@pytest.fixture
def module():
    if int(cukiln.device().target.removeprefix("sm_")) < 80:
        pytest.skip("needs sm_80 or later")
    return cukiln.jit(SOURCE)


def error_of(launch, *arguments):
    with cukiln.sanitize(), pytest.raises(cukiln.BoundsError) as caught:
        launch(*arguments)
    return caught.value


def test_table_has_every_planted_fault():
    assert re.findall(r"// fault: (\w+)", SOURCE.read_text()) == list(FAULTS)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_reported_exactly(module, name):
    fault = FAULTS[name]
    error = error_of(fault.launch, module)
    assert {key: getattr(error, key) for key in fault.expected} == fault.expected
    assert error.kernel.partition("<")[0] == name
    assert (Path(error.file).name, error.line) == (SOURCE.name, line_of(f"fault: {name}"))


@pytest.mark.parametrize("name", FAULTS)
def test_fault_harms_neither_memory_nor_the_next_launch(module, name):
    margins = Margins()
    error_of(FAULTS[name].launch, module, margins.ones)
    assert margins.are_untouched()
    y = ones(N)
    with cukiln.sanitize():
        module["missing_guard"][1, N](y)
    assert y.tolist() == [2] * N


def test_each_launch_of_a_kernel_is_judged_alone(module):
    launch = module["missing_guard"][1, N]
    assert error_of(launch, ones(N - 5)).count == 5
    with cukiln.sanitize():
        launch(ones(N))
    error = error_of(launch, ones(N - 2))
    assert (error.index, error.count) == (N - 2, 2)


def test_inlined_callers_are_listed_innermost_first(module):
    chain = error_of(FAULTS["inlined"].launch, module).inline_chain
    assert [(frame.function, Path(frame.file).name, frame.line) for frame in chain] == [
        ("item", SOURCE.name, line_of("fault: inlined")),
        ("next_item", SOURCE.name, line_of("calls: item")),
        ("inlined", SOURCE.name, line_of("calls: next_item")),
    ]


def test_bad_read_gives_zero(module):
    x, y = ones(N + 1), ones(N)
    error_of(module["read_after"][1, N], x[:N], y)
    assert y.tolist() == [1] * (N - 1) + [0]


def test_only_the_bad_write_is_skipped(module):
    x, y = ones(2 * N).chunk(2)
    error_of(module["into_neighbour"][1, N], x, y)
    assert (x.tolist(), y.tolist()) == ([1] + [2] * (N - 1), [1] * N)


@pytest.mark.parametrize(("shift", "thread"), [(1, N - 1), (-1, 0)])
def test_neighbouring_shared_array_is_untouched(module, shift, thread):
    y = ones(N)
    error = error_of(module["shared_into_neighbour"][1, N], y, shift)
    assert (error.argument, error.thread) == ("middle", (thread, 0, 0))
    assert y.tolist() == ([3] + [4] * (N - 1))[::shift]


def test_jax_array_is_not_written(module):
    x = pytest.importorskip("jax.numpy").ones(N, "float32")
    error = error_of(module["write_to_read_only"][1, N], x)
    assert (error.cause, error.argument, x.tolist()) == ("read-only-array", "x", [1] * N)
