"""Which calls share a winner, how long it is kept, and what happens where no search can be made."""

import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.tuning import N, arrays, doubled, tune

import cukiln
from cukiln.tuning.evaluator import Evaluator

pytestmark = pytest.mark.usefixtures("computing_standin")


@pytest.fixture
def measured(monkeypatch):
    """The configuration of each candidate that is measured by itself."""
    configurations, measure = [], Evaluator.measure

    def noting(evaluator, candidate, *rest):
        configurations.append(candidate.trial.configuration)
        return measure(evaluator, candidate, *rest)

    monkeypatch.setattr(Evaluator, "measure", noting)
    return configurations


def test_default_key_is_the_shapes_and_each_call_gets_its_own_grid(standin, searches):
    twice, (x, y, _) = tune(), arrays()
    for n in (N, N, 300, np.int32(130), np.int32(1), np.int32(257), 300):
        twice(x, y, n)
    twice(x, y=y, n=129), twice(x, y=y, n=1)
    twice(*arrays(120))
    assert [launch["grid"][0] for launch in standin.launches()] == [8, 8, 3, 2, 1, 3, 3, 2, 1, 1]
    assert searches == [((N,), (N,)), ((120,), (120,))]


@pytest.mark.parametrize(
    ("key", "keys"), [(lambda n: n.bit_length(), [10, 7]), ("n", [1000, 600, 64])]
)
def test_key_decides_which_calls_share_a_search(searches, key, keys):
    twice = tune(key=key, space={"BLOCK": [128]})
    for n in (1000, 600, 64):
        twice(*arrays(n))
    assert searches == keys


def test_member_of_a_struct_that_a_rule_reads_is_watched(standin):
    grouped, (x, y, _) = tune("grouped", grid=lambda p, BLOCK: cukiln.cdiv(p["n"], BLOCK)), arrays()
    for n in (N, N, 200, 200, 1):
        grouped({"n": n, "x": x, "y": y, "step": 1})
    assert [launch["grid"][0] for launch in standin.launches()] == [8, 8, 2, 2, 1]


def test_known_call_runs_no_python(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)  # whose stream is asked for in Python
    twice, arguments, frames = tune(), arrays(), []
    for _ in range(3):
        twice(*arguments)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    twice(*arguments)
    sys.setprofile(None)
    assert frames == []


def test_tuned_kernel_that_is_dropped_unloads_its_code(standin):
    before, twice = standin.settled_modules(), tune()
    twice(*arrays())
    assert standin.modules > before
    del twice
    gc.collect()
    assert standin.modules == before


def test_configure_launches_on_another_stream(standin):
    stream = cukiln.Stream()
    tune().configure(stream=stream)(*arrays())
    assert standin.launch()["stream"] == stream.__cuda_stream__()[1]


def test_stored_winner_needs_no_search_and_no_compile(searches, compiles):
    space = {"FLAW": [7, 0], "BLOCK": [64, 128]}
    first = tune(space=space).search(*arrays())
    compiles.clear()
    second = tune(space=space).search(*arrays())
    assert (len(searches), compiles, first.cached, second.cached) == (1, [], False, True)
    assert (second.trials, second.key) == (first.trials, first.key)


def test_threads_that_want_one_key_search_once(searches):
    twice = tune()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: twice(*arrays()), range(3)))
    assert len(searches) == 1


@pytest.mark.parametrize("edited", ["kernels.cu", "extra.cuh"])
def test_edit_makes_the_winner_stale(source, edited):
    tune(source=source).search(*arrays())
    with source.with_name(edited).open("a") as file:
        file.write("// edited\n")
    assert not tune(source=source).search(*arrays()).cached


def test_edit_to_a_header_that_only_the_winner_includes_makes_it_stale(source):
    source.write_text(f"#include PART\n{source.read_text()}")
    for name in ("first.cuh", "second.cuh"):
        source.with_name(name).write_text("")
    space = {"PART": ['"first.cuh"', '"second.cuh"'], "BLOCK": [32, 128]}
    arguments = {
        "source": source,
        "space": space,
        "where": lambda PART, BLOCK: ("first" in PART) == (BLOCK == 32),
    }
    assert [tune(**arguments).search(*arrays()).cached for _ in range(2)] == [False, True]
    source.with_name("second.cuh").write_text("// edited")
    assert not tune(**arguments).search(*arrays()).cached


