import gc
import threading
import time
import weakref

import numpy as np
import pytest
from support.arrays import JaxArray, framework
from support.processes import eventually

import cukiln

A, MINE = 160, 192  # stream handles
TINY = 'extern "C" __global__ void fill(float* x) {}'


def replays(standin):
    return [
        (call["stream"], call["launches"]) for call in standin.calls() if call["call"] == "replay"
    ]


def test_launches_are_recorded_and_run_only_by_a_replay(module, standin):
    x, tensor = cukiln.Buffer(8, np.float32), framework(A)()
    explicit = module["saxpy"].configure(1, 1, stream=MINE)
    with cukiln.capture() as graph:
        for launch, array in [
            (module["saxpy"][1, 1], x),
            (module["saxpy"][1, 1], tensor),
            (explicit, x),
        ]:
            assert launch(1.0, array, array, 8) is None
    assert standin.order() == []
    graph.replay()
    graph.replay(MINE)
    assert replays(standin) == [(0, 3), (MINE, 3)]
    graph.replay(MINE)
    assert standin.order() == [("wait", MINE, 0), ("replay", MINE)]
    module["saxpy"][1, 1](1.0, x, x, 8)
    assert standin.order() == [("launch", 0)]


def test_captured_launches_are_still_checked(module):
    with pytest.raises(cukiln.ArgumentError, match="float64 given"), cukiln.capture():
        module["saxpy"][1, 1](1.0, framework(A)("float64"), None, 8)


def test_other_threads_launch_as_ever_during_a_capture(module, standin):
    with cukiln.capture() as graph:
        thread = threading.Thread(target=module["nothing"][1, 1])
        thread.start()
        thread.join()
    assert standin.order() == [("launch", 0)]
    graph.replay()
    assert replays(standin) == [(0, 0)]


def test_module_and_arrays_live_as_long_as_the_graph_and_no_longer(standin):
    before = standin.settled_modules(), standin.allocations, standin.graphs
    arrays = [cukiln.Buffer(8, np.float32), framework(A)()]
    alive = list(map(weakref.ref, arrays))
    with cukiln.capture() as graph:
        kernel = cukiln.jit(TINY)["fill"]
        kernel[1, 1](arrays.pop())
        kernel[1, 1](cukiln.pointer(arrays.pop()))
    del kernel
    time.sleep(0.05)
    assert all(reference() for reference in alive)
    assert (standin.modules, standin.allocations, standin.graphs) == tuple(
        count + 1 for count in before
    )
    del graph
    assert eventually(lambda: (standin.modules, standin.allocations, standin.graphs) == before)
    assert eventually(lambda: not any(reference() for reference in alive))


@pytest.mark.parametrize("warm", [False, True])
def test_another_librarys_graph_keeps_them_too_but_not_torchs_tensors(standin, torch, warm):
    held = [cukiln.jit(TINY)["fill"], cukiln.Buffer(8, np.float32), torch.ones(8)]
    alive = list(map(weakref.ref, held))
    launch = held[0].configure(1, 1, stream=MINE)
    if warm:
        launch(held[1]), launch(held[2])
    with standin.capture(MINE) as destroy:
        assert (launch(held[1]), launch(held[2])) == (None, None)
    del launch, held
    time.sleep(0.05)
    assert [reference() is not None for reference in alive] == [True, True, False]
    destroy()
    assert eventually(lambda: not any(reference() for reference in alive))


def test_an_error_ends_the_capture_and_leaves_no_graph(module, standin):
    before = standin.graphs
    with pytest.raises(ZeroDivisionError), cukiln.capture() as graph:
        module["saxpy"][1, 1](1.0, JaxArray(), None, 1 // 0)
    with pytest.raises(cukiln.InputError, match="has not ended well"):
        graph.replay()
    module["nothing"][1, 1]()
    assert standin.order() == [("launch", 0)]
    gc.collect()
    assert standin.graphs <= before


def test_reading_a_buffer_inside_a_capture_is_explained(module):
    x = cukiln.Buffer(8, np.float32)
    with pytest.raises(cukiln.DriverError, match="cuStreamEndCapture") as caught, cukiln.capture():
        for act in (x.numpy, module["nothing"][1, 1]):
            with pytest.raises(cukiln.DriverError, match="capture-broken"):
                act()
    assert caught.value.cause == "capture-broken"


def test_what_would_run_at_once_is_refused(module):
    elsewhere = cukiln.jit(TINY, device=1)["fill"]
    with cukiln.capture() as first:
        pass
    with cukiln.capture():
        with pytest.raises(cukiln.InputError, match="is for GPU 0"):
            elsewhere[1, 1](None)
        with pytest.raises(cukiln.InputError, match="inside a capture"):
            first.replay()
        with pytest.raises(cukiln.InputError, match="already under way"), cukiln.capture():
            pass
