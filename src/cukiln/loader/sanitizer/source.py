"""What the twins of one loaded module are made from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from cukiln.binary.cubin import Cubin
from cukiln.binary.ptx import Ptx
from cukiln.binary.region import Region
from cukiln.binary.signature import Variables
from cukiln.builder.twins import assemble_twin, assembly_errors_as_reasons, options_for_twin
from cukiln.compiler.assembly.options import PtxOptions
from cukiln.compiler.build import Build
from cukiln.compiler.sanitizer.lines import LineFinder
from cukiln.compiler.sanitizer.syntax import PtxProgram, UncheckableError
from cukiln.loader.driver_assembly import assemble_with_driver
from cukiln.runtime.driver.devices import Device, context_of
from cukiln.targets.target import Target


@dataclass(frozen=True)
class TwinSource:
    """A module's code. `image` is what the driver was given, and `options` are its assembler's."""

    image: bytes
    ptx: str
    variables: Variables
    options: PtxOptions | None
    build_with_lines: Callable[[], Build] | None = None

    @cached_property
    def program(self) -> PtxProgram:
        if not self.ptx:
            raise UncheckableError(
                "the checks are added to PTX, and a cubin or linked code has none"
            )
        if self._cubin and self._cubin.target.suffix == "a" != self._suffix:
            raise UncheckableError(f"the PTX beside its cubin is not for {self._cubin.target}")
        return PtxProgram(self.ptx)

    @cached_property
    def lines(self) -> LineFinder:
        return LineFinder(self.ptx, self.program, self.build_with_lines)

    @cached_property
    def _cubin(self) -> Cubin | None:
        return Cubin(Region.of(self.image)) if self.image.startswith(b"\x7fELF") else None

    @cached_property
    def _suffix(self) -> str:
        return Ptx(self.ptx.encode()).target.suffix

    def assemble(self, gpu: Device, twin_ptx: str) -> bytes:
        """Returns a twin's cubin, through the cache."""
        options = options_for_twin(self.ptx, self.options or PtxOptions())
        target = Target(context_of(gpu).sm, self._suffix)
        toolkit = self._cubin.toolkit if self._cubin else None
        with assembly_errors_as_reasons():
            cubin = assemble_twin(twin_ptx, target, options, toolkit)
            return cubin or assemble_with_driver(gpu, twin_ptx, target, options).cubin
