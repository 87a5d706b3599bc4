import gc
import sys
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support.arrays import InterfaceArray, JaxArray, cupy_module, framework
from support.processes import eventually
from support.pytorch import CURRENT_STREAM
from support.standin import GREEN_STREAM

import cukiln

A, B, MINE = 160, 176, 192  # stream handles
PER_THREAD = 2


def joined(stream, *others):
    """Returns the calls of a launch on `stream` that is ordered both ways with the others."""
    before = [("wait", stream, other) for other in others]
    return [*before, ("launch", stream), *(("wait", other, stream) for other in others)]


@pytest.fixture
def order(module, standin):
    def of_a_launch(x, y, **settings):
        """The same on the general path, which a first launch takes, and on the native one."""
        kernel, orders = module["saxpy"], []
        configured = kernel.configure(1, 1, **settings)
        for launch in (configured, configured, configured if settings else kernel[1, 1]):
            launch(1.0, x, y, 8)
            orders.append(standin.order())
        assert orders[0] == orders[1] == orders[2]
        return orders[0]

    return of_a_launch


def test_launch_follows_the_frameworks_current_stream(order):
    tensor = framework(A)
    assert order(cukiln.Buffer(8, np.float32), tensor()) == [("launch", A)]
    tensor.current_stream = B
    assert order(tensor(), tensor()) == [("launch", B)]


def test_without_a_framework_the_stream_is_the_default(order):
    assert order(cukiln.Buffer(8, np.float32), None) == [("launch", 0)]


def test_launch_with_no_framework_array_follows_an_imported_framework(order, cupy):
    buffer = cukiln.Buffer(8, np.float32)
    assert order(buffer, cukiln.pointer(0x1000)) == joined(A, 0)
    assert order(None, None, ordered=False) == joined(A, 0)
    assert order(buffer, None, stream=MINE) == [("launch", MINE)]
    assert order(InterfaceArray(stream=B), None) == joined(B, A)
    assert order(framework(B)(), buffer) == [("launch", B)]
    cupy.stream = 0
    assert order(buffer, None) == [("launch", 0)]


def test_pytorch_is_asked_for_its_stream_only_once_it_has_started(order, torch, monkeypatch):
    assert order(None, None) == [("launch", 0)]
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", bool)
    assert order(None, None) == joined(CURRENT_STREAM, 0)
    monkeypatch.setitem(sys.modules, "cupy", cupy_module(stream=A))
    assert order(None, None) == joined(CURRENT_STREAM, A, 0)


def test_framework_that_cannot_use_the_gpu_is_passed_over(order, cupy):
    def refuse(_device):
        raise RuntimeError("cudaErrorInsufficientDriver")

    cupy.cuda.get_current_stream = refuse
    assert order(None, None) == [("launch", 0)]


def test_launch_with_no_arguments_enters_a_frameworks_capture(module, standin, cupy, monkeypatch):
    kernel = module["nothing"]
    kernel[1, 1]()
    standin.calls()
    monkeypatch.setattr(kernel, "_launch_checked", pytest.fail)
    with standin.capture(A) as destroy:
        kernel[1, 1]()
    assert standin.order() == []
    destroy()


@pytest.mark.parametrize("captured", [A, B])
def test_stream_that_is_being_captured_wins(order, standin, cupy, captured):
    with standin.capture(captured) as destroy:
        assert order(InterfaceArray(stream=B), None) == []
    destroy()


def test_buffer_is_complete_when_another_library_reads_it(standin, cupy):
    buffer = cukiln.Buffer(8, np.float32)
    standin.calls()
    assert buffer.__cuda_array_interface__["stream"] == 1
    assert standin.calls() == [{"call": "synchronize"}]
    with standin.capture(A) as destroy:
        assert buffer.__cuda_array_interface__["stream"] is None
    assert standin.calls() == []
    destroy()


def test_current_green_context_keeps_its_default_stream(order, standin):
    x = framework()()
    with standin.green_context():
        assert order(x, None) == order(None, None) == [("launch", GREEN_STREAM)]
        assert order(x, None, stream=MINE) == [("wait", MINE, GREEN_STREAM), ("launch", MINE)]
        cukiln.Event().record().wait(MINE)
        assert standin.order() == [("wait", MINE, GREEN_STREAM)]
        calls = order(foreign := JaxArray(), None)
        assert calls == [("wait", GREEN_STREAM, foreign.ordered_stream), ("launch", GREEN_STREAM)]
        assert standin.library.standin_context_depth() == 1
    with standin.green_context(device=1):
        assert order(x, None) == [("launch", 0)]


def test_green_context_outlasts_a_library_that_selects_its_gpu(order, standin):
    class Selecting(JaxArray):
        def __dlpack__(self, *, stream):
            standin.library.standin_set_device(0)
            return super().__dlpack__(stream=stream)

    with standin.green_context():
        assert order(Selecting(), None)[-1] == ("launch", GREEN_STREAM)
        assert order(None, None) == [("launch", GREEN_STREAM)]


def test_cooperative_grid_that_outgrows_a_green_context_is_explained(module, standin):
    with standin.green_context(), pytest.raises(cukiln.LaunchError, match="green context") as error:
        module["nothing"].configure(16 * 32 + 1, 32, cooperative=True)()
    assert error.value.cause == "cooperative-limit"


