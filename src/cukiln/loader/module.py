"""`Module`: the kernels and variables of loaded code, by their C++ names."""

from _thread import allocate_lock
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from cukiln.binary.signature import SMALL_FLOATS, KernelInfo, VariableInfo
from cukiln.loader.code import CompiledCode, LoadedCode
from cukiln.loader.names import find_by_name, matches_of
from cukiln.runtime.arguments.buffer import Buffer, borrowed_buffer
from cukiln.runtime.driver.devices import Device, context_of, set_capture_mode
from cukiln.runtime.driver.images import LoadedImage
from cukiln.runtime.launch.kernel import Kernel

if TYPE_CHECKING:
    from cukiln.loader.templates.compiler import InstanceCompiler
    from cukiln.loader.templates.instances import Instances

# The starts of their names.
_DTYPES_NOT_IN_NUMPY = "bfloat", *SMALL_FLOATS, "complex32", "int128", "uint128"


class Module:
    """Code that is loaded on a GPU. `module["name"]` is one of its kernels.

    Get it from `jit` or `load`. The code stays loaded for as long as the module, or a kernel or
    variable of it, lives.

    Attributes:
        device: The GPU.
        kernels: The `KernelInfo` of each kernel that the module was built with, by name.
        variables: The `VariableInfo` of each variable, by name.
        origin: A line that says what was loaded and how it was made.
        log: The compiler's log, or the assembler's.
        options: The options that were given to `jit` or `load`.
        build: What `jit` compiled, or the build that was given to `load`. Otherwise None.
        variant: The name of the variant in use, if any were declared.
        tier: `quick` or `full`.
    """

    def __init__(
        self, code: CompiledCode, device: Device, compiler: "InstanceCompiler | None" = None
    ) -> None:
        self.device = device
        self._loaded, self._compiler = LoadedCode(code, device), compiler
        self._by_name: dict[str, Kernel] = {}
        self._instances: Instances | None = None
        self._lock = allocate_lock()
        self._wait_for_full_build: Callable[[float | None], None] | None = None  # set by `tiers`
        self._describe(code)

    def _describe(self, code: CompiledCode) -> None:
        self.kernels, self.variables = code.kernels, code.variables
        self.origin, self.log, self.options = code.origin, code.log, code.options
        self.variant, self.build, self.tier = code.variant, code.build, code.tier

    def _switch_to(self, code: CompiledCode) -> None:
        """Moves each kernel over to code with the same signatures.

        Call it on a thread of cukiln's own, since it leaves the thread's capture mode relaxed.
        """
        with context_of(self.device) as driver:
            set_capture_mode(driver)
        self._loaded.switch_to(code)
        self._describe(code)

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for a tiered module's full build, and returns whether the kernels now run it.

        If that build failed, its error is raised here.

        Args:
            timeout: The most seconds to wait.
        """
        if self._wait_for_full_build:
            self._wait_for_full_build(timeout)
        return self.tier == "full"

    def __repr__(self) -> str:
        names = dict.fromkeys([*self, *(self.build.templates if self.build else ())])
        return f"<cukiln.Module on GPU {self.device.index}: {', '.join(names)}>"

    def _repr_html_(self) -> str:
        """Returns the tables that a notebook shows for it."""
        from cukiln.compiler.build import template_signatures
        from cukiln.compiler.contents import contents_html

        code, build = self._loaded.code, self.build
        facts = [f"cukiln.Module on GPU {self.device.index} ({self.device.name})", self.origin]
        facts += [f"variant {self.variant}"] if self.variant else []
        facts += ["quick build"] if self.tier == "quick" else []
        facts += ["from the cache"] if build and build.cached else []
        if build:
            templates = template_signatures(build)
        else:
            templates = list(map(str, code.templates.kernels)) if code.templates else []
        diagnostics = build.diagnostics if build else ()
        return contents_html(", ".join(facts), self.kernels, templates, self.variables, diagnostics)

    def __getitem__(self, name: str) -> Kernel:
        """Returns a kernel by its C++ name or its symbol. A namespace may be left out.

        The name of a template, or of overloads, gives a kernel that chooses by its arguments.
        """
        try:
            return self._by_name[name]
        except (KeyError, TypeError):
            pass
        if key := self._key_of_sole_kernel(name):
            kernel = self._loaded.kernel(key)
        else:
            from cukiln.loader.templates.lookup import look_up

            kernel = look_up(name, self._get_instances())
        return self._by_name.setdefault(name, kernel)

    def _key_of_sole_kernel(self, name: str) -> str | None:
        """Returns the key in `kernels` of the one kernel that the name can stand for, if any."""
        kernels, build = self.kernels, self.build
        if build and not build.templates and isinstance(name, str) and name in kernels:
            return name  # as it is on nearly every cache hit
        matches = matches_of(name, kernels)
        if len(matches) != 1 or self._has_namesakes(name, matches[0]):
            return None
        return next(key for key in kernels if kernels[key] is matches[0])

    def _has_namesakes(self, name: str, kernel: KernelInfo) -> bool:
        """Tells whether the name that found this kernel is also that of a template."""
        if "<" in name or "(" in name or name == kernel.symbol != kernel.name:
            return False
        function, instantiation = kernel.name, f"{kernel.name}<"
        is_declared = bool(self.build and function in self.build.templates)
        is_built = any(other.name.startswith(instantiation) for other in self.kernels.values())
        return "<" in function or is_declared or is_built

    def _get_instances(self) -> "Instances":
        from cukiln.loader.templates.instances import Instances

        with self._lock:
            self._instances = self._instances or Instances(self._loaded, self._compiler)
            return self._instances

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __contains__(self, name: object) -> bool:
        if len(matches_of(name, self.kernels)) == 1:
            return True
        from cukiln.loader.templates.lookup import can_look_up

        return can_look_up(name, self._get_instances())

    def variable(self, name: str) -> Buffer:
        """Returns a `__constant__` or `__device__` variable, as a buffer to read, write or pass."""
        info = find_by_name("variable", name, self.variables)
        if self._compiler:
            self._get_instances().variables.hand_out(info.name)
        return variable_in(self._loaded.image, info)


def variable_in(image: LoadedImage, info: VariableInfo) -> Buffer:
    address, size = image.find_variable(info.symbol)
    as_bytes = info.dtype.startswith(_DTYPES_NOT_IN_NUMPY)
    shape, dtype = ((size,), "uint8") if as_bytes else (info.shape, info.dtype)
    return borrowed_buffer(image, address, shape, dtype, image.device)


def image_of(module: Module) -> LoadedImage:
    """Returns the loaded code that the module's kernels run now."""
    return module._loaded.image
