import pytest
from support.toolkits import touch

import cukiln
from cukiln.bundle.config import read_config

GOOD = 'targets = ["sm_90"]\n# defins\n[modules.a]\nsource = "k.cu"\n[modules.b]\nsource = "k.cu"\n'


@pytest.mark.parametrize(
    ("config", "line", "words"),
    [
        (f"{GOOD}defins = {{ A = 1 }}", 7, "use 'defines'"),
        (f"target = 1\n{GOOD}", 1, "use 'targets'"),
        (f'{GOOD}[[modules.b.variants]]\nname = "x"\n[[modules.b.variants]]\nwehn = ""', 10, "use 'when'"),
        (f'{GOOD}variants = [{{ name = "x", when = "soon" }}]', 7, "cannot be read"),
        (f'{GOOD}max_registers = "64"', 7, "whole number"),
        (f"{GOOD}[modules.b.defines]\nA = 1\nB = []", 9, "B has no value"),
        (f'{GOOD}lto = true\noptimize = "tiered"', 8, '"full" or "quick"'),
        (f'{GOOD}defines = {{ A = [1, 2] }}\noptions = "-DA=3"', 5, "also set by"),
        (f"{GOOD}fallback = true", 5, "add variants = "),
        (f"{GOOD}[modules.c]\nlto = true", 7, "has no source"),
        (f'{GOOD}options = ["-Iinc"]', 7, "include_dirs"),
        (GOOD.replace("sm_90", "hopper!"), 1, "not a GPU target"),
        (GOOD.removesuffix('k.cu"\n') + 'gone.cu"', 5, "does not exist"),
        ('targets = "9.0"\nsources = ["k.cu", "x/k.cu"]', 2, "Two modules"),
        (f"{GOOD}defines = {{ {', '.join(f'D{number} = [1, 2]' for number in range(64))} }}", 3, "the limit is"),
    ],
)  # fmt: skip
def test_fault_is_named_with_its_line(project, config, line, words):
    with pytest.raises(cukiln.InputError) as caught:
        cukiln.build(project(config))
    assert f"cukiln.toml:{line}: " in caught.value.summary
    assert words in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_windows_saves_it_reads_the_same(project, encoding):
    path = project(GOOD) / "cukiln.toml"
    path.write_bytes(GOOD.replace("source", "Source").replace("\n", "\r\n\r\n").encode(encoding))
    modules = [(module.name, module.sources) for module in read_config(str(path)).modules]
    assert modules == [("a", ("k.cu",)), ("b", ("k.cu",))]


def test_pyproject_is_read_and_a_module_adds_to_the_shared_settings(tmp_path):
    touch(tmp_path / "pyproject.toml", """
        [project]
        name = "x"
        [tool.cukiln]
        options = ["--a"]
        defines = { A = 1, B = true }
        [tool.cukiln.modules.m]
        source = "k.cu"
        options = ["--b"]
        defines = { A = [2, 3] }
    """)  # fmt: skip
    (module,) = read_config(str(tmp_path)).modules
    assert module.matrices == [{"A": ("2", "3"), "B": ("1",)}]
    assert module.settings == {"options": ["--a", "--b"]}
