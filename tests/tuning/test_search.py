"""What a search tries, what it rules out, and what it leaves in the user's arrays."""

import contextlib
import csv
import ctypes
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import tuning
from support.processes import eventually
from support.tuning import N, arrays, trial_of, tune, tune_stretch

import cukiln
from cukiln.tuning.sandbox.process import Sandbox


def test_fastest_wins_and_alone_writes_the_users_arrays(computing_standin):
    x, y, n = arrays()
    twice = tune()
    computing_standin.calls()
    twice(x, y, n)
    assert [launch["block"] for launch in computing_standin.launches()] == [[128, 1, 1]]
    assert (y.numpy() == 2 * x.numpy()).all()
    (result,) = twice.results
    assert [trial.configuration["BLOCK"] for trial in result.trials] == [128, 64, 32]
    assert result.winner.seconds == pytest.approx(8.5e-6, rel=0.01)
    assert (result.winner.outcome, result.winner.occupancy) == ("winner", 1)
    assert result.trials[1].reason == "2.88 times the winner's time"


def test_array_that_is_updated_is_updated_once(place):
    (x, y, n), scratch = arrays(), cukiln.Buffer(N, "int32")
    y.write(np.ones(N, "float32"))
    add = tune("add", ignore="scratch")
    assert {trial.seconds is None for trial in add.search(2.0, x, y, scratch, n).trials} == {False}
    assert (y.numpy() == 1).all()
    add(2.0, x, y, n=n, scratch=scratch)
    assert (y.numpy() == 1 + 2 * x.numpy()).all()


def test_template_arguments_and_defines_are_tuned_and_the_type_is_deduced(place):
    stretch = tune_stretch(space={"ITEMS": [1, 4], "FLAW": [0], "BLOCK": [128]})
    for dtype in ("float32", "int32", "float16"):
        x, y, n = arrays(600, dtype)
        stretch(x, y, n)
        assert (y.numpy() == 3 * x.numpy()).all()
    assert [len(result.trials) for result in stretch.results] == [2, 2, 2]


def test_name_that_only_the_launch_uses_costs_no_compile(computing_standin, cache, compiles):
    tune().search(*arrays())
    assert [job.spec.name for job in compiles] == ["tuning.cu", "compare.cu"]


def test_settings_of_the_launch_may_be_in_the_space(place):
    space = {"block": [(64, 1), 128], "shared_bytes": [0, 100_000]}
    twice = cukiln.tune(tuning.SOURCE, "twice", space=space, grid=16, where=lambda block: True)
    shared = {each.configuration["shared_bytes"]: each for each in twice.search(*arrays()).trials}
    assert (shared[0].shared_bytes, shared[100_000].shared_bytes) == (0, 100_000)
    assert shared[100_000].occupancy < shared[0].occupancy


def test_what_cannot_compile_or_launch_is_ruled_out_with_its_reason(place):
    space = {"FLAW": [tuning.DOES_NOT_COMPILE, 0], "BLOCK": [2048, 128]}
    result = tune(space=space).search(*arrays())
    assert result.winner.configuration == {"FLAW": 0, "BLOCK": 128}
    too_large, broken = trial_of(result, FLAW=0, BLOCK=2048), trial_of(result, FLAW=7)
    assert (too_large.outcome, broken.outcome) == ("cannot-launch", "not-compiled")
    assert "over the limit of 1,024" in too_large.reason
    assert too_large.registers
    assert "this flaw does not compile" in broken.reason


def test_same_code_and_launch_are_measured_once(place):
    result = tune(space={"UNUSED": [1, 2, 3], "BLOCK": [64, 128]}).search(*arrays())
    duplicates = [trial for trial in result.trials if trial.outcome == "duplicate"]
    assert sorted(trial.configuration["BLOCK"] for trial in duplicates) == [64, 64, 128, 128]
    assert all("the same code and launch as UNUSED=" in trial.reason for trial in duplicates)


def test_budget_of_trials_bounds_a_large_space(computing_standin):
    space = {"BLOCK": range(1, 1001), "carveout": range(100), "shared_bytes": range(10)}
    result = tune(space=space, trials=12).search(*arrays())
    assert len(result.trials) == 12
    assert trial_of(result, BLOCK=1, carveout=0, shared_bytes=0).seconds


def test_time_limit_ends_the_search_of_a_large_space(computing_standin):
    space = {"BLOCK": range(1, 1001), "shared_bytes": range(1000)}
    assert 1 <= len(tune(space=space, seconds=1.5).search(*arrays()).trials) < 1000


