"""A kernel's code as text."""

from cukiln.binary.image import Entry
from cukiln.binary.ptx import Ptx
from cukiln.binary.region import naming_damage
from cukiln.compiler.assembler import disassemble
from cukiln.errors import ToolkitError
from cukiln.toolchain.tools import find_programs


def listings(entry: Entry, symbols: list[str]) -> dict[str, str]:
    """Each symbol's PTX, or its machine code, whichever the entry holds."""
    if entry.kind == "ptx":
        with naming_damage(entry.label):
            ptx = Ptx(entry.read())
        return {it: ptx.source_of(it) for it in symbols}
    failure = ToolkitError(
        "Showing machine code takes nvdisasm, which is not installed",
        cause="toolkit-missing",
        fix="pip install nvidia-cuda-nvdisasm",
    )
    for program in find_programs("nvdisasm"):  # each release reads only some architectures
        try:
            code = disassemble(program, entry.read())
            return {it: code.get(it, "") for it in symbols}
        except ToolkitError as error:
            failure = error
    raise failure
