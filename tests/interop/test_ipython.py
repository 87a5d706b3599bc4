"""The `%%cuda` cell and the tables, through a real IPython."""

import atexit
import builtins
import gc
import pickle
import sys
import warnings
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from bs4 import BeautifulSoup
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from support.manual import ROOT, blocks
from support.processes import python
from traitlets.config import Config

import cukiln

FILL = "__global__ void fill(int* x, int n) { *x = n; }\n"
WRONG = "__global__ void wrong(int* x) {\n  *x = missing;\n}\n"
UNUSED = "__global__ void idle() {\n  int unused;\n}\n"
SCALE = "template <class T> __global__ void scale(T* x, T by) { *x *= by; }\n"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """An IPython that has not loaded the extension, and that displays HTML as a notebook does."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.chdir(tmp_path)
    # IPython takes these over for good.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    known = set(vars(builtins))
    config = Config({"HistoryManager": {"hist_file": str(tmp_path / "history.sqlite")}})
    shell = InteractiveShell.instance(config=config)
    yield shell
    atexit.unregister(shell.atexit_operations)
    shell.atexit_operations()
    InteractiveShell.clear_instance()
    for name in set(vars(builtins)) - known:
        delattr(builtins, name)
    if "_render_traceback_" in vars(cukiln.CompileError):
        del cukiln.CompileError._render_traceback_


@pytest.fixture
def run(shell):
    """Runs a cell once the extension is loaded. Gives its error, its text and what it displayed."""

    def run(cell):
        with capture_output() as captured:
            result = shell.run_cell(cell, store_history=True)
        error = result.error_before_exec or result.error_in_exec
        assert result.success == (error is None)
        text = captured.stdout + captured.stderr
        return SimpleNamespace(
            error=error, text=text, shown=[each.data for each in captured.outputs]
        )

    assert not run("%load_ext cukiln").error
    return run


@pytest.fixture
def bind(shell, run):
    """Runs a cell that must succeed, and gives the variable `m`."""

    def bind(cell):
        output = run(cell)
        assert not output.error, output.text
        return shell.user_ns["m"]

    return bind


@pytest.fixture
def page(shell):
    """Gives the parsed HTML that a notebook would show for a value."""
    return lambda value: parsed(shell.display_formatter.format(value)[0])


def parsed(formats):
    return BeautifulSoup(formats["text/html"], "html.parser")


def rows(page):
    return [[cell.get_text() for cell in row.find_all(["th", "td"])] for row in page.find_all("tr")]


def line_with(word, cell):
    (number,) = [number for number, line in enumerate(cell.splitlines(), 1) if word in line]
    return number


def test_cell_gives_a_module_that_later_cells_launch(run, standin):
    (shown,) = run(f"%%cuda m\n{FILL}").shown
    assert rows(parsed(shown))[1][0] == "fill(int* x, int n)"
    assert not run("import cukiln\nm['fill'][2, 32](cukiln.Buffer(4, 'int32'), 7)").error
    assert standin.launch()["arguments"][1] == (7).to_bytes(4, "little")


def test_cell_with_no_name_is_shown_and_binds_nothing(shell, run, standin):
    (shown,) = run(f"%%cuda\n{FILL}").shown
    assert "fill" in shown["text/plain"]
    assert not [value for value in shell.user_ns.values() if isinstance(value, cukiln.Module)]


def test_replaced_module_is_not_kept_by_the_history(shell, standin):
    shell.run_cell("%load_ext cukiln")
    shell.run_cell(f"%%cuda m\n{FILL}", store_history=True)
    first = weakref.ref(shell.user_ns["m"])
    shell.run_cell(f"%%cuda m\n{SCALE}", store_history=True)
    gc.collect()
    assert first() is None


def test_name_is_bound_as_python_spells_it(run, standin):
    run(f"%%cuda \N{MICRO SIGN}\n{FILL}")
    assert not run("\N{MICRO SIGN}['fill']").error


def test_options_reach_the_compiler(bind, standin, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers/rows.h").write_text("#define ROWS 3\n")
    options = "-DCOLUMNS=5 -I '~/my headers' --name 'scale<double>' --option=--use_fast_math"
    module = bind(
        f"%%cuda m {options} --target sm_90a --device 1\n"
        f'#include "rows.h"\n__device__ int table[ROWS][COLUMNS];\n{SCALE}'
        "__global__ void half(float* x) { *x /= x[1]; }"
    )
    assert module.variables["table"].shape == (3, 5)
    assert "scale<double>" in module.kernels and "div.approx" in module.build.ptx
    assert (module.build.target, module.device.index) == ("sm_90a", 1)


def test_quick_and_tiered_builds_are_made(bind, standin, cache):
    assert bind(f"%%cuda m --quick\n{FILL}").wait() is False
    assert bind(f"%%cuda m --tiered\n{FILL}").wait() is True


def test_budget_fails_the_cell(run, standin):
    assert run(f"%%cuda m --max-registers 1\n{FILL}").error.cause == "over-budget"


def test_python_values_fill_the_first_line_and_never_the_code(shell, bind, standin):
    shell.user_ns.update(n=3, size=100)
    module = bind(
        "%%cuda m -DA=$n -DB={n * 2} -D 'LIST={{1, 2}}'\n"
        "constexpr int size = 4, $size = 5, list[] = LIST, first{size};\n"
        "__device__ int table[A][B][first][$size][sizeof(list)];\n" + FILL
    )
    assert module.variables["table"].shape == (3, 6, 4, 5, 8)


def test_launch_that_looks_like_a_prompt_is_kept(bind, standin):
    host = "int main() {\n  fill<<<1, 1\n  >>>(nullptr, 0);\n}\n"
    assert "fill" in bind(f"%%cuda m --compiler nvcc\n{FILL}{host}")


def test_header_in_the_working_directory_is_found_and_watched(bind, standin):
    for size in (2, 30):
        Path("local.h").write_text(f"__device__ int table[{size}];\n")
        assert bind(f'%%cuda m\n#include "local.h"\n{FILL}').variables["table"].shape == (size,)


@pytest.mark.parametrize(
    ("line", "summary", "fix"),
    [
        ("my-kernels", "cannot name a Python variable", "%%cuda my_kernels"),
        ("class", "cannot name a Python variable", "%%cuda kernels"),
        ("m n", "extra argument", "%%cuda?"),
        ("m --targt sm_90", "no option --targt", "use --target"),
        ("m -std=c++20", "no option -std=c++20", "--option=-std=c++20"),
        ("m -arch=sm_90", "no option -arch=sm_90", "--target sm_90"),
        ("m -D", "requires an argument", "%%cuda?"),
        ("m --name 'scale<float>", "No closing quotation", "quote"),
        ("m -DN={undefined}", "cannot be filled in", "correct the expression"),
        ("m --target sm_86 --target sm_90", "one target", "keep one"),
        ("m --target sm_86,sm_90", "one target", "keep one"),
        ("m --target fast", "not a GPU target", "sm_90"),
        ("m --quick --tiered", "cannot be combined", "keep one"),
        ("m --compile-only --device 0", "cannot be combined", "keep one"),
        ("m --compile-only --tiered", "cannot be combined", "keep one"),
        ("m --driver 550", "another machine", "add --compile-only"),
    ],
)
def test_bad_first_line_is_refused_with_a_fix(line, summary, fix, shell, run, standin):
    output = run(f"%%cuda {line}\n{FILL}")
    assert isinstance(output.error, cukiln.InputError) and "m" not in shell.user_ns
    assert summary in output.error.summary and fix in output.error.fix
    assert output.text == f"InputError: {output.error}\n"


def test_target_with_no_gpu_gives_a_build_and_says_so(shell, run):
    output = run(f"%%cuda m --target sm_90\n{FILL}")
    assert isinstance(shell.user_ns["m"], cukiln.Build) and shell.user_ns["m"].target == "sm_90"
    assert "m is a Build" in output.text and "driver-library-missing" in output.text


@pytest.mark.parametrize("options", ["", "--target sm_90 --device 0", "--target sm_90 --tiered"])
def test_cell_that_needs_a_gpu_fails_without_one(options, shell, run):
    error = run(f"%%cuda m {options}\n{FILL}").error
    assert isinstance(error, cukiln.DriverError) and "m" not in shell.user_ns
    assert ("add --target sm_90" in error.fix) == (not options)


def test_target_that_the_gpu_cannot_run_is_built_only_on_request(shell, run, standin):
    assert run(f"%%cuda m --target sm_86\n{FILL}").error.cause == "no-code-for-gpu"
    assert run(f"%%cuda m --target sm_86 --compile-only --driver 550\n{FILL}").text == ""
    assert shell.user_ns["m"].target == "sm_86" and shell.user_ns["m"].toolkit.startswith("12.")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize(
    "head",
    ["%%cuda m\n", "%%cuda m\n\n \n", "\n \n%%cuda m\n\n", "%%cuda m --compiler nvcc\n"],
    ids=repr,
)
def test_error_is_at_the_line_that_the_user_sees(head, ending, run, standin):
    cell = (head + WRONG).replace("\n", ending)
    (diagnostic,) = run(cell).error.diagnostics
    assert (diagnostic.line, diagnostic.excerpt) == (line_with("missing", cell), "  *x = missing;")


@pytest.mark.parametrize("above", ["%%time\n", "\n%%capture\n\n", "%reload_ext cukiln"], ids=repr)
def test_lines_are_right_under_another_magic(above, run, bind, standin):
    if not above.endswith("\n"):
        run(above)
        above = "\n"
    cell = f"{above}%%cuda m\n{UNUSED}"
    (warning,) = bind(cell).build.diagnostics
    assert warning.line == line_with("unused", cell)


def test_text_from_another_magic_is_compiled_as_it_was_passed(shell, bind, standin):
    def rename(line, cell):
        shell.run_cell_magic("cuda", "m", cell.partition("\n")[2].replace("idle", line))

    shell.register_magic_function(rename, "cell")
    module = bind(f"%%rename busy\n%%cuda m\n{UNUSED}")
    assert list(module) == ["busy"] and module.build.diagnostics[0].line == 3


def test_assembler_error_is_at_the_cells_line(run, standin):
    cell = '\n%%cuda m\n\n__global__ void bad() {\n  asm volatile("bogus;");\n}'
    error = run(cell).error
    assert (error.cause, error.diagnostics[0].line) == ("invalid-ptx", line_with("bogus", cell))


def test_later_template_error_is_at_the_cells_line(run, standin):
    cell = "\n%%cuda m\ntemplate <class T>\n__global__ void call(T* x) {\n  x->absent();\n}"
    assert not run(cell).error
    output = run("import cukiln\nm['call'][1, 1](cukiln.Buffer(1, 'float32'))")
    assert output.error.diagnostics[0].line == line_with("absent", cell)
    frames, _, message = output.text.partition("CompileError: ")
    assert frames == "Cell In[3], line 2\n    m['call'][1, 1](cukiln.Buffer(1, 'float32'))\n"
    assert message == f"{output.error}\n"


def test_failed_cell_shows_only_the_message_and_keeps_the_old_module(shell, run, bind, standin):
    module = bind(f"%%cuda m\n{FILL}")
    output = run(f"%%cuda m\n{WRONG}")
    assert output.text == f"CompileError: {output.error}\n" and output.shown == []
    assert 'cukiln_source.cu:3: error: identifier "missing"' in output.text
    assert shell.user_ns["m"] is module
    assert pickle.loads(pickle.dumps(output.error)).diagnostics == output.error.diagnostics


def test_compiler_warning_is_printed_on_a_cache_hit_too(run, standin, cache):
    for _ in range(2):
        assert 'cukiln_source.cu:3: warning: variable "unused"' in run(f"%%cuda m\n{UNUSED}").text


def test_python_warning_is_printed_once_for_each_cell(run):
    warnings.simplefilter("default", cukiln.FallbackWarning)
    for _ in range(2):
        text = run(f"%%cuda m --target sm_90 --compile-only\n{SCALE}").text
        assert text.startswith("warning: ") and text.count("only templates") == 1


def test_module_of_only_templates_gets_no_warning(run, standin):
    output = run(f"%%cuda m\n{SCALE}")
    assert output.text == ""
    assert rows(parsed(output.shown[0])) == [["Template"], ["scale<T>(T* x, T by)"]]


def test_unchanged_cell_is_a_cache_hit_here_and_in_a_new_process(bind, cache):
    cell = f"%%cuda m --target sm_90 --compile-only\n{FILL}"
    assert [bind(cell).cached for _ in range(2)] == [False, True]
    assert not bind(cell.replace("\n", " --refresh\n", 1)).cached
    child = python(f"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in "%load_ext cukiln", {cell!r}, "assert m.cached":
            shell.run_cell(cell, store_history=True).raise_error()
    """)
    assert child.returncode == 0, child.stdout + child.stderr


