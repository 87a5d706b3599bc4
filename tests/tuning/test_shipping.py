"""From `save`, through a bundle, to `load`."""

import json
import math
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tuning import SOURCE, arrays, tune, tune_stretch

import cukiln
from cukiln.api.build import project_of
from cukiln.bundle.config import read_config
from cukiln.bundle.project import require_up_to_date
from cukiln.runtime.arguments.layouts import ArrayLayout, DType
from cukiln.tuning.calls import Members, with_tuples
from cukiln.tuning.tracing import UntraceableError, expression_of
from cukiln.winners.expressions import Expression
from cukiln.winners.file import read_winners

SAMPLE = Path(__file__).parent.parent / "data/winners/format1.json"
CONFIG = """
targets = ["{target}"]
toolkit = "{toolkit}"
[modules.tuned]
source = "kernels.cu"
winners = "winners.json"
"""


@pytest.fixture
def ship(source):
    """Saves a tuned kernel's winners beside the source, and builds the bundle."""

    def ship(tuned):
        tuned.save(path := source.with_name("winners.json"))
        winner = read_winners(str(path)).winners[0]
        source.with_name("cukiln.toml").write_text(
            CONFIG.format(target=winner.target, toolkit=winner.toolkit)
        )
        return cukiln.build(source.parent)

    return ship


def searched(tuned, *sizes):
    for size in sizes:
        tuned.search(*arrays(size))
    return tuned


def staleness(source):
    """Returns what `cukiln build --check` finds wrong, if anything."""
    try:
        require_up_to_date(project_of(read_config(source.parent), None, None, None))
    except cukiln.BundleError as error:
        return error.evidence
    return ""


def test_bundle_runs_the_winners_with_no_compiler_and_no_search(
    place, source, ship, monkeypatch, searches
):
    space = {"UNUSED": [1, 2], "ITEMS": [1, 4], "BLOCK": [128]}
    stretch = tune_stretch(source, space=space, key=lambda n: n.bit_length())
    for dtype in ("float32", "float16"):
        stretch.search(*arrays(600, dtype))
    bundle = ship(stretch)
    won = {result.winner.configuration["UNUSED"] for result in stretch.results}
    assert (len(bundle.builds), source.with_name("winners.json") in bundle.inputs) == (
        len(won),
        True,
    )
    assert sum("stretch" in name for _, build in bundle.builds for name in build.kernels) == 2

    monkeypatch.setenv("CUKILN_TOOLKIT", "none")
    monkeypatch.setenv("CUKILN_CACHE_DIR", str(source.parent / "empty"))
    shipped = cukiln.load(bundle.path, tuned="tuned")
    for n, dtype in ((512, "float32"), (1023, "float32"), (600, "float16")):
        x, y, _ = arrays(n, dtype)
        shipped(x, y, n=n)
        assert (y.numpy() == 3 * x.numpy()).all()
    function = cukiln.function(
        shipped, derived={"n": lambda x: x.size}, outputs={"y": lambda x: x.shape}
    )
    for x, _, _ in (arrays(600), arrays(600, "float16")):
        assert (function(x).numpy() == 3 * x.numpy()).all()
    assert (len(searches), shipped.results) == (2, ())
    with pytest.raises(cukiln.InputError, match="comes from a bundle, so it cannot search"):
        shipped.search(x, y, n)


def test_function_takes_each_dtype_though_their_winners_are_in_different_builds(
    place, source, ship
):
    stretch = tune_stretch(source, space={"UNUSED": [1], "ITEMS": [1], "BLOCK": [128]})
    for dtype in ("float32", "float16"):
        stretch.search(*arrays(600, dtype))
    ship(stretch)
    saved = json.loads((path := source.with_name("winners.json")).read_text())
    saved["winners"][1]["defines"]["UNUSED"] = 2
    path.write_text(json.dumps(saved))
    bundle = cukiln.build(source.parent)
    assert len(bundle.builds) == 2
    function = cukiln.function(
        cukiln.load(bundle.path, tuned="tuned"),
        derived={"n": lambda x: x.size},
        outputs={"y": lambda x: x.shape},
    )
    for x, _, _ in (arrays(600), arrays(600, "float16")):
        y = function(x).numpy()
        assert (y.dtype, y.tolist()) == (x.numpy().dtype, (3 * x.numpy()).tolist())


