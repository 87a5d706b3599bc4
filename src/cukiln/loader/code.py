"""Compiled code, before and after it is loaded on a GPU."""

from _thread import allocate_lock
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from cukiln.binary.signature import KernelInfo, VariableInfo
from cukiln.runtime.driver.devices import Device
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.launch.kernel import Kernel, replace_code
from cukiln.runtime.launch.pending import PendingLaunch

if TYPE_CHECKING:
    from cukiln.binary.templates import SourceTemplates
    from cukiln.builder.request import BuildRequest
    from cukiln.compiler.assembly.options import PtxOptions
    from cukiln.compiler.build import Build
    from cukiln.loader.sanitizer.source import TwinSource


class CompiledCode(NamedTuple):
    """A validated cubin or PTX, and the values of the `Module` attributes that describe it.

    `read_ptx` and `templates` are for code from a file. A `build` has both of those itself.
    The assembler's options are in the `request` of `jit`, or come from a file's `read_options`.
    """

    image: bytes
    kernels: Mapping[str, KernelInfo]
    variables: Mapping[str, VariableInfo]
    origin: str
    log: str
    options: tuple[str, ...]
    variant: str | None = None
    tier: str = "full"
    build: "Build | None" = None
    read_ptx: Callable[[], str] = str
    templates: "SourceTemplates | None" = None
    request: "BuildRequest | None" = None
    read_options: "Callable[[], PtxOptions] | None" = None

    @property
    def ptx(self) -> str:
        return self.build.ptx if self.build else self.read_ptx()

    def listing(self, kind: str, kernel: KernelInfo) -> str:
        """Returns a kernel's `ptx` or `sass`."""
        from cukiln.compiler.assembly.listings import machine_code_in, ptx_listing

        if kind == "ptx":
            return ptx_listing(self.ptx, kernel, self.origin)
        # Where the driver compiled the PTX, its result is not to be had.
        cubin = self.build.cubin if self.build and self.image[:4] != b"\x7fELF" else self.image
        return machine_code_in(cubin).get(kernel.symbol, "")

    def sanitize(self, launch: PendingLaunch) -> bool:
        """Runs a launch through its kernel's twin. Returns False if there can be none."""
        from cukiln.loader.sanitizer.launches import sanitized_kernel

        return sanitized_kernel(launch, self._twin_source).run(launch)

    def _twin_source(self) -> "TwinSource":
        from cukiln.builder import twins
        from cukiln.loader.sanitizer.source import TwinSource

        if self.request and self.build and self.ptx:
            options = twins.options_of_build(self.request, self.build)
            with_lines = partial(twins.build_with_lines, self.request, self.build)
            return TwinSource(self.image, self.ptx, self.variables, options, with_lines)
        of_file = self.read_options() if self.read_options else None
        return TwinSource(self.image, self.ptx, self.variables, of_file)

    def load(self, device: Device) -> LoadedImage:
        return LoadedImage(self.image, device, self.listing, self.sanitize)


class LoadedCode:
    """Code on a GPU, with one `Kernel` for each function. The driver keeps attributes by function.

    Attributes:
        code: What is loaded now.
        image: The same, as the driver holds it.
    """

    def __init__(self, code: CompiledCode, device: Device) -> None:
        self.code, self.image = code, code.load(device)
        self._by_symbol: dict[str, Kernel] = {}
        self._lock = allocate_lock()

    def kernel(self, name: str) -> Kernel:
        """Returns the kernel that has this key in the code's `kernels`."""
        with self._lock:
            info = self.code.kernels[name]
            if info.symbol not in self._by_symbol:
                self._by_symbol[info.symbol] = Kernel(info, self.image)
            return self._by_symbol[info.symbol]

    def switch_to(self, code: CompiledCode) -> None:
        """Moves each kernel over to code with the same signatures."""
        image = code.load(self.image.device)
        # By name, since nvcc makes up a new symbol for a kernel in an unnamed namespace.
        successors = {info.symbol: code.kernels[name] for name, info in self.code.kernels.items()}
        with self._lock:
            for symbol, kernel in self._by_symbol.items():
                replace_code(kernel, successors[symbol], image)
            self._by_symbol = {kernel.info.symbol: kernel for kernel in self._by_symbol.values()}
            self.code, self.image = code, image
