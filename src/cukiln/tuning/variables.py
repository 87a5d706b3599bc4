"""The values that a user has given for a tuned kernel's device variables."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from cukiln.loader.module import Module, image_of, variable_in
from cukiln.loader.names import find_by_name
from cukiln.loader.templates.kernel import kernel_for
from cukiln.runtime.arguments.buffer import Buffer
from cukiln.runtime.launch.kernel import Kernel, image_behind


class Configured(NamedTuple):
    """One configuration on the GPU. Its `kernel` may be a template that a call completes."""

    module: Module
    kernel: Kernel


class VariableValues:
    """Writes the values to each configuration, since each has its own copy of every variable."""

    def __init__(self, example: Module) -> None:
        self._example = example
        self._values: dict[str, object] = {}
        self._in_use: dict[Kernel, Module] = {}

    def set(self, name: str, values: object) -> None:
        info = find_by_name("variable", name, self._example.variables)
        variable_in(image_of(self._example), info).write(values)  # which refuses what does not fit
        self._values[name] = copy.deepcopy(values)
        for kernel, module in list(self._in_use.items()):
            self.write_to(kernel, module)

    def write_to(self, kernel: Kernel, module: Module) -> dict[str, Buffer]:
        """Writes the variables of one of the module's kernels, and returns them by symbol."""
        written = {}
        for name, values in self._values.items():
            info = find_by_name("variable", name, module.variables)
            written[info.symbol] = variable_in(image_behind(kernel), info)
            written[info.symbol].write(values)
        return written

    def kernel_to_use(self, winner: Configured, arguments: Sequence[object]) -> Kernel:
        """Returns a winner's kernel for a call, and keeps its variables current from now on."""
        if (kernel := kernel_for(winner.kernel, arguments)) not in self._in_use:
            self.write_to(kernel, winner.module)
            self._in_use[kernel] = winner.module
        return kernel