def test_key_that_was_not_tuned_is_refused_or_gets_the_nearest(computing_standin, source, ship):
    twice = tune(source=source, space={"BLOCK": [128, 512]}, key=lambda n: n)
    path = ship(searched(twice, 100, 60_000)).path
    with pytest.raises(cukiln.TuningError, match=r"(?s)has key 9000.*key 100.*nearest=True"):
        cukiln.load(path, tuned="tuned")(*arrays(9000))
    shipped = cukiln.load(path, tuned="tuned", nearest=True)
    with pytest.warns(cukiln.FallbackWarning, match="the one for 60000 is used"):
        shipped(*arrays(9000))
    launch = computing_standin.launch()
    assert (launch["grid"][0], launch["block"][0]) == (18, 512)
    with pytest.raises(cukiln.TuningError, match=r"The call has x: float64\[:\]"):
        shipped(*arrays(100, "float64"))


def test_nearest_winner_keeps_to_where(computing_standin, source, ship):
    twice = tune(source=source, where=lambda n, BLOCK: n % BLOCK == 0)
    shipped = cukiln.load(ship(searched(twice, 96, 1024)).path, tuned="tuned", nearest=True)
    with pytest.warns(cukiln.FallbackWarning):
        shipped(*arrays(1056))
    assert computing_standin.launch()["block"][0] == 32


def test_gpu_that_was_not_tuned_is_refused_or_gets_the_nearest(computing_standin, source, ship):
    path = ship(searched(tune(source=source), 100)).path
    with pytest.raises(cukiln.TuningError, match=r"not been tuned for Stand-in 1.*\n.*Stand-in 0"):
        cukiln.load(path, tuned="tuned", device=1)
    with pytest.warns(cukiln.FallbackWarning, match="winners for Stand-in 0 are used"):
        assert cukiln.load(path, tuned="tuned", device=1, nearest=True).device.index == 1
    with pytest.raises(cukiln.NotFoundError, match="use 'tuned'"):
        cukiln.load(path, tuned="tunde")


def test_saving_keeps_the_winners_of_other_keys_and_gpus(computing_standin, source):
    path = source.with_name("winners.json")
    searched(tune(source=source, key="n"), 100, 200).save(path)
    elsewhere = tune(source=source, key="n", device=1)
    elsewhere.search(*arrays(100, device=1))
    elsewhere.save(path)
    before = path.read_text()
    searched(tune(source=source, key="n"), 200).save(path)
    assert path.read_text() == before
    assert [(each["gpu"][-1], each["key_value"]) for each in json.loads(before)["winners"]] == [
        ("0", 100),
        ("0", 200),
        ("1", 100),
    ]
    with pytest.raises(cukiln.InputError, match="holds those of twice"):
        searched(tune_stretch(source, space={"ITEMS": [1], "BLOCK": [64]}), 9).save(path)
    assert path.read_text() == before


@pytest.mark.parametrize("edited", ["kernels.cu", "extra.cuh"])
def test_check_notices_winners_that_are_older_than_their_source(
    computing_standin, source, ship, edited
):
    ship(searched(tune(source=source, key="n"), 100, 200))
    assert not staleness(source)
    with source.with_name(edited).open("a") as file:
        file.write("// edited\n")
    older = f"The winners in winners.json are older than their source: {edited} has changed."
    assert older in staleness(source)
    with pytest.warns(cukiln.FallbackWarning, match=older):
        cukiln.build(source.parent)
    assert staleness(source) == older
    with pytest.warns(cukiln.FallbackWarning, match="older"):
        ship(searched(tune(source=source, key="n"), 100))
    assert "not been tuned again since an edit: 200 on Stand-in 0" in staleness(source)
    searched(tune(source=source, key="n"), 200).save(source.with_name("winners.json"))
    assert "have changed" in staleness(source)
    cukiln.build(source.parent)
    assert not staleness(source)


