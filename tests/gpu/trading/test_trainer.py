"""The walk forward and its checkpoint, for each algorithm and with curiosity."""

import gc
import time

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.trading import SAMPLE_BARS, SAMPLE_FOLDER, SAMPLES, small
from trading.algorithms import ALGORITHMS
from trading.bars import Bars
from trading.checkpoint import Checkpoints
from trading.errors import GradientCollapse, InputError
from trading.market import Market
from trading.memory import estimate_bytes
from trading.network import Network
from trading.results import Round
from trading.synthetic import generate
from trading.trainer import Trainer

pytestmark = pytest.mark.gpu

BARS = generate(4000, 0)
BOTH = pytest.mark.parametrize("algorithm", ALGORITHMS)
CURIOSITY = pytest.mark.parametrize("curiosity", [0.0, 0.5])


def trainer_of(settings, bars=BARS):
    return Trainer(Market.from_bars(bars, settings), settings)


def reserved_bytes():
    gc.collect()
    torch.cuda.synchronize()
    time.sleep(0.2)  # a thread lets go of what graphs held
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def assert_same(run, other):
    assert run.rounds == other.rounds
    np.testing.assert_array_equal(
        run.evaluations["policy"].table, other.evaluations["policy"].table
    )


@BOTH
def test_weights_change_in_place_in_bfloat16(algorithm):
    trainer = trainer_of(small(algorithm))
    weights = trainer.agent.weights
    before, address = weights.clone(), weights.data_ptr()
    trainer.play_round()
    assert trainer.agent.weights.data_ptr() == address and weights.dtype == torch.bfloat16
    assert (weights != before).float().mean() > 0.5


@BOTH
@pytest.mark.parametrize(
    "flags",
    [{}, {"hidden": 64, "atoms": 21, "branching": True, "order_flow": True, "curiosity": 0.1}],
    ids=["default", "all"],
)
def test_planted_signal_is_learnt(algorithm, flags):
    settings = ALGORITHMS[algorithm].with_flags({"folds": 1, **flags})
    run = trainer_of(settings, generate(100_000, 77)).finish()
    sharpe = {
        name: evaluation.metrics.sharpe.mean() for name, evaluation in run.evaluations.items()
    }
    assert sharpe["policy"] > 0.04 + max(sharpe["random"], sharpe["buy-and-hold"], 0), sharpe


@BOTH
def test_curiosity_changes_what_is_learnt_and_not_how_it_is_evaluated(algorithm):
    def run(**flags):
        return trainer_of(small(algorithm, **flags)).finish()

    plain, curious = run(), run(curiosity=1.0)
    assert curious.rounds[0].reward == plain.rounds[0].reward
    assert curious.rounds[0].loss != plain.rounds[0].loss
    errors = [round_.model_error for round_ in curious.rounds]
    assert 0 < errors[-1] < 0.8 * errors[0] and plain.rounds[-1].model_error == 0

    # An agent that cannot learn is evaluated alike, however large its bonus.
    plain, curious = run(learning_rate=0.0), run(learning_rate=0.0, curiosity=3.0)
    np.testing.assert_equal(*(tuple(each.evaluations["policy"]) for each in (plain, curious)))


@BOTH
def test_tuning_changes_no_result(algorithm):
    tuned = trainer_of(settings := small(algorithm))
    assert tuned.tune().winner.seconds
    assert_same(tuned.finish(), trainer_of(settings).finish())


@pytest.mark.parametrize(("algorithm", "curiosity"), [("dqn", 0.0), ("ppo", 0.5)])
@pytest.mark.parametrize("windows", [0, 5])
def test_later_bars_change_nothing_before_them(windows, algorithm, curiosity):
    settings = small(algorithm, curiosity=curiosity, episodes=2048)  # enough to reach every bar
    other = generate(4000, 1)
    trainer = trainer_of(settings)
    cut = trainer.folds[0].window_starts[windows] + 1
    columns = ("open", "high", "low", "close", "volume")
    spliced = Bars(
        *(np.r_[getattr(BARS, name)[:cut], getattr(other, name)[cut:]] for name in columns)
    )
    runs = trainer.finish(), trainer_of(settings, spliced).finish()
    trained, retrained = (
        [(round_.loss, round_.reward) for round_ in run.rounds[:3]] for run in runs
    )
    same = np.equal(*(run.evaluations["policy"].table for run in runs)).all(axis=1)
    assert trained == retrained and same[:windows].all() and not same[windows]


