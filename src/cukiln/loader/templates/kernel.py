"""The `Kernel` that a template's name gives, or that of overloads. Each call chooses its code."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NoReturn

from cukiln.binary.signature import KernelInfo
from cukiln.loader.templates.calls import Call, TypeReader
from cukiln.loader.templates.overloads import OverloadSet
from cukiln.memo import Memo
from cukiln.runtime.driver.devices import context_of
from cukiln.runtime.launch.kernel import Kernel, missing_grid_error
from cukiln.runtime.launch.settings import Occupancy, Shape
from cukiln.runtime.native import deduction
from cukiln.runtime.native.launcher import Launch


class _Chooser:
    """Remembers the kernel for each combination of types."""

    def __init__(self, overloads: OverloadSet) -> None:
        axes = overloads.axes_that_matter
        self.describe = TypeReader(context_of(overloads.instances.loaded.image.device), axes)
        self.reads_shapes = axes is not None
        self._by_call = Memo(overloads.resolve)

    def choose(self, arguments: tuple[object, ...], names: tuple[str, ...] | None) -> Kernel:
        kernel: Kernel = self._by_call[Call(tuple(map(self.describe, arguments)), names or ())]
        return kernel


class DeducingKernel(deduction.Deducing, Kernel):
    """Stands for all the kernels of an `OverloadSet`.

    Whatever needs just one kernel, as `info` does, gets the one that takes no deduction.
    """

    def __init__(self, overloads: OverloadSet) -> None:
        self.device = overloads.instances.loaded.image.device
        self._overloads = overloads
        self._chooser = chooser = _Chooser(overloads)
        self._deducer = deduction.Deducer(chooser.choose, chooser.describe, chooser.reads_shapes)
        self._specialized: dict[object, Kernel] = {}
        self._sole_kernel: Kernel | None = None

    def __repr__(self) -> str:
        return f"<cukiln.Kernel {self._overloads.name}, which each call chooses>"

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise missing_grid_error(self._overloads.name)

    @wraps(Kernel.configure)
    def configure(self, *arguments: Any, **settings: Any) -> Launch:
        if first_choice := self._overloads.first_choice:  # which can refuse the settings at once
            first_choice.load().configure(*arguments, **settings)
        launches = Memo(lambda kernel: kernel.configure(*arguments, **settings))
        return self._deducer.configured(launches)

    def specialize(self, **arguments: object) -> Kernel:
        if not arguments:
            return self
        key = repr(arguments)
        if not (kernel := self._specialized.get(key)):
            overloads = self._overloads.specialize(arguments)
            kernel = overloads.resolve(None) if overloads.is_complete else DeducingKernel(overloads)
            self._specialized[key] = kernel
        return kernel

    def _only(self) -> Kernel:
        self._sole_kernel = self._sole_kernel or self._overloads.resolve(None)
        return self._sole_kernel

    @property
    def info(self) -> KernelInfo:  # type: ignore[override]
        return self._only().info

    @property
    def ptx(self) -> str:
        return self._only().ptx

    @property
    def sass(self) -> str:
        return self._only().sass

    def occupancy(self, block: Shape, shared_bytes: int = 0) -> Occupancy:
        return self._only().occupancy(block, shared_bytes)

    def suggest_block(
        self, shared_bytes: int | Callable[[int], int] = 0, *, at_most: int = 1024
    ) -> int:
        return self._only().suggest_block(shared_bytes, at_most=at_most)


def overloads_of(kernel: Kernel) -> OverloadSet | None:
    """Returns all that a kernel may stand for, or None if it is just one."""
    return kernel._overloads if isinstance(kernel, DeducingKernel) else None


def kernel_for(kernel: Kernel, arguments: Sequence[object]) -> Kernel:
    """Returns the one kernel that a launch would run. An `ArrayLayout` may stand for an array."""
    if isinstance(kernel, DeducingKernel):
        return kernel._chooser.choose(tuple(arguments), None)
    return kernel