def test_build_warns_of_other_options_and_another_toolkit(computing_standin, source, ship):
    twice = searched(tune(source=source, options=["--use_fast_math"], toolkit="13"), 100)
    with pytest.warns(cukiln.FallbackWarning, match="tuned with options ="):
        ship(twice)
    config = source.with_name("cukiln.toml")
    config.write_text(CONFIG.format(target="sm_90", toolkit=12) + 'options = ["--use_fast_math"]')
    with pytest.warns(cukiln.FallbackWarning, match="was tuned with CUDA 13") as warned:
        cukiln.build(config)
    assert len(warned) == 1


@pytest.mark.parametrize(
    "change", [{"defines": {"SCALE": 3}}, {"grid": lambda n: n}, {"key": lambda n: n // 100}]
)
def test_winners_from_before_a_change_to_the_call_are_outdated(
    computing_standin, source, ship, change
):
    ship(searched(tune(source=source, key="n"), 100))
    with pytest.warns(cukiln.FallbackWarning, match="older"):
        ship(searched(tune(source=source, **{"key": "n"} | change), 200))
    assert "not been tuned again since an edit: 100 on" in staleness(source)


@pytest.mark.parametrize(
    ("line", "is_same"),
    [
        ("", True),
        ('options = ["-DSCALE=3"]', True),
        ("defines = { SCALE = 2 }", False),
        ("defines = { S = 5 }", False),
        ("debug = true", False),
        ('variants = [{ name = "a" }]', False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*older than their source:cukiln.FallbackWarning")
def test_check_notices_settings_that_the_search_did_not_have(
    computing_standin, source, ship, line, is_same
):
    ship(searched(tune(source=source, defines={"SCALE": 3}), 100))
    with source.with_name("cukiln.toml").open("a") as config:
        config.write(line)
    cukiln.build(source.parent)
    assert ("they were tuned with" in staleness(source)) != is_same


@pytest.mark.filterwarnings("ignore:.*hardly checked:cukiln.FallbackWarning")
@pytest.mark.parametrize("name", ["shaped", "shaped<float>"])
def test_template_with_defaults_and_an_enum_is_shipped(standin, source, ship, name):
    source.write_text("""namespace n { enum class Mode { A, B };
        template <class T, int TILE = 4, Mode MODE = Mode::A>
        __global__ void shaped(const T* x, T* y, int n) { y[0] = TILE + int(MODE); } }""")
    shaped = tune(name, source, space={"TILE": ["2*4"], "MODE": ["Mode::B"], "BLOCK": [64]})
    cukiln.load(ship(searched(shaped, 100)).path, tuned="tuned")(*arrays(100))
    assert "IfLi8ELNS_4ModeE1E" in standin.launch()["kernel"]


def test_rule_may_ask_whether_a_flag_is_true():
    text = expression_of(lambda values: 16 * (values[0] is True), ["flag"], [False])
    assert text == "16 if flag else 0"


def test_what_cannot_be_saved_says_why(computing_standin, source):
    path = source.with_name("winners.json")
    with pytest.raises(cukiln.InputError, match="No call has been tuned yet"):
        tune(source=source).save(path)
    with pytest.raises(cukiln.InputError, match="Its source is a str"):
        searched(tune(source=SOURCE.read_text()), 9).save(path)
    with pytest.raises(
        cukiln.InputError, match=r"rule for grid cannot be written.*needs a real number"
    ):
        searched(tune(source=source, grid=lambda n: int(n / 32) + 1), 9).save(path)
    assert not path.exists()


RULES = [
    lambda n, a, p: (cukiln.cdiv(n, 64), cukiln.cdiv(a.shape[-1], n)),
    lambda n, a, p: min(math.ceil(a.size / 256), 132 * 8, max(n, 4)),
    lambda n, a, p: 1 << (n - 1).bit_length(),
    lambda n, a, p: [n // 2 if n % 2 == 0 and n > 8 else -n, *divmod(p.step, 3), abs(7 - n) ** 2],
    lambda n, a, p: (a.shape, a.ndim, a.dtype.itemsize * p["extents"][1], str(a.dtype)),
]


@pytest.mark.parametrize("rule", RULES)
@given(st.lists(st.integers(1, 10**6), min_size=5, max_size=5))
def test_traced_rule_gives_what_the_rule_does(rule, numbers):
    def outline(n, rows, columns, step, extent):
        return (
            n,
            ArrayLayout((rows, columns), DType("float16")),
            Members(step=step, extents=(0, extent)),
        )

    text = expression_of(lambda values: rule(*values), ["n", "a", "p"], outline(1, 2, 3, 4, 5))
    values = outline(*numbers)
    assert Expression(text)(dict(zip("nap", values, strict=True))) == with_tuples(rule(*values))


def next_power_of_two(n):
    power = 1
    while power < n:
        power *= 2
    return power


@pytest.mark.parametrize("rule", [next_power_of_two, math.log2, str, {5: 1}.get, lambda n: n.real])
def test_rule_that_needs_a_real_number_is_not_traced(rule):
    with pytest.raises(UntraceableError):
        expression_of(lambda values: rule(*values), ["n"], [5])


@pytest.mark.parametrize(
    "text", ["n.__class__", "[n for n in (1,)]", "lambda: 0", "f'{n}'", "open('x')", "n +"]
)
def test_stored_rule_reaches_nothing_but_numbers(text):
    with pytest.raises(cukiln.InputError, match="cannot be used"):
        Expression(text)({"n": 1})


def test_file_of_format_1_is_built_and_run(computing_standin, tmp_path):
    shutil.copy(SAMPLE, tmp_path / "winners.json")
    shutil.copy(SOURCE, tmp_path / "kernels.cu")
    (tmp_path / "cukiln.toml").write_text(CONFIG.format(target="sm_90", toolkit=12))
    with pytest.warns(cukiln.FallbackWarning):  # since the sample was made from another copy
        path = cukiln.build(tmp_path).path
    cukiln.load(path, tuned="tuned")(*arrays(1000))
    assert computing_standin.launch()["grid"] == [2, 1, 1]
    assert read_winners(str(SAMPLE)).to_text() == SAMPLE.read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_that_an_editor_has_saved_again_reads_the_same(tmp_path, encoding):
    (path := tmp_path / "winners.json").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    assert read_winners(str(path)) == read_winners(str(SAMPLE))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "holds winners in format 2"),
        ('"winners": [', '<<<<<<< HEAD\n"winners": [', "not valid JSON.*line"),
        ("cukiln-winners", "other", "It lacks"),
        ('"gpu"', '"gup"', "no key 'gup'"),
        ('"grid"', '"gird"', "no key 'gird'"),
        ('"sm_90"', "90", "target must be text"),
        ('"block": "128"', '"block": "exit.x"', "only arithmetic"),
    ],
)
def test_damaged_file_is_refused_with_its_fault(tmp_path, old, new, message):
    (path := tmp_path / "winners.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(cukiln.InputError, match=message):
        read_winners(str(path))


def test_bundle_takes_a_list_of_sets_of_defines(standin, source):
    source.with_name("cukiln.toml").write_text("""
        targets = ["sm_90"]
        defines = { SHARED = 1 }
        [modules.kernels]
        source = "kernels.cu"
        defines = [{ FLAW = 0 }, { FLAW = 0, UNUSED = [1, 2] }, { FLAW = 1 }, { FLAW = 0 }]
    """)
    bundle = cukiln.build(source.parent)
    sets = ["FLAW=0", "FLAW=0 UNUSED=1", "FLAW=0 UNUSED=2", "FLAW=1"]
    assert [str(label) for label, _ in bundle.builds] == [
        f"kernels SHARED=1 {each}" for each in sets
    ]
    module = cukiln.load(bundle.path, "kernels", defines={"SHARED": 1, "FLAW": 0})
    assert module.origin.startswith("kernels SHARED=1 FLAW=0:")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("defines = { A = [1, 2] }", "also a list of defines"),
        ("defines = { UNUSED = 9 }", "UNUSED is tuned, and is also given here"),
    ],
)
def test_defines_that_contradict_the_winners_are_refused(tmp_path, lines, message):
    shutil.copy(SAMPLE, tmp_path / "winners.json")
    (tmp_path / "cukiln.toml").write_text(CONFIG.format(target="sm_90", toolkit=12) + lines)
    with pytest.raises(cukiln.InputError, match=f"cukiln.toml:6: .*{message}"):
        cukiln.build(tmp_path)