def test_compiles_run_on_the_users_executor(computing_standin, cache):
    class Counting(ThreadPoolExecutor):
        def submit(self, function, remote, *rest):
            names.append(remote.job.spec.names)
            return super().submit(function, remote, *rest)

    names = []
    with Counting(2) as executor:
        tune_stretch(executor=executor).search(*arrays())
    assert sorted(names) == [(), *((f"stretch<float, {items}>",) for items in (1, 2, 4))]


def test_where_may_name_the_arguments_and_no_winner_runs_a_call_that_it_forbids(computing_standin):
    twice = tune(where=lambda n, BLOCK: n % BLOCK == 0, key=0)
    assert [twice.search(*arrays(n)).winner.configuration["BLOCK"] for n in (1024, 992)] == [
        128,
        32,
    ]
    with pytest.raises(cukiln.InputError, match="where allows none of 3 configurations for key"):
        twice(*arrays(7))


def test_empty_array_launches_and_searches_nothing(computing_standin, searches):
    twice = tune()
    twice(*arrays(0))
    assert (searches, computing_standin.launches()) == ([], [])


def test_configuration_with_no_blocks_does_not_make_the_call_empty(computing_standin):
    x, y, n = arrays(256)
    tune(space={"BLOCK": [512, 128]}, grid=lambda n, BLOCK: n // BLOCK)(x, y, n)
    assert (y.numpy() == 2 * x.numpy()).all()


def test_rules_read_a_struct_of_ctypes(computing_standin, searches):
    class Size(ctypes.Structure):
        _fields_ = ("n", ctypes.c_int), ("factor", ctypes.c_float)

    fill = tune(
        "fill", grid=lambda size, BLOCK: cukiln.cdiv(size.n, BLOCK), key=lambda size: size.n
    )
    for n in (100, 300, 300):
        fill(y := cukiln.Buffer(300, "float32"), Size(n, 2.0))
        assert y.numpy().sum() == 2 * n
    assert searches == [100, 300]


def test_dtype_that_is_a_define_becomes_its_type(standin):
    source = "__global__ void zero(SUM* x) { *x = 0; }"
    zero = cukiln.tune(source, "zero", space={"SUM": [np.float64]}, grid=1, block=1)
    with pytest.raises(cukiln.ArgumentError, match=r"float32 given, double\* wanted"):
        zero(cukiln.Buffer(1, "float32"))


def test_worker_starts_whatever_the_working_folder_and_the_path_hold(
    computing_standin, tmp_path, monkeypatch
):
    (tmp_path / "random.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*filter(None, sys.path), tmp_path])
    assert tune().search(*arrays()).winner.seconds


@pytest.mark.parametrize("name", ["CUKILN_DEBUG", "CUKILN_SANITIZE", "CUDA_LAUNCH_BLOCKING"])
def test_worker_has_no_mode_that_would_spoil_its_times(computing_standin, monkeypatch, name):
    monkeypatch.setenv(name, "1")
    with contextlib.closing(Sandbox(cukiln.device())) as sandbox:
        environment = Path(f"/proc/{sandbox._process.pid}/environ")
        assert eventually(lambda: f"{name}=0" in environment.read_text().split("\0"))


def test_large_space_is_searched_at_random_without_the_model(computing_standin, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.warns(cukiln.FallbackWarning, match=r"picked at random.*\[tune\]"):
        assert len(tune(space={"BLOCK": range(1, 1001)}, trials=20).search(*arrays()).trials) == 20
    assert len(tune(seconds=60).search(*arrays()).trials) == 3


@pytest.fixture
def result(computing_standin):
    with pytest.warns(cukiln.FallbackWarning):
        return tune(space={"FLAW": [0, 1], "BLOCK": [64, 128], "UNUSED": ["=1+\x1b<b>"]}).search(
            *arrays()
        )


def test_table_has_resources_and_reasons_and_no_markup(result):
    title, headings, winner, slower, *wrong = str(result).splitlines()
    assert title.startswith("twice on Stand-in 0, key ((1000,), (1000,)): 4 tried in ")
    assert headings.split()[3:] == [
        "Time",
        "Registers",
        "Shared",
        "Spills",
        "Occupancy",
        "Outcome",
        "Reason",
    ]
    assert winner.split()[:2] + winner.split()[-2:] == ["0", "128", "100%", "winner"]
    assert slower.endswith("slower        2.88 times the winner's time")
    assert [line.endswith("1 of 1,000 are wrong") for line in wrong] == [True, True]
    assert "\x1b" not in str(result)
    assert "<b>" not in result._repr_html_()


def test_csv_has_a_row_for_each_trial_and_no_formula(result, tmp_path):
    result.to_csv(path := tmp_path / "trials.csv")
    rows = list(csv.DictReader(io.StringIO(path.read_text())))
    assert [row["outcome"] for row in rows] == ["winner", "slower", "wrong-result", "wrong-result"]
    assert float(rows[0]["seconds"]) == result.winner.seconds
    assert (rows[0]["BLOCK"], rows[3]["seconds"], rows[0]["UNUSED"][:2]) == ("128", "", "'=")


def test_plot_has_a_panel_for_each_parameter_that_varies(result, tmp_path):
    figure = result.plot(path := tmp_path / "trials.PNG")
    assert [axes.get_xlabel() for axes in figure.axes] == ["Rank", "BLOCK"]
    assert path.read_bytes().startswith(b"\x89PNG")
    with pytest.raises(cukiln.InputError, match="cannot be 'doc'"):
        result.plot(tmp_path / "trials.doc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": {}}, "Its space is empty"),
        ({"space": {"BLOCK": []}}, "empty, as BLOCK has no value"),
        ({"space": {"BLOCK": 128}}, "BLOCK has no list of values"),
        ({"space": {"BLOCK": [object()]}}, "BLOCK cannot be"),
        ({"space": {"BLOCK": range(10**12)}}, "too many values"),
        ({"space": {"a b": [1]}}, "is no name"),
        ({"where": lambda BLOCK: BLOCK > 999}, "where allows none of 3"),
        ({"where": lambda BLOKC: True}, "takes BLOKC.*\n.*use 'BLOCK'"),
        ({"where": "BLOCK > 3"}, "where is no function"),
        ({"grid": lambda m: 1}, "for grid takes m"),
        ({"key": lambda BLOCK: 1}, "for key takes BLOCK"),
        ({"key": ["m"]}, "key names 'm'"),
        ({"expect": lambda z: {}}, "for expect takes z"),
        ({"grid": None}, "It has no grid"),
        ({"defines": {"BLOCK": 1}}, "is also given a value"),
        ({"second": 3}, "use 'seconds'"),
        ({"seconds": -1}, "seconds must be"),
        ({"trials": 0}, "trials must be"),
        ({"optimize": "tiered"}, "optimize must be"),
    ],
)
def test_faulty_definition_is_refused_at_once(standin, arguments, message):
    with pytest.raises(cukiln.InputError, match=message):
        tune(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"expect": lambda x: x}, "expect gave no dict"),
        ({"expect": lambda x: {"x": x}}, "names 'x', which is no array that the kernel can write"),
        ({"expect": lambda: {"y": np.ones(3)}}, r"shape \[3\], and the array has \[1000\]"),
        ({"ignore": ["z"]}, "ignore names 'z'"),
        ({"key": lambda: object()}, "Its key gave"),
    ],
)
def test_faulty_rule_is_refused_at_the_first_call(computing_standin, arguments, message):
    with pytest.raises(cukiln.InputError, match=message):
        tune(**arguments)(*arrays())


def test_source_that_never_compiles_gives_the_compilers_error(standin):
    with pytest.raises(
        cukiln.CompileError, match=r"(?s)with FLAW=7 BLOCK=1.*None of the 2 .*this flaw"
    ):
        tune(space={"FLAW": [7], "BLOCK": [1, 2]})
    with pytest.raises(cukiln.NotFoundError, match="use 'twice'"):
        tune("twise")


def test_name_that_nothing_uses_is_warned_of(standin):
    with pytest.warns(cukiln.FallbackWarning, match="FLAV is tuned as a define.*Is it FLAW"):
        tune(space={"FLAV": [1], "BLOCK": [32]})


def test_wrong_arguments_give_a_launchs_own_error(computing_standin):
    twice = tune()
    with pytest.raises(cukiln.ArgumentError, match=r"argument 1 \(x\): float64 given"):
        twice(*arrays(dtype="float64"))
    with pytest.raises(cukiln.ArgumentError, match="missing a required argument: 'n'"):
        twice(*arrays()[:2])
    with pytest.raises(cukiln.InputError, match="has its own grid and block"):
        twice[1, 1]
