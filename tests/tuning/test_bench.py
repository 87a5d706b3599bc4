"""`bench` against the stand-in's clock, where a launch costs 2.5 microseconds beside its kernel."""

import itertools

import pytest
from support.tuning import SOURCE, N, arrays

import cukiln
from cukiln.runtime.timing.sampling import Sampler, take_samples
from cukiln.runtime.timing.stopwatch import Lap


@pytest.fixture
def twice(standin):
    return cukiln.jit(SOURCE)["twice"]


def microseconds(value):
    return pytest.approx(value * 1e-6, abs=0.05e-6)


def test_time_leaves_out_the_events_and_the_start_of_the_kernel(twice):
    timing = cukiln.bench(twice[8, 128], *arrays())
    assert timing.median == microseconds(8.5)
    assert (timing.spread, timing.stable) == (0, True)
    assert len(timing.samples) >= 10


def test_bandwidth_is_that_of_the_arrays_unless_it_is_given(twice):
    x, y, n = arrays()
    timing = cukiln.bench(lambda: twice[8, 128](x, y, n))
    assert (timing.bytes, timing.peak_bytes_per_second) == (8 * N, 2048e9)
    assert timing.bytes_per_second == pytest.approx(8 * N / 8.5e-6, rel=0.01)
    assert "0.9 GB/s, 0% of the peak of 2,048" in str(timing)
    assert cukiln.bench(twice[8, 128], x, x, n).bytes == 4 * N
    assert cukiln.bench(twice[8, 128], x, y, n, bytes=5).bytes == 5


def test_function_of_several_launches_includes_the_gap_between_them(twice):
    def both(*arguments):
        twice[8, 128](*arguments)
        twice[16, 128](*arguments)

    assert cukiln.bench(both, *arrays()).median == microseconds(8.5 + 1.5 + 16.5)


def test_several_are_timed_in_turn(twice, standin):
    timings = cukiln.bench({"few": twice[8, 128], "many": twice[80, 128]}, *arrays())
    assert {name: each.median for name, each in timings.items()} == {
        "few": microseconds(8.5),
        "many": microseconds(80.5),
    }
    grids = [each["grid"][0] for each in standin.launches() if each["kernel"] != "empty"]
    batches = [grid for grid, runs in itertools.groupby(grids) if len(list(runs)) > 2]
    assert min(batches.count(8), batches.count(80)) >= 3


def test_cold_run_follows_a_fill_of_twice_the_cache_that_is_not_timed(twice, standin):
    timing = cukiln.bench(twice[8, 128], *arrays(), cold=True)
    assert timing.median == microseconds(8.5)
    last = [call for call in standin.calls() if call["call"] in ("fill", "launch")][-10:]
    assert [call.get("bytes") for call in last] == [8192, None] * 5


def test_stream_of_the_launch_is_the_one_that_is_timed(twice):
    launch = twice.configure(8, 128, stream=cukiln.Stream())
    assert cukiln.bench(launch, *arrays()).median == microseconds(8.5)


def test_work_on_two_streams_must_name_one(twice):
    stream, arguments = cukiln.Stream(), arrays()

    def work():
        twice[8, 128](*arguments)
        twice.configure(4, 128, stream=stream)(*arguments)

    with pytest.raises(cukiln.InputError, match="on 2 streams"):
        cukiln.bench(work)
    assert cukiln.bench(work, stream=stream).median == microseconds(4.5)


def test_function_that_launches_nothing_is_refused(twice):
    with pytest.raises(cukiln.InputError, match=r"put nothing on the stream.*nothing-to-time"):
        cukiln.bench(lambda: twice[8, 128], seconds=0.1)


def test_function_that_waits_for_the_gpu_is_timed_with_a_warning(twice):
    def waits(*arguments):
        twice[8, 128](*arguments)
        cukiln.device().synchronize()

    with pytest.warns(cukiln.FallbackWarning, match="waits for the GPU"):
        assert cukiln.bench(waits, *arrays()).median == microseconds(8.5)


def test_capture_is_not_broken_by_bench(twice):
    arguments = arrays()
    with cukiln.capture() as graph:
        twice[8, 128](*arguments)
        with pytest.raises(cukiln.InputError, match="being captured"):
            cukiln.bench(twice[8, 128], *arguments)
    assert cukiln.bench(graph.replay).median > 0


@pytest.mark.parametrize(
    ("launch", "settings"),
    [(3, {}), ({}, {}), ({"a": 1}, {}), (print, {"seconds": 0}), (print, {"bytes": -1})],
)
def test_bad_arguments_are_refused(launch, settings):
    with pytest.raises(cukiln.InputError, match="must be"):
        cukiln.bench(launch, **settings)


class ScriptedStopwatch:
    def __init__(self, laps):
        self.laps = itertools.cycle(laps)

    def time(self, work, count, hold, before):
        work()
        return list(itertools.islice(self.laps, count))


def test_runs_that_waited_for_the_host_are_dropped():
    sampler = Sampler(ScriptedStopwatch([Lap(1e-5, True), Lap(9e-5, False)]), tuple)
    take_samples([sampler], 5)
    assert (set(sampler.samples), sampler.is_stable, sampler.includes_host) == ({1e-5}, True, False)


def test_time_that_never_settles_ends_at_the_limit():
    sampler = Sampler(ScriptedStopwatch([Lap(1e-3, True), Lap(1.0, True), Lap(50.0, True)]), tuple)
    take_samples([sampler], 0.02)
    assert sampler.samples
    assert not sampler.is_stable
