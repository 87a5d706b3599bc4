import math

import numpy as np
import pytest
from trading.algorithms import ALGORITHMS
from trading.dqn.settings import DqnArchitecture, DqnSettings
from trading.errors import GradientCollapse
from trading.memory import estimate_bytes
from trading.results import Metrics
from trading.score import score
from trading.search import SWARM, search, settings_at

import cukiln


def metrics(**changes):
    columns = dict.fromkeys(Metrics._fields, 0) | {"trades": 40, "distinct": 3} | changes
    return Metrics(
        **{name: np.broadcast_to(value, 2).astype(float) for name, value in columns.items()}
    )


def best_at_a_thousandth(settings):
    return metrics(sharpe=-abs(math.log10(settings.learning_rate) + 3))


def trials_of(count, base=None, **changes):
    arguments = {"memory_bytes": 2**40, "prepare": list, "evaluate": best_at_a_thousandth} | changes
    return list(search(base or DqnSettings(), count, bars=10_000, **arguments))


@pytest.mark.parametrize("sharpe", [-0.2, 0, 0.2])
@pytest.mark.parametrize("change", [{"trades": 39}, {"distinct": 2}, {"drawdown": 0.01}], ids=str)
def test_each_term_moves_the_score_of_winners_and_losers(sharpe, change):
    assert score(metrics(sharpe=sharpe, **change), 5).total < score(metrics(sharpe=sharpe), 5).total


@pytest.mark.parametrize("sharpe", [-0.2, 0, 0.2])
def test_steady_windows_beat_uneven_ones(sharpe):
    uneven = metrics(sharpe=[sharpe - 0.1, sharpe + 0.1])
    assert score(uneven, 5).total < score(metrics(sharpe=sharpe), 5).total


def test_idling_loses_to_breaking_even_and_activity_does_not_excuse_losses():
    idle, even = score(metrics(trades=0, distinct=1), 5), score(metrics(), 5)
    churning = score(metrics(sharpe=-0.05, trades=500, distinct=5), 5)
    assert churning.total < idle.total == 0 < even.total


@pytest.mark.parametrize(
    ("algorithm", "lowest", "highest"),
    [
        ("dqn", [64, 21, 1e-4, 0.01, 0.01], [256, 51, 1e-2, 0.5, 0.3]),
        ("ppo", [64, 1e-4, 0.05, 1e-3], [256, 1e-2, 0.5, 0.1]),
    ],
)
def test_corners_of_the_cube_are_the_ends_of_each_range(algorithm, lowest, highest):
    base = ALGORITHMS[algorithm].with_flags({"branching": True, "batch": 7})
    for corner, ends in enumerate((lowest, highest)):
        settings = settings_at([corner] * len(ends), base)
        assert settings.flags == base.flags | dict(zip(base.searched, ends, strict=True))


def test_ppo_is_searched_by_its_own_settings():
    (trial,) = trials_of(1, ALGORITHMS["ppo"])
    assert list(trial.choices) == ["hidden", "learning_rate", "clip", "entropy"]


@pytest.mark.parametrize("count", [1, 2, SWARM - 1, SWARM, SWARM + 1, 3 * SWARM + 5])
def test_any_count_of_trials_is_run_exactly(count):
    generations = []
    trials = trials_of(count, prepare=generations.append)
    assert [trial.outcome for trial in trials] == ["scored"] * count
    assert len(generations) == math.ceil(count / SWARM)
    assert [architecture for generation in generations for architecture in generation] == [
        trial.settings.architecture for trial in trials
    ]


def test_swarm_gathers_at_the_best_rate_and_repeats_with_its_seed():
    trials = trials_of(8 * SWARM)
    distances = [-trial.score.sharpe for trial in trials]
    assert np.median(distances[-SWARM:]) < np.median(distances[:SWARM]) / 3
    assert trials == trials_of(8 * SWARM)
    assert trials[0].choices != trials_of(1, DqnSettings(seed=1))[0].choices


def test_trial_that_does_not_fit_is_neither_compiled_nor_run():
    limit, prepared, run = estimate_bytes(DqnSettings(DqnArchitecture(atoms=21)), 10_000), [], []
    evaluate = lambda settings: run.append(settings.architecture) or metrics()  # noqa: E731
    trials = trials_of(20, memory_bytes=limit, prepare=prepared.extend, evaluate=evaluate)
    assert {trial.outcome for trial in trials} == {"scored", "pruned"}
    assert all((trial.outcome == "pruned") == (trial.estimated_bytes > limit) for trial in trials)
    assert prepared == [trial.settings.architecture for trial in trials if trial.score]
    scored_settings = {trial.settings for trial in trials if trial.score}
    assert set(run) == set(prepared) and len(run) == len(scored_settings)


def test_swarm_survives_generations_with_no_score():
    assert {trial.outcome for trial in trials_of(3 * SWARM, memory_bytes=1)} == {"pruned"}


def test_collapse_is_an_outcome():
    def evaluate(settings):
        if settings.learning_rate > 1e-3:
            raise GradientCollapse
        return metrics()

    trials = trials_of(SWARM + 1, evaluate=evaluate)
    assert {trial.outcome for trial in trials} == {"scored", "collapsed"}
    assert max(trials, key=lambda trial: trial.total).outcome == "scored"


def test_gpu_failure_ends_the_search():
    with pytest.raises(cukiln.DriverError):
        trials_of(3, evaluate=lambda _: cukiln.device())
