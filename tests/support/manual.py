"""Runs the snippets of a page of the manual, from top to bottom, in one folder.

A block whose first line is a comment with a file's name is saved as that file. Of a shell block,
the lines that call cukiln or pytest are run, and must exit 0 unless their comment says `exits N`.

Without a GPU, kernels go to the stand-in driver, which computes only a few. So `assert` statements
are dropped from a block that calls `.numpy()`, and from every block once PyTorch is imported, as
are the calls of `torch.testing`. Python stops at a block that imports CuPy or JAX, or PyTorch where
that is not installed.
"""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.pytorch import require_torch, tensors_on_standin

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"(?://|#) ([\w/]+\.\w+)\b")
_IMPORTS_TORCH = re.compile(r"^(import|from) .*\btorch\b", re.MULTILINE)
_TORCH_ASSERTION = re.compile(r"^torch\.testing\.", re.MULTILINE)
_IMPORTS_GPU_ONLY = re.compile(r"^(import|from) .*\b(cupy|jax)\b", re.MULTILINE)


def blocks(page):
    return _BLOCK.findall(page.read_text())


def pages_with(*languages):
    return [page for page in PAGES if any(language in languages for language, _ in blocks(page))]


def run_page(page, folder, *, on_gpu):
    shutil.copytree(ROOT / "tests/data/manual", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "benchmarks", folder / "benchmarks")
    _make_binaries(folder, page.read_text())
    names, runs_python, uses_torch = {"__name__": "__main__"}, True, False
    for language, text in blocks(page):
        if named := _FILE_NAME.match(text):
            (folder / named[1]).write_text(text)
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                _run_line(line, folder)
        elif language == "python" and on_gpu:
            exec(compile(text, str(page), "exec"), names)
        elif language == "python":
            runs_python &= not _IMPORTS_GPU_ONLY.search(text)
            uses_torch |= runs_python and bool(_IMPORTS_TORCH.search(text))
            drops_asserts = uses_torch or ".numpy()" in text
            source = _TORCH_ASSERTION.sub(r"assert \g<0>", text)
            code = compile(source, str(page), "exec", optimize=int(drops_asserts))
            if runs_python and (not uses_torch or importlib.util.find_spec("torch")):
                with tensors_on_standin() if uses_torch else contextlib.nullcontext():
                    exec(code, names)
    if uses_torch:
        require_torch()  # last, so that the rest of the page is checked without it


def _make_binaries(folder, text):
    if "kernels.fatbin" in text:
        (folder / "built.toml").write_text('targets = "sm_90"\nmodules.kernels.source = "saxpy.cu"')
        _run_line("cukiln build built.toml -o built.kiln --fatbin .", folder)


def _run_line(line, folder):
    if not re.match(r"(.*\| )?(cukiln|pytest) ", line):
        return
    tools = 'cukiln() { "$PYTHON" -m cukiln "$@"; }; pytest() { "$PYTHON" -m pytest "$@"; }'
    result = subprocess.run(
        ["bash", "-c", f"{tools}\n{line}"],
        cwd=folder,
        env=os.environ | {"PYTHON": sys.executable},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    stated = re.search(r"# exits (\d)", line)
    assert result.returncode == int(stated[1] if stated else 0), (
        line,
        result.stdout,
        result.stderr,
    )