@pytest.mark.parametrize(
    "change",
    [
        {"device": 1},
        {"toolkit": "12"},
        {"options": ["--use_fast_math"]},
        {"space": {"BLOCK": [32, 128, 256]}},
        {"where": lambda BLOCK: BLOCK < 128},
        {"grid": lambda n, BLOCK: n // BLOCK + 2},
        {"expect": doubled},
        {"cold": True},
        {"max_registers": 200},
        {"refresh": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_change_that_could_alter_the_winner_brings_a_new_search(measured, change):
    tune().search(*arrays())
    measured.clear()
    assert not tune(**change).search(*arrays(device=change.get("device"))).cached
    assert len(measured) >= 2


def test_correction_to_what_expect_calls_brings_a_new_search():
    def expecting(tolerated):
        def right(x):
            return 2 * x.numpy() + tolerated

        return lambda x: {"y": right(x)}

    cached = [tune(expect=expecting(error)).search(*arrays()).cached for error in (0, 0, 1e-9)]
    assert cached == [False, True, False]


def test_two_sets_of_rules_keep_a_winner_each(searches):
    for _ in range(2):
        tune().search(*arrays())
        tune(where=lambda BLOCK: BLOCK < 128).search(*arrays())
    assert len(searches) == 2


def test_change_to_a_linked_binary_brings_a_new_search(source):
    def search(value):
        part = (
            f".version 8.0\n.target sm_90\n.address_size 64\n.visible .global .u32 value = {value};"
        )
        return tune(source=[source, part.encode()]).search(*arrays()).cached

    assert list(map(search, (1, 1, 2))) == [False, True, False]


def test_rules_that_are_only_written_differently_keep_the_winner():
    tune().search(*arrays())
    assert tune(grid=lambda BLOCK, n: -(-n // BLOCK), where=lambda: 1 > 0).search(*arrays()).cached


def test_winner_travels_through_a_shared_tier(source, tmp_path, monkeypatch, searches, compiles):
    monkeypatch.setenv("CUKILN_REMOTE", str(tmp_path / "shared"))
    monkeypatch.setenv("CUKILN_CACHE_DIR", str(tmp_path / "one host"))
    tune(source=source).search(*arrays())
    (checkout := tmp_path / "elsewhere").mkdir()
    for name in ("kernels.cu", "extra.cuh"):
        shutil.copy(tmp_path / name, checkout)
    monkeypatch.setenv("CUKILN_CACHE_DIR", str(tmp_path / "another"))
    compiles.clear()
    assert tune(source=checkout / "kernels.cu").search(*arrays()).cached
    assert (len(searches), compiles) == (1, [])


SEARCH = """
import signal
from support.tuning import arrays, tune
from cukiln.tuning.records import Journal
import os, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

def append(journal, trial, append=Journal.append):
    append(journal, trial)
    if journal._count == 4:
        os.kill(os.getpid(), int(sys.argv[1]))

Journal.append = append
tune(space={"BLOCK": range(32, 288, 32)}).search(*arrays())
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_interrupted_search_keeps_its_measurements(standin, measured, ending):
    paths = {"LD_LIBRARY_PATH": str(standin.path.parent), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", SEARCH, str(int(ending))]
    assert (
        subprocess.run(command, env=os.environ | paths, capture_output=True).returncode == -ending
    )
    result = tune(space={"BLOCK": range(32, 288, 32)}).search(*arrays())
    # The first runs again, since its outputs are what the others must give.
    assert (len(result.trials), len(measured), measured[0]) == (8, 5, {"BLOCK": 32})


def test_larger_budget_goes_on_from_the_smaller_one(measured):
    space = {"BLOCK": range(1, 1001)}
    tune(space=space, trials=5).search(*arrays())
    measured.clear()
    assert (len(tune(space=space, trials=8).search(*arrays()).trials), len(measured)) == (8, 4)


def test_failed_search_is_not_held_against_better_data():
    x, y, n = arrays()
    twice = tune(expect=lambda: {"y": np.full(N, 2)})
    with pytest.raises(cukiln.TuningError):
        twice(x, y, n)
    assert len(twice.search(cukiln.Buffer.from_numpy(np.ones(N, "float32")), y, n).trials) == 3


def test_new_key_in_a_capture_is_refused_and_a_stored_one_is_not():
    known, new = arrays(), arrays(64)
    tune().search(*known)
    twice = tune()
    with cukiln.capture():
        twice(*known)
        with pytest.raises(
            cukiln.TuningError, match="cannot search while a graph is being captured"
        ):
            twice(*new)


def test_nearest_winner_serves_a_capture_and_is_then_forgotten(searches):
    settings = {"key": lambda n: n, "nearest": True, "space": {"BLOCK": [128, 512]}}
    for n in (100, 60_000):
        tune(**settings).search(*arrays(n))
    twice, new, other = tune(**settings), arrays(9000), arrays(9000, "float64")
    with cukiln.capture():
        with pytest.warns(cukiln.FallbackWarning, match="the one for 60000 is used"):
            twice(*new)
        with pytest.raises(cukiln.TuningError, match="No other key's winner suits it"):
            twice(*other)
    twice(*new)
    assert searches == [100, 60_000, 9000]