def test_help_lists_the_options(run):
    assert "--max-registers N" in run("%%cuda?").text


def test_build_and_module_show_their_contents_without_the_extension(page, standin):
    source = f"""__constant__ float weights[2][3];\n{SCALE}{UNUSED}
        __global__ void tile(float* x) {{
          __shared__ float row[512];
          row[threadIdx.x] = *x * weights[0][0];
          __syncthreads();
          *x = row[3];
        }}"""
    module = cukiln.jit(source, names=["scale<float>"])
    tile = ["tile(float* x)", str(module.kernels["tile"].registers), "2,048", "0", "0"]
    for value in (module, module.build, cukiln.load(module.build)):
        listed = rows(page(value))
        assert tile in listed and "sm_90" in page(value).p.get_text()
        assert any(row[0].startswith("scale<float>(float*") for row in listed)
        assert ["scale<T>(T* x, T by)"] in listed and ["weights", "float32", "2 by 3"] in listed
        assert ":4: warning: variable" in listed[-1][0]


def test_module_from_a_file_is_shown(page, standin):
    module = cukiln.load(cukiln.compile(FILL, "sm_90").cubin)
    headings, kernel = rows(page(module))
    assert kernel[0].startswith("fill(int*") and "Spill bytes" not in headings


def test_kernel_that_is_not_assembled_shows_no_resources(page):
    build = cukiln.compile(FILL, "sm_90")
    build = replace(build, kernels={"fill": replace(build.kernels["fill"], registers=0)})
    assert rows(page(build)) == [["Kernel"], ["fill(int* x, int n)"]]


