"""The command, as a user runs it."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support.books import random_books, write
from support.examples import failure, run
from support.trading import FOLDER, SMALL_FLAGS
from trading.synthetic import generate

pytestmark = pytest.mark.gpu
pytest.importorskip("torch")

FLAGS = [*SMALL_FLAGS, "--bars=4000"]
BOTH = pytest.mark.parametrize("algorithm", ["--algorithm=dqn", "--algorithm=ppo"])


def success(*flags):
    result = run(FOLDER, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_one_command_leaves_results_and_plots_and_a_second_compiles_nothing(tmp_path, cache):
    bars = generate(4000, 0)
    columns = {name: column for name, column in vars(bars).items() if name not in ("flow", "book")}
    pd.DataFrame(columns | vars(bars.flow)).to_parquet(tmp_path / "bars.parquet")
    flags = [*SMALL_FLAGS, "--order-flow", "--branching"]

    first = success("train", *flags, "--bars=4000", f"--out={tmp_path}/a")
    second = success("train", *flags, f"--data={tmp_path}/bars.parquet", f"--out={tmp_path}/b")
    assert "Kernels: 2 compiled" in first and "Kernels: 0 compiled" in second
    assert "states 56 wide" in first and "as fast as untuned (found in" in first
    assert "as fast as untuned (from the cache)" in second
    results = [json.loads((tmp_path / folder / "results.json").read_text()) for folder in "ab"]
    assert [list(result.pop("origin")) for result in results] == [["bars", "signal"], ["data"]]
    assert results[0] == results[1] and len(results[0]["windows"]["policy"]["sharpe"]) == 38
    for name in ("equity.png", "learning.png"):
        assert (tmp_path / "a" / name).read_bytes().startswith(b"\x89PNG")


def test_ppo_with_curiosity_trains_on_order_books_and_resumes(tmp_path):
    messages, books = random_books(3000, 0), tmp_path / "books"
    books.mkdir()
    for start in (0, 1500):
        write(books / f"{start}.dbn.zst", messages[start : start + 1600])
    flags = ["--algorithm=ppo", "--curiosity=0.1", "--order-flow", "--bar-seconds=0.5", "--no-tune"]
    output = success("train", *SMALL_FLAGS, *flags, f"--data={books}", f"--out={tmp_path}/run")
    assert "states 64 wide" in output and "model error" in output
    results = (tmp_path / "run/results.json").read_text()
    assert json.loads(results)["origin"] == {"data": str(books), "bar_seconds": 0.5}
    success("train", f"--resume={tmp_path}/run", "--rewind", "--no-tune")
    assert (tmp_path / "run/results.json").read_text() == results


@BOTH
def test_collapse_is_an_error_and_rewinding_at_a_lower_rate_gives_a_healthy_run(
    algorithm, tmp_path
):
    flags = [
        *FLAGS,
        algorithm,
        "--no-tune",
        "--updates=1",
        "--learning-rate=1000",
        f"--out={tmp_path}",
    ]
    message = failure(run(FOLDER, "train", *flags))
    assert "halted in round 2" in message and f"--resume {tmp_path}" in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint.pt", "fold-start.pt"]
    success("train", f"--resume={tmp_path}", "--rewind", "--learning-rate=0.002", "--no-tune")
    success("train", f"--resume={tmp_path}")
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results["rounds"]) == 6 and results["settings"]["learning_rate"] == 0.002


def test_study_gives_intervals_over_its_seeds(tmp_path):
    flags = ["--seeds=3", "--signal=2", "--curiosity=0.1"]
    success("study", *FLAGS, *flags, f"--out={tmp_path}")
    study = json.loads((tmp_path / "study.json").read_text())
    planted, noise = (study[name]["intervals"]["policy"] for name in ("planted", "noise"))
    assert planted["mean"] == pytest.approx(
        sum(seed["policy"] for seed in study["planted"]["seeds"]) / 3
    )
    assert planted["high"] > planted["mean"] > noise["high"]
    assert all(seed["policy over no curiosity"] for seed in study["planted"]["seeds"])


def test_search_prunes_by_memory_and_names_the_best(tmp_path):
    flags = [*FLAGS, "--batch=16384", "--trials=9", "--memory=500", f"--out={tmp_path}"]
    output = success("search", *flags)
    trials = json.loads((tmp_path / "trials.json").read_text())["trials"]
    assert len(trials) == 9 and {trial["outcome"] for trial in trials} == {"scored", "pruned"}
    best = max(
        (trial for trial in trials if trial["score"]), key=lambda trial: trial["score"]["total"]
    )
    assert f"and: --hidden {best['hidden']} --atoms {best['atoms']}" in output


def test_search_chooses_ppos_own_settings(tmp_path):
    output = success("search", *FLAGS, "--algorithm=ppo", "--trials=3", f"--out={tmp_path}")
    trials = json.loads((tmp_path / "trials.json").read_text())["trials"]
    assert [trial["outcome"] for trial in trials] == ["scored"] * 3
    assert "--entropy" in output and "--atoms" not in output


def test_too_much_for_the_gpu_is_an_error(tmp_path):
    flags = [*FLAGS, "--episodes=1000000", "--replay-rounds=1000", f"--out={tmp_path}"]
    assert "memory ran out" in failure(run(FOLDER, "train", *flags))


WORKLOAD = """
from trading import gpu, kernels
from trading.agents import new_agent
from trading.algorithms import ALGORITHMS
from trading.backtest import Backtest
from trading.collector import Collector
from trading.market import Market
from trading.synthetic import generate

for defaults in ALGORITHMS.values():
    for is_wide, variant, shape in [
        (False, kernels.VARIANTS, kernels.DEFAULT_SHAPE),
        (True, kernels.VARIANTS, {"WARPS": 32, "SHARED_KIB": 99}),
        (True, [kernels.FLOAT4], {"WARPS": 4, "SHARED_KIB": 55}),
    ]:
        settings = defaults.with_flags(dict(episodes=19, steps=3, branching=is_wide, order_flow=is_wide))
        market, agent = Market.from_bars(generate(100, 0), settings), new_agent(settings, gpu.generator(0))
        loaded, rollout = kernels.Kernels(settings.architecture, variant, shape), agent.plan(9, range(96, 97))
        Collector(loaded, market).collect(agent.weights, rollout)
        Backtest(loaded, market, agent.weights, 19, 3).run_policy(range(42, 97, 3))
        print(loaded.variant, rollout.episodes.rewards.sum().item())
"""


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_sanitizer_is_clean(tool, monkeypatch):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    # Each tensor then has an allocation of its own, so a read past its end is seen.
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    monkeypatch.delenv("CUKILN_SANITIZE")  # or it would examine cukiln's twins of the kernels
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", sys.executable]
    result = subprocess.run([*command, "-c", WORKLOAD], cwd=FOLDER, capture_output=True, text=True)
    if "Device not supported" in result.stdout:
        pytest.skip("compute-sanitizer cannot attach here")
    assert result.returncode == 0, result.stdout[:4000] + result.stderr
    assert result.stdout.count("float4 ") >= 2 and " 0 errors" in result.stdout.replace("(", " ")