def kill_every_unit(trainer):
    state, layout = trainer.agent.state(), trainer.settings.architecture.layout
    Network(layout, state["learner"]["weights"]).layers[1].biases[0].fill_(-100)
    trainer.agent.restore(state)


def poison_a_weight(trainer):
    trainer.agent.weights[0] = torch.nan


@BOTH
@CURIOSITY
@pytest.mark.parametrize(
    ("harm", "words"), [(kill_every_unit, "has vanished"), (poison_a_weight, "exploded, to nan")]
)
def test_collapse_halts_and_the_checkpoint_restores_the_very_same_run(
    harm, words, algorithm, curiosity, tmp_path
):
    settings = small(algorithm, curiosity=curiosity)
    trainer, checkpoints = trainer_of(settings), Checkpoints(BARS, settings, {})
    for _ in range(4):
        trainer.play_round()
    checkpoints.save(trainer, tmp_path / "checkpoint.pt")
    harm(trainer)
    with pytest.raises(GradientCollapse, match=f"round 5: .*{words}"):
        trainer.finish()

    unharmed = trainer_of(settings).finish()
    for restored in (trainer, trainer_of(settings)):
        checkpoints.restore(restored, tmp_path / "checkpoint.pt")
        assert_same(restored.finish(), unharmed)


def test_checkpoint_refuses_what_is_not_its_own(tmp_path):
    trainer, path = trainer_of(small()), tmp_path / "checkpoint.pt"

    def refusal(bars=BARS, **changes):
        with pytest.raises(InputError) as caught:
            Checkpoints(bars, small(**changes), {}).restore(trainer, path)
        return str(caught.value)

    assert "cannot be read: No such file" in refusal()
    trainer.finish()
    Checkpoints(BARS, small(), {}).save(trainer, path)
    assert "--seed 0, not 1; --n-step 3, not 2" in refusal(seed=1, n_step=2)
    assert "to its end with --learning-rate 0.001, not 0.5" in refusal(learning_rate=0.5)
    assert "--algorithm dqn, not ppo; --curiosity 0.0, not 1" in refusal(
        algorithm="ppo", curiosity=1
    )
    assert "trained on other bars" in refusal(generate(4000, 1))

    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"\xff" * 999 + whole[middle + 999 :]):
        path.write_bytes(damaged)
        assert "is damaged" in refusal()
    torch.save({"format": 3}, path)
    assert "no checkpoint of format 1 or 2" in refusal()


@pytest.mark.parametrize(
    "changes",
    [
        {"batch": 2**16},
        {"batch": 2**16, "hidden": 256, "atoms": 21, "branching": True, "order_flow": True},
        {"episodes": 4096},
        {"algorithm": "ppo", "batch": 2**18, "hidden": 256},
        {"algorithm": "ppo", "episodes": 8192},
        {"algorithm": "ppo", "batch": 2**17, "curiosity": 1.0},
    ],
    ids=["atoms", "layers", "replay", "ppo-layers", "ppo-episodes", "curiosity"],
)
def test_memory_estimate_is_a_little_over_the_peak(changes):
    defaults = ALGORITHMS[changes.get("algorithm", "dqn")]
    settings = defaults.with_flags({"folds": 1, "rounds": 1, "updates": 2, **changes})
    before = reserved_bytes()
    torch.cuda.reset_peak_memory_stats()
    trainer_of(settings).finish()
    peak = torch.cuda.max_memory_reserved() - before
    print(f"estimate {estimate_bytes(settings, len(BARS)) / peak:.2f} of the peak")
    assert peak <= estimate_bytes(settings, len(BARS)) <= 2 * peak


def test_finished_trials_give_their_memory_back():
    after_each = []
    for seed in range(4):
        trainer_of(small(seed=seed, batch=2**15)).finish()
        after_each.append(reserved_bytes())
    assert after_each[3] <= after_each[1]


@pytest.mark.parametrize("name", SAMPLES)
def test_stored_checkpoint_opens_whole_and_goes_on(name):
    path, settings = SAMPLE_FOLDER / name, SAMPLES[name]
    trainer = trainer_of(settings, SAMPLE_BARS)
    Checkpoints(SAMPLE_BARS, settings, {}).restore(trainer, path)
    state, stored = trainer.state(), torch.load(path, weights_only=True)["trainer"]
    assert [Round(*row) for row in stored.pop("rounds")] == [Round(*state.pop("rounds")[0])]
    torch.testing.assert_close(state, stored, rtol=0, atol=0, check_device=False)
    assert len(trainer.finish().rounds) == 2
