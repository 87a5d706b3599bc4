"""Adapts a request to nvcc, which reads the host code and so needs its libraries' headers."""

import importlib.util
import os
import re
import sysconfig
from dataclasses import replace

from cukiln.compiler.request import Request

# What NVRTC allows unasked. These options only make more code legal.
_LIKE_NVRTC = "--expt-relaxed-constexpr", "--extended-lambda"
# The include itself may be in a header of the source's own.
_USES_TORCH = re.compile(rb'#\s*include\s*[<"](torch|ATen|c10)/|\b(torch|at|c10)::')
_SAFE_IN_A_SHELL = re.compile(r"[\w/.+@-]+", re.ASCII)


def for_nvcc(request: Request, *, like_nvrtc: bool) -> Request:
    """A library's own folder becomes a system folder: nvcc says which few of its files it reads,
    where a scan would have to read thousands. PyTorch's is added if the source needs it."""
    installed = _installed(request.roots[1:])
    roots = request.roots[0], *(it for it in request.roots[1:] if it not in installed)
    given = [*request.roots, *(option.partition("=")[2] for option in request.options)]
    options = list(request.options)
    options += (option for option in _LIKE_NVRTC if like_nvrtc and option not in request.options)
    if _USES_TORCH.search(request.source) and not any(map(_has_torch, given)):
        installed += filter(_SAFE_IN_A_SHELL.fullmatch, _torch_folders())
    options += (f"--system-include={folder}" for folder in installed)
    return replace(request, compiler="nvcc", roots=roots, options=tuple(options))


def _installed(folders: tuple[str, ...]) -> list[str]:
    if not folders:
        return []
    from cukiln.compiler.hostcode.libraries import installed_in

    return [it for it in folders if _SAFE_IN_A_SHELL.fullmatch(it) and installed_in(it)]


def _has_torch(folder: str) -> bool:
    return os.path.isdir(f"{folder}/torch") or os.path.isdir(f"{folder}/ATen")


def _torch_folders() -> list[str]:
    """Those that `torch.utils.cpp_extension` gives, found without the seconds that it takes."""
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        return []
    include = os.path.join(os.path.dirname(spec.origin), "include")
    return [include, f"{include}/torch/csrc/api/include", sysconfig.get_path("include")]
