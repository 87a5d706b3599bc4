"""Which candidates a search takes for right, and which for wrong."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import tuning
from support.tuning import N, arrays, doubled, outcomes, trial_of, tune, tune_flaws, tune_stretch

import cukiln

reports_losers = pytest.mark.filterwarnings("ignore:.*ran, and failed:cukiln.FallbackWarning")


@pytest.mark.parametrize("expect", [None, doubled])
def test_wrong_results_lose_and_are_reported(place, expect):
    flaws = (
        tuning.LAST_IS_WRONG,
        tuning.DOES_NOTHING,
        tuning.WRITES_PAST_THE_END,
        tuning.ROUNDS,
        tuning.READS_PAST_THE_END,
    )
    with pytest.warns(cukiln.FallbackWarning) as warned:
        result = tune_flaws(0, *flaws, expect=expect).search(*arrays())
    assert outcomes(result) == {0: "winner"} | dict.fromkeys(flaws, "wrong-result")
    assert "5 of 6 configurations of twice ran, and failed" in str(warned[0].message)
    assert ("disagree with the first" in str(warned[-1].message)) == (expect is None)
    assert trial_of(result, FLAW=1).reason == "y[999] is 2001.0, not 2000.0; 1 of 1,000 are wrong"
    assert trial_of(result, FLAW=5).reason.endswith(" bytes outside y")


def test_reading_past_an_input_that_is_not_const_never_wins(place):
    x, y, n = arrays()
    with pytest.raises(cukiln.TuningError, match="with NaNs beside the arrays"):
        tune_flaws(tuning.READS_PAST_THE_END, kernel="blend", expect=doubled)(x, y, 0.0, n)


@reports_losers
@pytest.mark.parametrize(("flaws", "expect"), [((0, 2), None), ((2, 0), doubled)])
def test_doing_nothing_loses_even_if_the_output_was_right_before(place, flaws, expect):
    x, y, n = arrays()
    y.write(2 * x.numpy())
    assert outcomes(tune_flaws(*flaws, expect=expect).search(x, y, n)) == {
        0: "winner",
        2: "wrong-result",
    }


@reports_losers
def test_writing_part_of_an_output_that_was_right_before_loses(place):
    x, y, _ = arrays()
    y.write(2 * x.numpy())
    result = tune("blend", space={"BLOCK": [128, 32]}, grid=7).search(x, y, 0.0, 800)
    assert outcomes(result, "BLOCK") == {128: "winner", 32: "wrong-result"}
    assert result.trials[1].reason == "it skips 576 items of y"


def test_storing_and_adding_to_zeros_are_both_right(place):
    twice = tune_flaws(0, tuning.ACCUMULATES)
    assert all(trial.seconds for trial in twice.search(*arrays()).trials)


@reports_losers
@pytest.mark.parametrize("zeroed", [[], ["y"]])
def test_output_of_a_function_starts_as_zeros_only_if_it_is_zeroed(place, zeroed):
    twice = tune_flaws(0, tuning.ACCUMULATES)
    sizes = {"derived": {"n": lambda x: x.size}, "outputs": {"y": lambda x: x.shape}}
    cukiln.function(twice, **sizes, zeroed=zeroed)(arrays()[0])
    assert bool(trial_of(twice.results[0], FLAW=tuning.ACCUMULATES).seconds) == bool(zeroed)


def test_every_timed_run_gets_the_counter_as_it_was(place):
    items, count = cukiln.Buffer(100_000, "int32"), cukiln.Buffer(1, "int32")
    append = tune("append")
    append(items, count, 100_000)
    assert all(trial.seconds for trial in append.results[0].trials)
    assert count.numpy() == 100_000


@pytest.mark.parametrize("value", [0, np.nan])
def test_winner_of_dummy_data_is_doubted_until_it_is_refreshed(computing_standin, value):
    x, y, n = arrays()
    dummy = cukiln.Buffer.from_numpy(np.full(N, value, "float32"))
    for data in (dummy, x):
        with pytest.warns(cukiln.FallbackWarning, match="hardly checked"):
            tune().search(data, y, n)
    tune(refresh=True).search(x, y, n)
    assert tune().search(x, y, n).cached


@reports_losers
@pytest.mark.parametrize(
    ("dtype", "tolerance", "passes"),
    [
        ("float16", None, True),
        ("float32", None, False),
        ("float32", 0.01, True),
        ("float16", 0, False),
    ],
)
def test_tolerance_goes_by_the_dtype(place, dtype, tolerance, passes):
    space = {"FLAW": [0, tuning.ROUNDS], "ITEMS": [1], "BLOCK": [128]}
    result = tune_stretch(space=space, tolerance=tolerance).search(*arrays(dtype=dtype))
    assert (trial_of(result, FLAW=tuning.ROUNDS).seconds is not None) == passes


@reports_losers
@pytest.mark.parametrize(
    ("flaw", "run_timeout", "outcome", "reason"),
    [(tuning.FAULTS, 30, "fault", "CUDA_ERROR_"), (tuning.IS_SLOW, 1.5, "timeout", "time limit")],
)
def test_fault_or_long_run_costs_only_itself(place, flaw, run_timeout, outcome, reason):
    x, y, n = arrays()
    twice = tune_flaws(flaw, 0, run_timeout=run_timeout)
    twice(x, y, n)
    assert outcomes(twice.results[0]) == {0: "winner", flaw: outcome}
    assert reason in trial_of(twice.results[0], FLAW=flaw).reason
    assert (y.numpy() == 2 * x.numpy()).all()


def test_search_in_which_nothing_passes_gives_the_commonest_reason(place):
    x, y, n = arrays()
    twice = tune(space={"FLAW": [1], "BLOCK": [2048, 64, 128]}, expect=doubled)
    with pytest.raises(
        cukiln.TuningError, match=r"for 2 of them, is wrong-result.\n.*y\[999\]"
    ) as raised:
        twice(x, y, n)
    assert (raised.value.cause, len(raised.value.trials)) == ("no-winner", 3)
    assert not y.numpy().any()


def test_arrays_in_a_struct_are_copied_and_checked(place):
    @dataclass
    class Arrays:
        n: int
        x: object
        y: object
        step: int = 1

    x, y, n = arrays()
    grouped = tune(
        "grouped",
        grid=lambda p, BLOCK: cukiln.cdiv(p.n, BLOCK),
        expect=lambda p: {"p.y": p.x.numpy() + 1},
    )
    grouped(Arrays(n, x, y))
    assert (y.numpy() == x.numpy() + 1).all()


def test_array_that_is_given_twice_is_still_one_in_the_search(place):
    x, _, n = arrays()
    scratch, before = cukiln.Buffer(N, "int32"), x.numpy()
    add = tune("add", expect=lambda x: {"y": 3 * x.numpy()})
    add(2.0, x, x, scratch, n)
    assert (x.numpy() == 3 * before).all()
