"""One installed CUDA toolkit."""

from dataclasses import dataclass

from cukiln.targets.facts import SUFFIXES, Version
from cukiln.targets.target import Target

QUICK_SINCE = Version(12, 9)  # the first release with -Ofc=mid
INSTALL_NVCC = 'pip install ".[nvcc]" in your clone of cukiln'
# What changes the output of nvcc, or of the host preprocessor that it runs.
NVCC_VARIABLES = (
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "NVCC_CCBIN",
    "CUDAFE_FLAGS",
    "OCG_FLAGS",
    "PTXAS_FLAGS",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "SOURCE_DATE_EPOCH",
)


@dataclass(frozen=True)
class Toolkit:
    """An NVRTC and the headers that were installed with it, or else an `nvcc`.

    `libraries` are in the order to load them, NVRTC last; a toolkit with nvcc alone has none.
    `missing_headers` names the groups of headers that a partial install lacks.

    An nvcc's `libraries` are the programs that it runs, the host compiler among them.
    `environment` and `folder` are the variables and working directory that it runs with.
    """

    version: Version
    root: str
    found_by: str
    libraries: tuple[str, ...]
    include_dirs: tuple[str, ...]
    missing_headers: tuple[str, ...]
    architectures: frozenset[int]
    nvcc: str = ""
    host_compiler: str = ""
    environment: tuple[tuple[str, str], ...] = ()
    folder: str = ""

    def __str__(self) -> str:
        return f"{'nvcc' if self.nvcc else 'CUDA'} {self.version} ({self.found_by}, {self.root})"

    @property
    def compiler(self) -> str:
        return "nvcc" if self.nvcc else "nvrtc"

    def knows(self, target: Target) -> bool:
        if target.number not in self.architectures:
            return False
        return not target.suffix or SUFFIXES[target.suffix][1] <= self.version


def install_line(major: int) -> str:
    return f'pip install ".[cu{major}]" in your clone of cukiln'
