"""Runs the tools that work on compiled code: ptxas, nvJitLink and nvdisasm."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

from cukiln.compiler import pool
from cukiln.compiler.deadline import NO_DEADLINE, Deadline
from cukiln.compiler.programs import release_of, run
from cukiln.compiler.ptx_options import RELOCATABLE, PtxOptions
from cukiln.errors import Error, InputError, LoadError, ToolkitError
from cukiln.targets.facts import Version
from cukiln.targets.target import Target
from cukiln.toolchain.tools import Assembler

_OPTION_ERROR = re.compile(
    r"[Uu]nknown option|[Ii]nvalid (value|option)|for option|Optimized debug"
)


def version_of(path: str) -> Version | None:
    """Ask an assembler. None if it cannot be run, or is too old to say."""
    if path.endswith("/ptxas"):
        return release_of(path)
    try:
        numbers = pool.call(pool.Tool("NvJitLink", (path,), path), NO_DEADLINE, "version")
    except Error:
        return None
    return Version(*numbers) if numbers else None


def assemble(
    tool: Assembler, ptx: str, target: Target, options: PtxOptions, deadline: Deadline
) -> tuple[bytes, str]:
    """The cubin and the log."""
    if options.level == 4:  # the driver's name for the highest level
        options = replace(options, level=3)
    flags = [*options.for_ptxas(), "--verbose"]
    if tool.name == "ptxas":
        with tempfile.TemporaryDirectory(prefix="cukiln-") as folder:
            Path(folder, "input.ptx").write_text(ptx)
            command = [tool.path, f"--gpu-name={target}", *flags, "input.ptx", "-o", "output"]
            result = run(command, deadline, folder)
            cubin = b"" if result.returncode else Path(folder, "output").read_bytes()
        log = result.stdout
    else:
        words = [f"-arch={target}", "-no-cache"]
        words += ["-r" if it == RELOCATABLE else f"-Xptxas={it}" for it in flags]
        # The linker drops these sections unless it is told of them too.
        words += ["-g"] if options.debug else ["-lineinfo"] if options.lineinfo else []
        parts = [("ptx", ptx.encode(), "input")]
        cubin, log = pool.call(pool.linker_of(tool), deadline, "link", parts, words)
    if cubin:
        return cubin, log
    if not re.search(r"line [0-9]+;", log) and _OPTION_ERROR.search(log):
        raise InputError(
            f"{tool} refuses an option",
            cause="invalid-option",
            evidence=f"Given: {' '.join(options.for_ptxas())}",
            fix="correct it or leave it out",
            log=log,
        )
    raise LoadError(
        f"{tool} cannot assemble the PTX for {target}",
        cause="invalid-ptx",
        evidence=next((it for it in log.splitlines() if re.search("error|fatal", it)), ""),
        fix="correct the first error in the log",
        log=log,
    )


def disassemble(nvdisasm: str, cubin: bytes) -> dict[str, str]:
    """Each function's machine code, by its symbol."""
    with tempfile.TemporaryDirectory(prefix="cukiln-") as folder:
        Path(folder, "input.cubin").write_bytes(cubin)
        result = run([nvdisasm, "--print-code", "input.cubin"], NO_DEADLINE, folder)
    if result.returncode:
        raise ToolkitError(
            f"{nvdisasm} cannot read the cubin",
            cause="toolkit-lacks-target",
            fix="install the nvdisasm of the CUDA release that made it",
            log=result.stdout[-2000:],
        )
    parts = re.split(r"^//-+ \.text\.(\S+) *-*\n", result.stdout, flags=re.MULTILINE)
    return {
        symbol: text.partition("//------")[0].rstrip()
        for symbol, text in zip(parts[1::2], parts[2::2], strict=True)
    }