def test_mixed_frameworks_use_the_first_stream_and_order_the_other_both_ways(order):
    assert order(framework(A)(), framework(B)()) == [("wait", A, B), ("launch", A), ("wait", B, A)]
    assert order(framework(A)(), framework(A)()) == [("launch", A)]
    assert order(InterfaceArray(stream=B), framework(A)()) == [
        ("wait", A, B),
        ("launch", A),
        ("wait", B, A),
    ]


def test_explicit_stream_waits_for_the_arrays_but_does_not_hold_their_stream_up(order):
    x = framework(A)()
    assert order(x, x, stream=MINE) == [("wait", MINE, A), ("launch", MINE)]
    assert order(x, x, stream=A) == [("launch", A)]
    assert order(x, x, stream=MINE, ordered=False) == [("launch", MINE)]


def test_jax_is_told_the_launch_stream(order):
    x = JaxArray()
    assert (order(x, framework(A)()), x.ordered_stream) == ([("launch", A)], A)
    assert (order(x, None), x.ordered_stream) == (
        [("launch", 0)],
        1,
    )  # DLPack's name for the default stream


def test_capture_depends_on_nothing_outside_it(order, standin):
    cukiln.set_debug(True)
    with standin.capture(MINE) as destroy:
        assert order(framework(A)(), None, stream=MINE) == []
        assert (order(x := JaxArray(), None, stream=MINE), x.ordered_stream) == ([], 1)
    destroy()


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(("kind", "stream"), [(framework(A), MINE), (JaxArray, None)])
def test_array_lives_until_its_kernel_is_done_and_no_longer(module, standin, kind, stream, warm):
    launch = module["saxpy"].configure(1, 1, stream=stream)
    if warm:
        launch(1.0, kind(), None, 8)
    standin.busy = 1
    launch(1.0, x := kind(), None, 8)
    reference = weakref.ref(x)
    del x
    time.sleep(0.05)
    assert reference() is not None
    standin.busy = 0
    assert eventually(lambda: reference() is None)


@pytest.mark.parametrize("stream", [PER_THREAD, MINE])
def test_another_threads_finished_launch_frees_nothing_of_this_ones(module, standin, stream):
    tensor, launch = framework(A), module["saxpy"].configure(1, 1, stream=stream)
    slow, quick = arrays = [tensor(), tensor()]
    references = list(map(weakref.ref, arrays))
    standin.busy_thread = threading.get_native_id()
    launch(1.0, slow, None, 8)
    other = threading.Thread(target=launch, args=(1.0, quick, None, 8))
    other.start()
    other.join()
    del slow, quick, arrays
    assert eventually(lambda: references[1]() is None)
    assert references[0]() is not None
    standin.busy_thread = 0
    assert eventually(lambda: references[0]() is None)


def test_run_of_launches_shares_events_and_keeps_every_array(module, standin):
    tensor, launch = framework(A), module["saxpy"].configure(1, 1, stream=MINE)
    arrays = [tensor() for _ in range(1000)]
    references, events = list(map(weakref.ref, arrays)), standin.events
    standin.busy = standin.quiet = 1
    while arrays:
        launch(1.0, arrays.pop(), None, 8)
    time.sleep(0.05)
    assert all(reference() for reference in references)
    assert standin.events - events < 500
    standin.busy = 0
    assert eventually(lambda: not any(reference() for reference in references))


def test_handle_that_now_means_another_stream_shares_no_event(module, standin):
    tensor, launch = framework(A), module["saxpy"].configure(1, 1, stream=0)
    launch(1.0, tensor(), None, 8)
    standin.busy_stream, (slow, quick) = GREEN_STREAM, (tensor(), tensor())
    references = weakref.ref(slow), weakref.ref(quick)
    with standin.green_context():
        launch(1.0, slow, None, 8)
    launch(1.0, quick, None, 8)
    del slow, quick
    assert eventually(lambda: references[1]() is None)
    assert references[0]() is not None
    standin.busy_stream = 0


def test_each_kind_of_stream_object_is_accepted(module, standin):
    cupy_stream = type("Stream", (), {"ptr": A})()
    protocol = SimpleNamespace(__cuda_stream__=lambda: (0, A))
    for stream in (A, SimpleNamespace(cuda_stream=A), protocol, cupy_stream):
        module["nothing"].configure(1, 1, stream=stream)()
        assert standin.launch()["stream"] == A
    with pytest.raises(cukiln.InputError, match="str is not a stream"):
        module["nothing"].configure(1, 1, stream="default")


def test_launch_keeps_its_stream_open(module, standin):
    before = standin.streams
    launch = module["nothing"].configure(1, 1, stream=cukiln.Stream())
    assert standin.streams == before + 1
    del launch
    assert standin.streams == before


def test_launch_held_by_its_own_stream_is_collected(module, standin):
    before, stream = standin.streams, cukiln.Stream()
    stream.launch = module["nothing"].configure(1, 1, stream=stream)
    del stream
    gc.collect()
    assert standin.streams <= before


def test_events_order_and_time_streams(standin):
    first, second = cukiln.Stream(), cukiln.Stream()
    event = cukiln.Event().record(first)
    second.wait(event)
    assert standin.order() == [("wait", second.__cuda_stream__()[1], first.__cuda_stream__()[1])]
    start = cukiln.Event().record()
    assert cukiln.Event().record().milliseconds_since(start) == pytest.approx(0.001)
    with pytest.raises(cukiln.InputError, match="not been recorded"):
        second.wait(cukiln.Event())
