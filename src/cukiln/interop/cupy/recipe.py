"""What CuPy would compile for a constructor's arguments, in the builder's terms."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from cukiln.api.settings import machine_of, pin_of
from cukiln.builder.order import Goal, Order, Task, Terms
from cukiln.compiler.options import pairs, split_define
from cukiln.compiler.request import make_request
from cukiln.log import log, warn
from cukiln.runtime.devices import Device
from cukiln.targets.target import parse_target

_CCCL = "cupy/_cccl/cub", "cupy/_cccl/thrust", "cupy/_cccl/libcudacxx"
_FOR_JITIFY = ("cupy/cuda_workaround.h",)
_FOR_COMPLEX = "cupy/complex.cuh", "cupy/carray.cuh", "cupy/atomics.cuh", "cupy/math_constants.h"
_CU_COMPLEX = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<[ \t]*cuComplex\.h[ \t]*>", re.MULTILINE)

_BARE_OPTION = re.compile(r"-[DIU]|-(?![DIU])[\w-]+")
_TARGETS = "arch", "gpu-architecture", "gencode", "generate-code", "code", "gpu-code"
_RELOCATABLE = "rdc", "relocatable-device-code", "dc", "device-c"
_NVCC_LISTS = "--define-macro", "--undefine-macro", "--include-path", "--pre-include"


class Recipe(NamedTuple):
    """One of `code` and `path` is None. Equal recipes share a module, and so its variables."""

    code: str | None
    path: str | None
    options: tuple[str, ...]
    backend: str
    translate_cucomplex: bool
    cooperative: bool
    jitify: bool
    names: tuple[str, ...] | None = None


def task_for(recipe: Recipe, gpu: Device, cupy: Any) -> Task:
    given = list(_options_of(recipe))
    linkage = "relocatable" if _asks_to_link(given) else ""
    code, headers = recipe.code or "", list(_FOR_JITIFY if recipe.jitify else ())
    if recipe.translate_cucomplex:
        code = _CU_COMPLEX.sub("#include <cupy/cuComplex_bridge.h>", code)
        headers += _FOR_COMPLEX
    request = make_request(
        code if code.strip() else "// CuPy compiles an empty source",
        options=[*_for_the_compiler(given, recipe), *(f"--pre-include={it}" for it in headers)],
        names=recipe.names or (),
        debug=os.environ.get("CUPY_CUDA_COMPILE_WITH_DEBUG") == "1",
        compiler=recipe.backend,
        linkage=linkage,
    )
    include = os.path.join(os.path.dirname(cupy.__file__), "_core", "include")
    libraries = tuple(filter(os.path.isdir, [*(f"{include}/{it}" for it in _CCCL), include]))
    # Only Jitify looks for headers in the working directory. This folder holds none.
    beside = request.roots[0] if recipe.jitify else os.path.dirname(__file__)
    roots = beside, *request.roots[1:]
    # NVRTC itself looks there for what it is told to include first.
    first = tuple(os.path.abspath(it) if os.path.isfile(it) else it for it in request.pre_includes)
    request = replace(
        request, roots=roots, pre_includes=first, libraries=libraries, may_redefine=True
    )
    return Task(
        Order((request,), linkage=linkage), _goal(given, gpu), Terms(expects_templates=True)
    )


def _options_of(recipe: Recipe) -> Iterator[tuple[str, str]]:
    words: list[str] = []
    for word in filter(None, map(str.strip, recipe.options)):
        if words and _BARE_OPTION.fullmatch(words[-1]) and not word.startswith("-"):
            words[-1] += f"={word}"
        else:
            words.append(word)
    for name, value in pairs(iter(words)):
        is_list = recipe.backend == "nvcc" and name in _NVCC_LISTS
        for item in re.split(r"(?<!\\),", value) if is_list else [value]:
            yield name, item.replace("\\,", ",") if is_list else item


def _asks_to_link(given: Iterable[tuple[str, str]]) -> bool:
    return any(name.lstrip("-") in _RELOCATABLE and it != "false" for name, it in given)


def _for_the_compiler(given: Iterable[tuple[str, str]], recipe: Recipe) -> list[str]:
    """With CuPy's own, where the user's say nothing. The last word on a macro stands."""
    defaults = {"std": "--std=c++17", "ftz": "--ftz=true"}
    if recipe.backend == "nvrtc":
        defaults["default-device"] = "--device-as-default-execution-space"
    macros, rest = {}, []
    for name, value in given:
        bare, option = name.lstrip("-"), f"{name}={value}" if value else name
        defaults.pop(bare, None)
        if bare in ("define-macro", "undefine-macro"):
            macros[split_define(value)[0].partition("(")[0]] = option
        elif bare == "pch":
            log("leaving out --pch: it changes no code, and can keep an edited header's old text")
        elif bare not in (*_TARGETS, *_RELOCATABLE):
            rest.append(option)
    return [*macros.values(), *rest, *defaults.values()]


def _goal(given: Iterable[tuple[str, str]], gpu: Device) -> Goal:
    """CuPy names the GPU's own target last, so an option can only add a suffix to it."""
    machine, pin = machine_of(gpu), pin_of(None)
    named = " ".join(value for name, value in given if name.lstrip("-") in _TARGETS)
    targets = [parse_target(f"sm_{it}") for it in re.findall(r"_([0-9]+[af]?)\b", named)]
    own = [it for it in targets if it.number == machine.gpu]
    if targets and not own:
        warn(f"Compiling for {gpu.target}, the GPU's own target, as CuPy does: not for {named}.")
    suffixed = next((it for it in own if it.suffix), None)
    return Goal(suffixed, pin, machine.driver) if suffixed else Goal(machine, pin)
