"""All the kernels of a module: those that it was built with, and those that are compiled later."""

from _thread import allocate_lock
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from cukiln.binary import cxx
from cukiln.binary.parameters import overload_name
from cukiln.binary.signature import KernelInfo
from cukiln.binary.templates import SourceTemplates, Template
from cukiln.builder.request import BuildRequest
from cukiln.compiler.build import Build, details_of
from cukiln.loader.code import LoadedCode
from cukiln.loader.templates.variables import VariableGuard
from cukiln.runtime.driver.devices import context_of, relaxed_capture
from cukiln.runtime.launch.kernel import Kernel

if TYPE_CHECKING:
    from cukiln.loader.templates.compiler import InstanceCompiler


class Instance(NamedTuple):
    """A kernel that is compiled already. `key` is its name as `names=` spelt it."""

    key: str
    info: KernelInfo
    load: Callable[[], Kernel]

    @property
    def function(self) -> str:
        return self.info.name.partition("<")[0]

    @property
    def spellings(self) -> list[list[str]]:
        """Its template arguments as the compiler spells them, and as its key does."""
        names = self.info.name, self.key
        return [cxx.template_arguments(name) for name in names if "<" in name and name[-1] == ">"]


class Instances:
    """Finds, compiles and loads the instantiations of one module's templates.

    Attributes:
        loaded: The code that the module was built with.
        source: The source's templates, as far as they are known.
        can_compile: Whether there is a source to compile more from.
        are_chosen: Whether the user chose the instantiations that it was built with, and not the
            source's host code.
    """

    def __init__(self, loaded: LoadedCode, compiler: "InstanceCompiler | None") -> None:
        self.loaded, self._compiler, self.can_compile = loaded, compiler, bool(compiler)
        self.are_chosen = not compiler or compiler.has_names
        build = loaded.code.build
        templates = details_of(build).source_templates if build else loaded.code.templates
        self.source = templates or SourceTemplates()
        self._compiled: dict[str, Kernel] = {}  # by the name that has the parameters' types
        self._lock = allocate_lock()
        if build:
            self.variables = VariableGuard(build, frozenset(self.source.constants))

    def built(self) -> list[Instance]:
        """Returns the kernels that the module was built with."""
        kernels = self.loaded.code.kernels.items()
        return [Instance(key, info, partial(self.loaded.kernel, key)) for key, info in kernels]

    def templates_named(self, name: str) -> list[Template]:
        return [template for template in self.source.kernels if template.name == name]

    def compile(self, template: str, name: str, parameters: str | None = None) -> Kernel:
        """Returns the instantiation `name`. The types of its `parameters` pick out an overload."""
        assert self._compiler
        expression = _expression(name, parameters)
        return self._load(*self._compiler.compile(template, expression, name), expression)

    def describe(self, template: str, name: str, parameters: str | None = None) -> KernelInfo:
        """Compiles as `compile` does, but loads nothing."""
        assert self._compiler
        expression = _expression(name, parameters)
        build, _ = self._compiler.compile(template, expression, name)
        return build.kernels[expression]

    def _load(self, build: Build, request: BuildRequest, key: str) -> Kernel:
        """Loads a kernel of another build, unless the module has it under some other spelling."""
        assert self._compiler
        info = build.kernels[key]
        full_name = overload_name(info)
        for instance in self.built():
            if overload_name(instance.info) == full_name:
                return instance.load()
        device = self.loaded.image.device
        with self._lock, relaxed_capture(context_of(device)):  # a first call may come in a capture
            if full_name not in self._compiled:
                self.variables.admit(info, build, self._expression_for(info))
                code = self._compiler.code_of(build, request)
                self._compiled[full_name] = LoadedCode(code, device).kernel(key)
            return self._compiled[full_name]

    def _expression_for(self, kernel: KernelInfo) -> str:
        """Returns the kernel's entry for `names=`, which means the same outside its namespace."""
        if len(self.templates_named(kernel.name.partition("<")[0])) < 2:
            return kernel.name
        return _expression(kernel.name, ", ".join(each.type for each in kernel.parameters))


def _expression(name: str, parameters: str | None) -> str:
    return name if parameters is None else f"*static_cast<void (*)({parameters})>({name})"