def test_report_shows_verdicts_and_fixes(page):
    report = cukiln.check(cukiln.compile(FILL, "sm_90").cubin, gpu="all")
    shown = rows(page(report))[1:]
    assert [row[0] for row in shown] == [result.gpu for result in report.results]
    assert {row[3] for row in shown if row[1] == "sm_90"} == {"native"}
    failed = next(result for result in report.results if result.verdict == "fails")
    row = shown[report.results.index(failed)]
    assert row[3] == "fails" and failed.cause in row[4] and failed.fix.splitlines()[0] in row[5]


def test_long_fleet_is_cut_with_a_count_and_keeps_its_failures(page):
    machines = [f"H100, 580.{number}.01" for number in range(100, 170)] + ["A100, 580.65.06"]
    Path("fleet.csv").write_text("\n".join(machines))
    shown = page(cukiln.check(cukiln.compile(FILL, "sm_90").cubin, fleet="fleet.csv"))
    assert len(rows(shown)) == 1 + 50 and rows(shown)[1][3] == "fails"
    assert [text.get_text() for text in shown.find_all("p")] == [
        "cukiln.Report: 70 native, 1 fails",
        "and 21 more",
    ]


def test_report_is_readable_on_a_terminal(shell):
    machines = [f"H100, 580.{number}.01" for number in range(100, 170)] + ["A100, 580.65.06"]
    Path("fleet.csv").write_text("\n".join(machines))
    report = cukiln.check(cukiln.compile(FILL, "sm_90").cubin, fleet="fleet.csv")
    lines = shell.display_formatter.format(report)[0]["text/plain"].splitlines()
    assert lines[:4] == [
        "cukiln.Report: 70 native, 1 fails",
        "A100 with driver 580.65.06: fails [no-code-for-gpu]",
        f"  {report.reason}",
        f"  Fix: {report.fix}",
    ]
    assert lines[-1] == "and 21 more"


