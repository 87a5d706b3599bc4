"""What the command says when it cannot start."""

import sys

import pandas as pd
import pytest
from support.examples import failure, run
from support.trading import FOLDER
from trading.cli.app import main
from trading.cli.device import prepare, report_tuning
from trading.dqn.settings import DqnArchitecture
from trading.errors import InputError
from trading.ppo.settings import PpoArchitecture

import cukiln


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{10 + row},{12 + row},{9 + row},{11 + row},5\n" for row in range(99))
    (tmp_path / "bars.csv").write_text("open,high,low,close,volume\n" + rows)

    def refuse(*flags):
        monkeypatch.setattr(sys, "argv", ["run.py", *flags])
        with pytest.raises(SystemExit) as caught:
            main()
        assert [path.name for path in tmp_path.iterdir()] == ["bars.csv"]
        status = caught.value.code
        return (1, status) if isinstance(status, str) else (status, capsys.readouterr().err)

    return refuse


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("train --window=5000", "--window must be from 2 to 4096, not 5000"),
        ("train --fee=nan", "--fee must be from"),
        ("train --hidden=100", "hidden must be a multiple of 16"),
        ("train --episodes=1000000 --steps=99999", "--episodes times --steps"),
        ("train --data=bars.csv", "99 bars are too few"),
        ("train --data=bars.csv --order-flow", "bars.csv has none of them"),
        ("train --data=bars.csv --signal=0", "--signal is for generated bars"),
        ("train --data=absent\x1b[2J.csv", r"absent\x1b[2J.csv"),
        ("train --resume=. --out=b", "takes no --out"),
        ("train --resume=bars.csv", "is a file"),
        ("train --algorithm=a2c", "not one of 'dqn', 'ppo'"),
        ("train --algorithm=PPO --atoms=21", "--atoms is for dqn, and not for ppo"),
        ("train --entropy=0.1", "--entropy is for ppo, and not for dqn"),
        ("train --algorithm=ppo --gae-lambda=2", "--gae-lambda must be from 0.0 to 1.0"),
        ("train --curiosity=-1", "--curiosity must be from 0"),
        ("train --bar-seconds=5", "--bar-seconds is for order books"),
        ("train --data=bars.csv --bar-seconds=5", "--bar-seconds is for order books"),
        ("train --data=. --bar-seconds=0", "--bar-seconds must be from"),
        ("train --data=.", "this folder has no .dbn"),
        ("train --data=absent.dbn", "absent.dbn: No such file"),
        ("train --data=mistyped --bar-seconds=5", "mistyped: No such file"),
        ("train --data=. --data=bars.csv", "bars.csv is no folder"),
        ("search --algorithm=ppo --clip=0.1", "No such option"),
        ("train --rewind", "goes with --resume"),
        ("search --bars=4000", "only the first half"),
        ("search --hidden=64", "No such option"),
        ("study --seeds=1", "--seeds"),
    ],
)
def test_unusable_call_exits_2_with_its_cause(refusal, flags, words):
    status, message = refusal(*flags.split())
    assert status == 2 and words in message


@pytest.mark.parametrize("command", ["train", "search", "study"])
def test_no_gpu_is_an_error(refusal, command):
    status, message = refusal(command, "--bars=8000")
    assert status == 1 and "[driver-library-missing]" in message


@pytest.mark.parametrize(
    ("architecture", "fix"),
    [
        (DqnArchitecture(hidden=512), "--hidden or --atoms."),
        (PpoArchitecture(hidden=1024), "--hidden."),
    ],
)
def test_network_past_shared_memory_is_an_unusable_flag(standin, architecture, fix):
    with pytest.raises(InputError) as caught:
        prepare([architecture])
    assert str(caught.value).endswith(f"Lower {fix}")


def test_failed_search_for_a_launch_shape_is_reported_and_ends_nothing(capsys):
    report_tuning(cukiln.device)
    message = capsys.readouterr().err
    assert "Collector: untuned" in message and "[driver-library-missing]" in message


def test_missing_pytorch_is_named(standin_library, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    result = run(
        FOLDER,
        "train",
        f"--out={tmp_path}/run",
        before=f"import sys; sys.path.insert(1, {str(tmp_path)!r})",
        LD_LIBRARY_PATH=standin_library.parent,
    )
    assert "requirements.txt" in failure(result)


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet"])
def test_new_process_reads_each_format(writer, tmp_path):
    bars = pd.DataFrame(1.0, range(9), ["open", "high", "low", "close", "volume"])
    getattr(bars, writer)(tmp_path / "bars")
    assert "9 bars are too few" in failure(run(FOLDER, "train", f"--data={tmp_path}/bars"), 2)
