"""A kernel whose launcher falls back on CuPy's rules, in place of cukiln's checks."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from cukiln.binary.signature import KernelInfo, Parameter
from cukiln.interop.cupy.arguments import Rules, Shortcut
from cukiln.runtime._launcher import Launch
from cukiln.runtime.call import mismatch
from cukiln.runtime.kernel import DEFAULT_SHARED_BYTES, Kernel
from cukiln.runtime.module import Module
from cukiln.runtime.settings import Settings, shape_of
from cukiln.runtime.values import MismatchError

LARGEST_GRID = 2**31 - 1

_Ready = TypeVar("_Ready")


class LenientKernel(Kernel):
    """Any array suits any pointer. What the native launcher cannot pack comes to CuPy's rules.

    Coming here is slow, so `shortcuts` notes how each such type is made ready beforehand.
    """

    def __init__(self, module: Module, info: KernelInfo, cupy: Any) -> None:
        parameters = tuple(
            replace(it, dtype="void", alignment=0, const=True, extents=()) if it.pointer else it
            for it in info.parameters
        )
        super().__init__(replace(info, parameters=parameters), module._code, module.device)
        self.shortcuts: tuple[tuple[int, type, Shortcut], ...] = ()
        self.free_shared = DEFAULT_SHARED_BYTES - self._limits().static_shared  # with no opt-in
        self._rules = Rules(cupy, module.device.index)
        self.pointers = [index for index, it in enumerate(parameters) if it.takes_arrays]
        self._met: set[tuple[int, type]] = set()

    def unchecked(self, it: Settings) -> Launch:
        """A grid can be new at every call, so the limits wait until the driver refuses one."""
        if max(it.grid + it.block) > LARGEST_GRID:
            self._limits().check(it)
        shapes = it.grid, it.block
        return self._prepare(
            it, *shapes, it.shared_bytes, it.stream, (0, 0, 0), False, False, -1, it.ordered
        )

    def _configure_key(self, key: Any) -> Launch:
        grid, block = key
        return self.unchecked(Settings(read_shape("grid", grid), read_shape("block", block)))

    def _pack(self, index: int, value: object) -> bytes:
        self._note(index, value)
        return self._by_rule(self._rules.by_value, index, value)

    def _launch_checked(self, launch: Launch, settings: Any, arguments: tuple[object, ...]) -> None:
        ready = list(arguments)
        for index in self.pointers:
            ready[index] = self._by_rule(self._rules.for_pointer, index, value := arguments[index])
            if not getattr(value, "_c_contiguous", False):  # else it only came along with another
                self._note(index, value)
        if all(map(operator.is_, ready, arguments)):
            return super()._launch_checked(launch, settings, arguments)
        return launch(*ready)

    def _by_rule(self, rule: Callable[[Parameter, Any], _Ready], index: int, value: Any) -> _Ready:
        try:
            return rule(self.info.parameters[index], value)
        except MismatchError as error:
            raise mismatch(self.info, index, error) from None

    def _note(self, index: int, value: object) -> None:
        if (index, type(value)) not in self._met:
            self._met.add((index, type(value)))
            if convert := self._rules.shortcut(self.info.parameters[index], value):
                self.shortcuts += ((index, type(value), convert),)


def read_shape(what: str, given: Any) -> tuple[int, ...]:
    """CuPy takes an extent below 1 for 1."""
    if type(given) is tuple and 1 <= len(given) <= 3:
        x, y, z = shape = (*given, 1, 1)[:3]
        if type(x) is type(y) is type(z) is int and min(shape) > 0:
            return shape
    extents = list(given) if isinstance(given, (tuple, list)) else [given]
    for axis, extent in enumerate(extents):
        if hasattr(extent, "__index__") or extent in (0.0, 1.0):
            extents[axis] = max(1, int(extent))
    return shape_of(what, extents[:3] if extents[3:] == [1] * len(extents[3:]) else extents)
