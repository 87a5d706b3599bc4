"""The study's figures, the plots and the files."""

import numpy as np
import pytest
from support.trading import small
from trading import plots
from trading.errors import InputError
from trading.output import atomic_write, new_folder
from trading.results import Evaluation, Round, Run
from trading.study import earnings, interval
from trading.synthetic import generate


def run_of(exposures, **returns):
    shape = exposures.shape
    evaluations = {
        name.replace("_", "-"): Evaluation(None, None, exposures, np.full(shape, value))
        for name, value in returns.items()
    }
    return Run([Round(3 - number, 0.1, 0, number) for number in range(6)], evaluations)


def test_interval_is_students():
    half_width = 2.776 * np.sqrt(2.5 / 5)  # from a table of t, at 4 degrees of freedom
    assert interval([1, 2, 3, 4, 5]) == pytest.approx((3, 3 - half_width, 3 + half_width), abs=1e-3)


def test_earnings_before_costs_expose_a_policy_that_sees_the_next_bar():
    bars = generate(2001, 0, signal=0)
    moves = (bars.close[1:] / bars.close[:-1] - 1)[1000:].reshape(20, 50)
    run = run_of(np.sign(moves), policy=3e-4, random=-1e-4, buy_and_hold=1e-4)
    earned = earnings(run, bars)
    assert earned["policy before costs"] == pytest.approx(1e4 * np.abs(moves).mean())
    assert (earned["policy over random"], earned["policy over buy-and-hold"]) == pytest.approx(
        (4, 2)
    )


def test_plots_show_compounded_equity_and_each_round(tmp_path):
    run = run_of(np.zeros((2, 2)), policy=0.1, random=-1.0)
    policy, ruined = plots.equity(run, small(), "bars").axes[0].lines[:2]
    np.testing.assert_allclose(policy.get_ydata(), 1.1 ** np.arange(5))
    assert (ruined.get_label(), ruined.get_ydata()[-1]) == ("random, until ruined", 0)
    learning = plots.learning(run, small())
    assert list(learning.axes[0].lines[0].get_ydata()) == [3, 2, 1, 0, -1, -2]
    plots.save(learning, tmp_path / "learning.png")
    assert (tmp_path / "learning.png").read_bytes().startswith(b"\x89PNG")


def test_only_a_curious_run_plots_its_forward_model():
    run = run_of(np.zeros((2, 2)), policy=0.1)
    assert [len(plots.learning(run, small(curiosity=weight)).axes) for weight in (0, 1)] == [4, 5]


def test_no_run_replaces_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [str(new_folder(None)) for _ in range(2)] == ["runs/1", "runs/2"]
    with pytest.raises(InputError, match="is not empty"):
        new_folder(tmp_path)


def test_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "checkpoint.pt").write_bytes(b"old")
    with pytest.raises(InputError, match="cannot be written: No space"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
