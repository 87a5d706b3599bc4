"""Loads a recipe once on each GPU, and again when what it was made from has changed."""

import contextlib
import hashlib
import os
import re
import threading
from ctypes import byref, c_size_t, c_uint64
from typing import Any, NamedTuple

from cukiln.api.jitting import loaded
from cukiln.api.loading import load
from cukiln.builder.produce import produce
from cukiln.compiler.request import STRING_SOURCE_NAME, Request
from cukiln.errors import Error
from cukiln.interop.cupy.errors import COMPILE, DRIVER, as_cupys, import_cupy
from cukiln.interop.cupy.function import Function
from cukiln.interop.cupy.recipe import Recipe, task_for
from cukiln.runtime import devices
from cukiln.runtime.devices import Device
from cukiln.runtime.module import Module, find_by_name

_OWN_HEADER = re.compile(rb"include(?![ \t]*<\w)")


class LoadedModule:
    """Stands for `cupy.cuda.Module`. `mapping` has the symbol of each name expression."""

    def __init__(self, module: Module, names: tuple[str, ...]) -> None:
        self._module, self.ptr = module, module._code.handle
        self._functions: dict[str, Function] = {}
        self._by_symbol = {it.symbol: it for it in module.kernels.values()}
        named: dict[str, Any] = {**module.variables, **module.kernels}
        found = {name: named.get(name.strip().lstrip("& ")) for name in names}
        self.mapping = {name: it.symbol for name, it in found.items() if it} if names else None

    def get_function(self, name: str | bytes) -> Function:
        name = name.decode() if isinstance(name, bytes) else name
        try:
            info = self._by_symbol.get(name) or find_by_name("kernel", name, self._module.kernels)
            # One for each, since the driver keeps attributes by function.
            return self._functions.get(info.symbol) or self._functions.setdefault(
                info.symbol, Function(self, info)
            )
        except Error as error:
            raise as_cupys(error) from None

    def get_global_var(self, name: str) -> int:
        return self._variable(name)[0]

    def _variable(self, name: str) -> tuple[int, int]:
        """The address and size. The driver knows symbols that `variables` does not list."""
        address, size = c_uint64(), c_size_t()
        symbol = (self.mapping or {}).get(name, name)
        try:
            with self._module.device._context as driver:
                query = byref(address), byref(size), self.ptr, str(symbol).encode()
                if not driver.attempt("cuModuleGetGlobal_v2", *query):
                    return address.value, size.value
            variable = self._module.variable(name)
        except Error as error:
            raise as_cupys(error) from None
        return variable.address, variable.nbytes


class _Known(NamedTuple):
    """`content` tells one state of the code from another. It is None if that cannot change."""

    module: LoadedModule
    content: bytes | None


# As in CuPy, a module outlives the objects that asked for it, and its variables keep their values.
_known: dict[tuple[Recipe, Device], _Known] = {}
_lock = threading.Lock()


class Program:
    """The modules of one `RawModule` or `RawKernel`. They stay as they are until `refresh`."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._by_device: dict[int, LoadedModule] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.recipe,)

    def current(self) -> LoadedModule:
        return self._by_device.get(import_cupy().cuda.runtime.getDevice()) or self._load()

    def refresh(self, log_stream: Any) -> None:
        """On the current device now, and on the others at their next use."""
        module = self._load()
        self._by_device = {module._module.device.index: module}
        if log_stream is not None:
            log_stream.write(module._module.log)

    def _load(self) -> LoadedModule:
        recipe, cupy = self.recipe, import_cupy()
        index = cupy.cuda.runtime.getDevice()
        try:
            module = self._by_device[index] = _up_to_date(recipe, devices.device(index), cupy)
        except Error as error:
            about: dict[str, Any] = {"options": recipe.options, "backend": recipe.backend}
            kind = COMPILE if recipe.path is None else DRIVER
            source = recipe.code or ""
            raise as_cupys(
                error, kind, source=source, name=STRING_SOURCE_NAME, jitify=recipe.jitify, **about
            ) from None
        return module


def _up_to_date(recipe: Recipe, gpu: Device, cupy: Any) -> LoadedModule:
    known = _known.get((recipe, gpu))
    if known and known.content is None:
        return known.module
    content: bytes | None
    if recipe.path is None:
        task = task_for(recipe, gpu, cupy)
        build = produce(task)
        content = build.cubin if _can_change(*task.order.sources) else None
    else:
        content = _digest_of(recipe.path)
    with _lock:
        known = _known.get((recipe, gpu))
        if not known or known.content != content:
            if recipe.path is None:
                module = loaded(build, task, gpu, recipe.options)
            else:
                module = load(recipe.path, options=recipe.options, device=gpu)
            known = _known[recipe, gpu] = _Known(LoadedModule(module, recipe.names or ()), content)
    return known.module


def _can_change(request: Request) -> bool:
    """Whether it may read more than its own text and the installed headers."""
    has_folders = len(request.roots) > 1 or request.compiler == "nvcc"
    return bool(has_folders or request.pre_includes or _OWN_HEADER.search(request.source))


def _digest_of(path: str) -> bytes:
    """Empty if it cannot be read, which `load` then explains."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
    return b""