def test_long_text_is_cut_with_a_count(page):
    build = cukiln.compile(f"__global__ void {'k' * 2998}() {{}}", "sm_90")
    assert rows(page(build))[1][0] == "k" * 1000 + "... (2,000 more characters)"


def test_users_text_is_never_markup(page, standin):
    text = "<img src=x> &amp; $a$ \x1b[1m"
    Path("<u>$.cu").write_text(f'#warning "{text}"\n__global__ void cost$in$us() {{}}')
    module = cukiln.jit(Path("<u>$.cu"))
    machine = 'gpu = "<img src=x> &amp; $a$ \\u001b[1m"\ncompute_cap = "8.0"\ndriver = "580.65.06"'
    Path("fleet.toml").write_text(f"[[machine]]\n{machine}")
    report = cukiln.check(module.build.cubin, fleet="fleet.toml")
    for shown in map(page, (module, module.build, report)):
        assert text.replace("\x1b", "\\x1b") in shown.get_text()
        assert not shown.find_all(["img", "u"])
        assert {piece for piece in shown.strings if "$" in piece} == {"$"}
        assert {"tex2jax_ignore", "mathjax_ignore"} <= set(shown.div["class"])
    assert "<u>$.cu:1" in page(module).get_text()


def test_tables_cost_nothing_until_they_are_shown():
    child = python(f"""
        import sys, cukiln
        build = cukiln.compile({FILL!r}, "sm_90")
        cukiln.Module, cukiln.check(build.cubin, gpu="H100")
        assert "cukiln.html_tables" not in sys.modules
        assert "fill" in build._repr_html_() and "IPython" not in sys.modules
    """)
    assert child.returncode == 0, child.stderr


def test_manuals_cells_run(run, standin):
    """A `text` block is part of the error of the cell above it. All other cells must succeed."""
    found = blocks(ROOT / "docs/notebooks.md")
    for (language, cell), (next_language, expected) in zip(
        found, [*found[1:], ("", "")], strict=True
    ):
        if language == "text":
            continue
        output = run(cell)
        assert bool(output.error) == (next_language == "text"), output.text
        if output.error:
            assert expected.rstrip() == str(output.error.diagnostics[0]).replace("\n  ", "\n")
    assert len(standin.launches()) == 1
