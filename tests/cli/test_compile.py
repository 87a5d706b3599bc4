import json
import subprocess
import sys

import pytest
from support.sources import PROBE, tree


@pytest.fixture
def run(tmp_path, cache):
    tree(
        tmp_path,
        {"k.cu": f"#include <v.h>\n{PROBE}", "inc/v.h": "#warning [red]\x1b[2J\n#define VALUE N"},
    )

    def command(line):
        arguments = [sys.executable, "-m", "cukiln", "compile", *line.split()]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    return command


def test_json_reports_miss_then_hit_with_the_same_diagnostics(run, tmp_path):
    first, second = (
        json.loads(run("k.cu --target sm_90 -D N=3 -I inc --json").stdout) for _ in "12"
    )
    assert (first["schema"], first["cache"]) == (1, "miss")
    assert second == first | {"cache": "hit"}
    (warning,) = first["diagnostics"]
    assert (warning["file"], warning["line"], warning["severity"]) == (
        str(tmp_path / "inc/v.h"),
        1,
        "warning",
    )
    assert first["kernels"][0]["parameters"] == ["int*"]


def test_report_and_output_files(run, tmp_path):
    result = run("k.cu --target 9.0 -DN=3 -Iinc -o k.cubin")
    assert "sm_90, cache miss" in result.stdout
    assert "probe(int* out)" in result.stdout
    assert "[red]" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")
    run("k.cu --target 9.0 -DN=3 -Iinc -o k.PTX")
    assert ".entry probe" in (tmp_path / "k.PTX").read_text()


def test_compile_error_exits_1_and_keeps_the_old_output(run, tmp_path):
    (tmp_path / "k.cubin").write_text("old")
    result = run("k.cu --target sm_90 -Iinc -o k.cubin --json")
    errors = [it for it in json.loads(result.stdout)["diagnostics"] if it["severity"] == "error"]
    assert (result.returncode, errors[0]["line"], errors[0]["message"]) == (
        1,
        2,
        'identifier "N" is undefined',
    )
    assert (tmp_path / "k.cubin").read_text() == "old"
    assert "Traceback" in run("k.cu --target sm_90 --traceback").stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.cu --target sm_90", "source-missing"),
        ("k.cu --target hopper", "invalid-target"),
        ("k.cu --target sm_90 --nope", "usage"),
        ("k.cu --target sm_90 -o k.cu", "usage"),
        ("k.cu --target sm_90 --timeout 0", "invalid-option"),
        ("k.cu --target sm_90 -DN -Iinc -o no/k.cubin", "unwritable-file"),
    ],
)
def test_unusable_call_exits_2(run, line, cause):
    plain, as_json = run(line), run(f"{line} --json")
    assert (plain.returncode, plain.stdout, f"[{cause}]" in plain.stderr) == (2, "", True)
    assert "Traceback" not in plain.stderr
    assert (as_json.returncode, json.loads(as_json.stdout)["error"]["cause"]) == (2, cause)
