"""Code loaded on a GPU."""

import ctypes
import re
from _thread import allocate_lock
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from cukiln.binary.signature import KernelInfo, VariableInfo
from cukiln.errors import NotFoundError
from cukiln.runtime import status
from cukiln.runtime.buffer import Buffer
from cukiln.runtime.devices import Device, Resource, set_capture_mode
from cukiln.runtime.kernel import Kernel

if TYPE_CHECKING:
    from cukiln.compiler.build import Build

_Info = TypeVar("_Info", KernelInfo, VariableInfo)

_ERROR_LOG_OPTIONS = (c_int * 2)(5, 6)  # the buffer and its size
_LOG_BYTES = 16384
_NUMPY_LACKS = re.compile(r"bfloat|float8|u?int128")
_CONST_AFTER_ELEMENT = re.compile(r"\b(\w[\w: ]*) const (?=\([*&]\))")


class Code(NamedTuple):
    """An image that has been validated, and what is known about it."""

    image: bytes
    kernels: Mapping[str, KernelInfo]
    variables: Mapping[str, VariableInfo]
    origin: str
    log: str
    options: tuple[str, ...]
    variant: str | None = None
    tier: str = "full"
    build: "Build | None" = None


class Module:
    """Kernels by name. The code stays loaded while this, or a kernel or variable of it, lives.

    `origin` says what was loaded and how it was made. `log` is the compiler's or the assembler's,
    and `options` are those given. `build` is what `jit` compiled, and None after `load`.
    `variant` names the one in use, if any were declared. `tier` is `quick` or `full`.
    """

    def __init__(self, code: Code, device: Device) -> None:
        self.device = device
        self._by_name: dict[str, Kernel] = {}
        self._by_symbol: dict[str, Kernel] = {}
        self._lock = allocate_lock()
        self._await_switch: Callable[[float | None], None] | None = None
        self._adopt(code, _load(code.image, device))

    def _adopt(self, code: Code, loaded: Resource) -> None:
        self._code, self.kernels, self.variables = loaded, code.kernels, code.variables
        self.origin, self.log, self.options = code.origin, code.log, code.options
        self.variant, self.build, self.tier = code.variant, code.build, code.tier

    def _switch(self, code: Code) -> None:
        """From a thread of its own, move each kernel over to code with the same signatures."""
        with self.device._context as driver:
            set_capture_mode(driver)
        loaded = _load(code.image, self.device)
        # By name, since nvcc makes up a new symbol for a kernel in an unnamed namespace.
        successors = {it.symbol: code.kernels[name] for name, it in self.kernels.items()}
        with self._lock:
            for symbol, kernel in self._by_symbol.items():
                kernel._use(successors[symbol], loaded)
            self._by_symbol = {it.info.symbol: it for it in self._by_symbol.values()}
            self._adopt(code, loaded)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for a tiered module's full build, and say whether the kernels now run it.

        Raises what that build failed with.
        """
        if self._await_switch:
            self._await_switch(timeout)
        return self.tier == "full"

    def __repr__(self) -> str:
        return f"<cukiln.Module on GPU {self.device.index}: {', '.join(self)}>"

    def __getitem__(self, name: str) -> Kernel:
        try:
            return self._by_name[name]
        except (KeyError, TypeError):
            pass
        with self._lock:
            templates = self.build.templates if self.build else ()
            info = find_by_name("kernel", name, self.kernels, templates)
            # One object for each function, since the driver keeps its attributes by function.
            kernel = self._by_symbol.get(info.symbol) or Kernel(info, self._code, self.device)
            self._by_name[name] = self._by_symbol[info.symbol] = kernel
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __contains__(self, name: object) -> bool:
        return len(_matches(name, self.kernels)) == 1

    def variable(self, name: str) -> Buffer:
        """A `__constant__` or `__device__` variable, as a buffer to read, write or pass."""
        info = find_by_name("variable", name, self.variables)
        address, size = c_uint64(), c_size_t()
        with self.device._context as driver:
            symbol = self._code.handle, info.symbol.encode()
            driver.call("cuModuleGetGlobal_v2", byref(address), byref(size), *symbol)
        shape, dtype = (
            ((size.value,), "uint8") if _NUMPY_LACKS.match(info.dtype) else (info.shape, info.dtype)
        )
        return Buffer._borrow(self._code, address.value, shape, dtype, self.device)


def _load(image: bytes, device: Device) -> Resource:
    handle, log = c_void_p(), None
    options: tuple[object, ...] = 0, None, None
    if not image.startswith(b"\x7fELF"):  # PTX, which can fail with something to say
        log = ctypes.create_string_buffer(_LOG_BYTES)
        options = 2, _ERROR_LOG_OPTIONS, (c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES)
    with device._context as driver:
        code = driver.attempt("cuModuleLoadDataEx", byref(handle), image, *options)
    if code:
        text = log.value.decode(errors="replace") if log else ""
        raise status.load_failed(
            f"{device.name} ({device.target})",
            "cuModuleLoadDataEx",
            code,
            driver.describe(code),
            text,
        )
    return Resource(device._context, handle.value or 0, "cuModuleUnload")


def _squeezed(name: str) -> str:
    """A demangler's `float const (*) [4]`, which bundles may have, equals `const float (*)[4]`."""
    return _CONST_AFTER_ELEMENT.sub(r"const \1", name).replace(" ", "")


def _matches(name: object, known: Mapping[str, _Info]) -> list[_Info]:
    """By its key; else by its symbol or full name, spaces aside; else without its namespace.

    Failing those, a template's name stands for each of its instantiations.
    """
    if not isinstance(name, str):
        return []
    if name in known:
        return [known[name]]
    wanted = _squeezed(name).removeprefix("::")
    spellings = [(it, set(map(_squeezed, (key, it.name, it.symbol)))) for key, it in known.items()]
    templates = [(it, {it.name.partition("<")[0]}) for it in known.values() if "<" in it.name]
    for named in (spellings, templates):
        found = [it for it, texts in named if wanted in texts] or [
            it for it, texts in named if any(text.endswith(f"::{wanted}") for text in texts)
        ]
        if found:
            return list(dict.fromkeys(found))
    return []


def find_by_name(
    what: str, name: str, known: Mapping[str, _Info], templates: Sequence[str] = ()
) -> _Info:
    matches = _matches(name, known)
    if len(matches) == 1:
        return matches[0]
    import difflib

    listed = [key for key, it in known.items() if not matches or it in matches]
    fix = [f"use {it!r}" for it in difflib.get_close_matches(str(name), listed, n=1)]
    if not matches and what == "kernel":
        example = name if "<" in str(name) else f"{name}<float>"
        fix.append(f"if it is a template, compile with names={[example]}")
    evidence = [f"The module has: {', '.join(listed)}" if listed else f"The module has no {what}s."]
    evidence += [f"Its source has the templates: {', '.join(templates)}"] if templates else []
    raise NotFoundError(
        f"{name!r} names more than one {what}" if matches else f"There is no {what} {name!r}",
        cause=f"{what}-not-found",
        evidence="\n".join(evidence),
        fix=fix or "use one of those names",
    )
