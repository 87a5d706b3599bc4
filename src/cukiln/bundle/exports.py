"""A bundle's code in the forms that other languages and build tools take."""

import itertools
import json
import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence

from cukiln.binary.kiln import Contents
from cukiln.compiler.deadline import NO_DEADLINE
from cukiln.errors import ToolkitError
from cukiln.toolchain.find import ROOT_VARIABLES
from cukiln.toolchain.toolkit import NVCC_VARIABLES, install_line
from cukiln.toolchain.tools import find_libraries

# All that decides which compiler is found, and what it makes.
VARIABLES = (
    "PATH",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "CUKILN_TOOLKIT",
    *ROOT_VARIABLES,
    *NVCC_VARIABLES,
)

_NOTICE = "Written by cukiln build. Pass an image to cuModuleLoadData."


def identifier_for(text: str, taken: set[str]) -> str:
    """One that is new to `taken` in any letter case, and is added to it."""
    text = re.sub(r"(?<=[0-9])\.", "p", re.sub(r"-(?=[0-9.])", "m", text))
    word = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:120]
    word = word if word[:1].isalpha() else f"k{word}"
    numbered = itertools.chain([word], (f"{word}_{it}" for it in itertools.count(2)))
    word = next(it for it in numbered if it.lower() not in taken)
    taken.add(word.lower())
    return word


def plain_files(modules: Sequence[Contents], kind: str) -> dict[str, bytes]:
    return {
        f"{stem}.{it.target}.{kind}": it.code
        for _, stem, pieces in modules
        for it in pieces
        if it.kind == kind
    }


def fatbins(modules: Sequence[Contents]) -> dict[str, bytes]:
    """By stem."""
    needed = max(int(it.toolkit.partition(".")[0]) for each in modules for it in each.pieces)
    able = [it for it in find_libraries("libnvfatbin") if int(it.rpartition(".")[2]) >= needed]
    if not able:
        raise ToolkitError(
            f"Writing a fatbin takes nvFatbin {needed} or later, and none is installed",
            cause="toolkit-missing",
            fix=[install_line(max(12, needed)), "write plain cubins and PTX instead"],
        )
    return {it.stem: _fatbin(it, able[0]) for it in modules}


def _fatbin(module: Contents, library: str) -> bytes:
    from cukiln.compiler import pool  # which a bundle of hits does without

    tool = pool.Tool("NvFatbin", (library,), "nvFatbin")
    entries = [(it.kind, it.code, it.target) for it in module.pieces]
    data, failure = pool.call(tool, NO_DEADLINE, "pack", entries)
    if failure:
        raise ToolkitError(
            f"{library} cannot pack {module.label}",
            cause="compiler-unusable",
            evidence=failure,
            fix="install the nvFatbin of the CUDA release that compiled it",
        )
    return bytes(data)


def c_header(modules: Sequence[Contents], images: dict[str, bytes]) -> bytes:
    """Words of 64 bits give the alignment that the driver needs, in C and C++ alike."""
    lines = [f"// {_NOTICE}", "#pragma once"]
    for module in modules:
        image, stem = images[module.stem], module.stem
        padded = image + bytes(-len(image) % 8)
        words = [f"{it:#x}," for (it,) in struct.iter_unpack("<Q", padded)]
        lines += ["", _comment(module), f"static const unsigned long long {stem}_image[] = {{"]
        lines += ("".join(words[at : at + 8]) for at in range(0, len(words), 8))
        lines += ["};", f"#define {stem.upper()}_IMAGE_SIZE {len(image)}"]
        lines += (f'#define {stem.upper()}_KERNEL_{name} "{it}"' for name, it in _symbols(module))
    return "\n".join([*lines, ""]).encode()


def rust_source(modules: Sequence[Contents], images: dict[str, bytes]) -> bytes:
    lines = [f"// {_NOTICE}", "#[repr(C, align(8))]", "pub struct Image<T: ?Sized>(pub T);"]
    for module in modules:
        stem, text = module.stem.upper(), "\\x" + images[module.stem].hex(" ").replace(" ", "\\x")
        items = [f'static {stem}_IMAGE: &Image<[u8]> = &Image(*b"{text}");']
        items += (f'const {stem}_KERNEL_{name}: &str = "{it}";' for name, it in _symbols(module))
        lines += ["", _comment(module)]
        lines += (f"#[allow(dead_code)]\npub {it}" for it in items)
    return "\n".join([*lines, ""]).encode()


def _comment(module: Contents) -> str:
    return f"// {json.dumps(str(module.label))}"  # quoted, so that it stays one line


def _symbols(module: Contents) -> Iterator[tuple[str, str]]:
    """Each kernel as an identifier in capitals, and the symbol to ask the driver for."""
    symbols = {
        name: kernel["symbol"]
        for it in module.pieces
        for name, kernel in json.loads(it.signatures)["kernels"].items()
    }
    taken: set[str] = set()
    for name, symbol in symbols.items():
        yield identifier_for(name, taken).upper(), symbol


def depfile(outputs: Iterable[str], inputs: Sequence[str]) -> bytes:
    """Make takes two spellings of a path for two files, so each output gets both. Each input gets
    an empty rule, so that deleting a header does not stop Make."""
    here = os.path.join(os.getcwd(), "")

    def word(path: str) -> str:
        return re.sub(r"([ #:])", r"\\\1", path).replace("$", "$$").replace("=", "$(strip =)")

    def target(path: str) -> str:
        return word(path).replace("%", "\\%")

    spellings = (
        it for path in outputs for it in (path.removeprefix(here), os.path.join(here, path))
    )
    inputs = [it.removeprefix(here) for it in inputs]
    rule = " \\\n  ".join([f"{' '.join(map(target, spellings))}:", *map(word, inputs)])
    return os.fsencode("\n".join([rule, *(f"{target(it)}:" for it in inputs), ""]))
