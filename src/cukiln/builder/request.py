"""What the builder is asked for, and how the arguments of `compile` and `jit` become that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from cukiln.compat.rules import Machine
from cukiln.compiler.backends import BACKENDS, Backend
from cukiln.compiler.sources.files import Snapshot
from cukiln.compiler.sources.spec import Defines, SourceSpec, source_spec, with_flags
from cukiln.environment import getenv
from cukiln.errors import InputError, nearest
from cukiln.targets.facts import Version
from cukiln.targets.target import Target
from cukiln.validation import StrPath, invalid_argument, one_of, whole_number

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from threading import Event

    from cukiln.builder.variants import Variant
    from cukiln.compiler.assembly.binaries import Binary
    from cukiln.compiler.budgets import Budget

Sources = StrPath | Sequence[StrPath | bytes]


class ModuleSpec(NamedTuple):
    """What to build: one source, or several parts that are linked if there is a `linkage`.

    `can_return_to_nvrtc` marks a module that was passed on to nvcc for more kernels than NVRTC
    gives. If nvcc then lacks a host library's header, NVRTC's build will do.
    """

    sources: tuple[SourceSpec, ...]
    binaries: "tuple[Binary, ...]" = ()
    linkage: str = ""
    variants: "tuple[Variant, ...]" = ()
    fallback: bool = False
    budget: "Budget | None" = None
    can_return_to_nvrtc: bool = False

    @property
    def compiler(self) -> str:
        return self.sources[0].compiler if self.sources else "nvrtc"

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.compiler]

    @property
    def name(self) -> str:
        names = [source.name for source in self.sources]
        return " + ".join(names + [binary.name for binary in self.binaries])

    @property
    def quick(self) -> bool:
        return bool(self.sources) and self.sources[0].quick

    def with_sources(self, **changes: Any) -> "ModuleSpec":
        """Returns the module with those fields changed in each of its sources."""
        return self._replace(sources=tuple(replace(source, **changes) for source in self.sources))

    def with_only_variant(self, name: str | None) -> "ModuleSpec":
        """Returns the module with no choice left, so that it repeats a build of that variant."""
        variants = tuple(variant for variant in self.variants if variant.name == name)
        return self._replace(variants=variants, fallback=False)

    def with_flags(self, defines: Defines, options: Sequence[str]) -> "ModuleSpec":
        """Returns the module with more defines and options for each of its sources."""
        if not self.sources and (defines or options):
            from cukiln.compiler.assembly.parts import nothing_to_act_on

            raise nothing_to_act_on("defines or options")
        sources = (with_flags(source, defines, options) for source in self.sources)
        module = self._replace(sources=tuple(map(self.backend.adapt_variant, sources)))
        _refuse_conflicts(module)
        return module

    def for_compiler(self, compiler: str) -> "ModuleSpec":
        sources = self.with_sources(compiler=compiler).sources
        module = self._replace(sources=tuple(map(BACKENDS[compiler].adapt, sources)))
        _refuse_conflicts(module)
        return module


class TargetSpec(NamedTuple):
    """Where the code must run, which decides the toolkit and the target.

    `runs_on` is a target, or a machine for which the best target is chosen. `toolkit_pin` is as
    `CUKILN_TOOLKIT`. `driver` must accept the code for a target. But if the `driver_is_local`, and
    no toolkit suits it, the code is taken to be for another machine. With
    `prefer_portable_toolkit`, CUDA 12 is used where it can be, as the most drivers load its output.
    """

    runs_on: Target | Machine
    toolkit_pin: str = ""
    driver: Version | None = None
    driver_is_local: bool = False
    prefer_portable_toolkit: bool = False

    def __str__(self) -> str:
        return str(self.runs_on) if isinstance(self.runs_on, Target) else f"sm_{self.runs_on.gpu}"


class BuildRequest(NamedTuple):
    """A request for one build. Only `module`, `target` and `on_demand` affect its code.

    With `on_demand`, the caller compiles instantiations of templates as it needs them. So the build
    may lack those that only nvcc can find in the host code.
    """

    module: ModuleSpec
    target: TargetSpec
    timeout: float | None = None  # for each variant
    refresh: bool = False  # compile, whatever the cache holds
    cached_only: bool = False  # raise CacheMissError, and never compile
    quiet: bool = False  # show no progress, and do not warn of kernels that the build lacks
    expects_templates: bool = False  # do not warn of a source that has only templates
    cancelled: "Event | None" = None
    executor: "Executor | None" = None
    on_demand: bool = False


class CacheMissError(Exception):
    """A `cached_only` request is not in the cache. This never reaches a user."""


class CompileSettings(TypedDict, total=False):
    """The keyword arguments that `compile`, `jit` and `profile` share. `compile` explains them."""

    defines: Defines | None
    include_dirs: Iterable[StrPath]
    options: Iterable[str]
    names: Iterable[str]
    debug: bool
    lineinfo: bool
    optimize: Literal["full", "quick", "tiered"]
    compiler: Literal["auto", "nvrtc", "nvcc"]
    lto: bool
    variants: "Iterable[Variant]"
    fallback: bool
    max_registers: int | None
    max_spill_bytes: int | None
    max_stack_bytes: int | None
    toolkit: StrPath | None
    timeout: float | None
    refresh: bool


_SOURCE_SETTINGS = frozenset({"defines", "include_dirs", "options", "names", "debug", "lineinfo"})
_BUDGET_SETTINGS = frozenset({"max_registers", "max_spill_bytes", "max_stack_bytes"})
_COMPILERS = tuple(BACKENDS)


def module_spec(
    source: Sources, settings: Mapping[str, Any], snapshot: Snapshot | None = None
) -> ModuleSpec:
    """Checks the settings, and reads the source or the parts."""
    if not CompileSettings.__optional_keys__.issuperset(settings):
        name = min(settings.keys() - CompileSettings.__optional_keys__)
        raise InputError(
            f"There is no argument {name!r}",
            cause="invalid-option",
            fix=nearest(name, CompileSettings.__optional_keys__),
        )
    flags = {name: value for name, value in settings.items() if name in _SOURCE_SETTINGS}
    flags["compiler"] = one_of("compiler", settings.get("compiler", "auto"), _COMPILERS)
    optimize = one_of("optimize", settings.get("optimize", "full"), ("full", "quick", "tiered"))
    flags["quick"], flags["snapshot"] = optimize != "full", snapshot
    if settings.get("lto") or isinstance(source, (list, tuple)):
        from cukiln.compiler.assembly.parts import read_parts

        linkage = "lto" if settings.get("lto") else "relocatable"
        parts = source if isinstance(source, (list, tuple)) else [source]
        sources, binaries = read_parts(parts, flags, linkage)
        module = ModuleSpec(sources, binaries, linkage).for_compiler(flags["compiler"])
    else:
        spec = source_spec(source, **flags)  # type: ignore[arg-type]
        module = ModuleSpec((BACKENDS[spec.compiler].adapt(spec),))
        _refuse_conflicts(module)
    if variants := settings.get("variants"):
        from cukiln.builder.variants import checked_variants

        fallback = bool(settings.get("fallback"))
        module = module._replace(variants=checked_variants(variants), fallback=fallback)
    elif settings.get("fallback"):
        raise invalid_argument("With fallback, variants", "a list of cukiln.Variant", variants)
    if not _BUDGET_SETTINGS.isdisjoint(settings):
        module = module._replace(budget=_budget(settings))
    return module


def toolkit_pin(toolkit: StrPath | None) -> str:
    """Returns the version or folder that the argument names, or else `CUKILN_TOOLKIT`."""
    return ((getenv("CUKILN_TOOLKIT") or "") if toolkit is None else str(toolkit)).strip()


def _refuse_conflicts(module: ModuleSpec) -> None:
    """Raises for two settings of which the compiler would follow only one."""
    if not module.sources:
        return
    source, is_lto = module.sources[0], module.linkage == "lto"
    if source.quick and is_lto:
        conflict = "A quick build cannot be combined with lto"
    elif source.quick and source.debug:
        conflict = "A quick build cannot be combined with debug"
    elif source.quick and source.sets_optimization_level:
        conflict = "A quick build cannot be combined with the option -Ofc"
    elif (
        is_lto and source.debug and source.compiler == "nvcc" and "--dopt=on" not in source.options
    ):
        conflict = "Under nvcc, lto cannot be combined with debug (-G)"
    else:
        return
    raise InputError(conflict, cause="invalid-option", fix="keep one")


def _budget(settings: Mapping[str, Any]) -> "Budget":
    from cukiln.compiler.budgets import Budget

    names = (name for name in _BUDGET_SETTINGS if settings.get(name) is not None)
    return Budget(**{name: whole_number(name, settings[name]) for name in names})
