"""The replay memory, the learner, the walk forward and its checkpoint."""

import gc
import time
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.trading import host, small
from trading import gpu
from trading.architecture import Architecture
from trading.bars import Bars
from trading.checkpoint import Checkpoint
from trading.errors import GradientCollapse, InputError
from trading.learner import project
from trading.market import Market
from trading.memory import estimate_bytes
from trading.network import Network
from trading.replay import Replay
from trading.settings import Settings
from trading.synthetic import generate
from trading.trainer import Trainer

pytestmark = pytest.mark.gpu

BARS = generate(4000, 0)


def trainer_of(settings, bars=BARS):
    return Trainer(Market.of(bars, settings), settings)


def sample(replay, count):
    uniform = gpu.empty(count, dtype=torch.float64).uniform_(generator=gpu.generator(0))
    return replay.sample(uniform, gpu.empty().fill_(1))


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


def test_projection_shares_a_mass_between_its_neighbours():
    atoms, masses = torch.tensor([-2.0, 0, 2]), torch.tensor([[0.5, 0.25, 0.25]])
    shares = project(masses, torch.tensor([[-9.0, 0, 1.5]]), atoms)
    assert shares.tolist() == [[0.5, 0.25 + 0.25 / 4, 0.25 * 3 / 4]]


def test_replay_samples_by_priority_and_only_what_was_collected():
    replay = Replay(small(episodes=1, steps=4, replay_rounds=3))
    replay.room_for(1)
    indices = torch.arange(4, 8, device=gpu.device())
    replay.reprioritise(indices, torch.tensor([1.0, 4, 9, 16], device=gpu.device()))
    batch = sample(replay, 1000)
    assert batch.indices.bincount().tolist() == pytest.approx([0] * 4 + [100, 200, 300, 400], abs=1)
    np.testing.assert_allclose(host(batch.weights), 1 / (host(batch.indices) - 3), rtol=1e-5)

    replay.room_for(4)  # which takes round 1's place
    assert replay.priorities.count_nonzero() == 4 and len(replay.priorities[1].unique()) == 1


def test_transition_leads_n_steps_on_or_to_the_episodes_end():
    replay = Replay(small(episodes=2, steps=5, n_step=3, discount=0.5))
    replay.room_for(0).states.copy_(torch.arange(12).view(2, 6, 1))
    batch = sample(replay, 10)
    assert batch.states[:, 0].tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert batch.next_states[:, 0].tolist() == [3, 4, 5, 5, 5, 9, 10, 11, 11, 11]
    assert batch.discounts.tolist() == [0.125, 0.125, 0.125, 0.25, 0.5] * 2


def test_weights_change_in_place_in_bfloat16():
    trainer = trainer_of(small())
    weights = trainer.learner.weights
    before, address = weights.clone(), weights.data_ptr()
    trainer.play_round()
    assert trainer.learner.weights.data_ptr() == address and weights.dtype == torch.bfloat16
    assert (weights != before).float().mean() > 0.5


@pytest.mark.parametrize(
    "architecture", [Architecture(), Architecture(64, 21, True, True)], ids=str
)
def test_planted_signal_is_learnt(architecture):
    run = trainer_of(Settings(architecture, folds=1), generate(100_000, 77)).finish()
    sharpe = {name: it.metrics.sharpe.mean() for name, it in run.evaluations.items()}
    assert sharpe["policy"] > 0.04 + max(sharpe["random"], sharpe["buy-and-hold"], 0), sharpe


def test_later_bars_change_nothing_before_them():
    settings, other = small(), generate(4000, 1)
    trainer = trainer_of(settings)
    cut = trainer.folds[0].window_starts[5] + 1
    columns = ("open", "high", "low", "close", "volume")
    spliced = Bars(*(np.r_[getattr(BARS, it)[:cut], getattr(other, it)[cut:]] for it in columns))
    run, changed = trainer.finish(), trainer_of(settings, spliced).finish()
    assert [it.loss for it in run.rounds[:3]] == [it.loss for it in changed.rounds[:3]]
    tables = [it.evaluations["policy"].table for it in (run, changed)]
    assert (tables[0][:5] == tables[1][:5]).all() and (tables[0][5:] != tables[1][5:]).any()


def kill_every_unit(trainer):
    state = trainer.learner.state()
    Network(trainer.settings.architecture, state["weights"]).layers[1].mean_bias.fill_(-100)
    trainer.learner.restore(state)


def poison_a_weight(trainer):
    trainer.learner.weights[0] = torch.nan


@pytest.mark.parametrize(
    ("harm", "words"), [(kill_every_unit, "has vanished"), (poison_a_weight, "exploded, to nan")]
)
def test_collapse_halts_and_the_checkpoint_restores_the_very_same_run(harm, words, tmp_path):
    settings = small()
    trainer, checkpoint = trainer_of(settings), Checkpoint(tmp_path, BARS, settings)
    for _ in range(4):
        trainer.play_round()
    checkpoint.save(trainer)
    harm(trainer)
    with pytest.raises(GradientCollapse, match=f"round 5: .*{words}"):
        trainer.finish()

    unharmed = trainer_of(settings).finish()
    for restored in (trainer, trainer_of(settings)):
        checkpoint.restore(restored)
        assert_same(restored.finish(), unharmed)


def test_checkpoint_refuses_what_is_not_its_own(tmp_path):
    settings = small()
    trainer, checkpoint = trainer_of(settings), Checkpoint(tmp_path, BARS, settings)
    with pytest.raises(InputError, match="cannot be read: No such file"):
        checkpoint.restore(trainer)
    checkpoint.save(trainer)
    with pytest.raises(InputError, match="trained with --n-step 3, not 2"):
        Checkpoint(tmp_path, BARS, replace(settings, n_step=2)).restore(trainer)
    with pytest.raises(InputError, match="trained on other bars"):
        Checkpoint(tmp_path, generate(4000, 1), settings).restore(trainer)

    whole = checkpoint.path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"\xff" * 999 + whole[middle + 999 :]):
        checkpoint.path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            checkpoint.restore(trainer)
    torch.save({"format": 2}, checkpoint.path)
    with pytest.raises(InputError, match="no checkpoint of format 1"):
        checkpoint.restore(trainer)


@pytest.mark.parametrize(
    "changes",
    [
        {"batch": 2**16},
        {"batch": 2**16, "architecture": Architecture(256, 21, True, True)},
        {"episodes": 4096},
    ],
    ids=["atoms", "layers", "replay"],
)
def test_memory_estimate_is_a_little_over_the_peak(changes):
    settings = Settings(folds=1, rounds=1, updates=2, **changes)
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
