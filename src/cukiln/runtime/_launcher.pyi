from typing import Any, final

from cukiln.runtime.frameworks import Framework

# Address, DLPack device type, device, dtype code, contiguous, read-only.
_View = tuple[int, int, int, int, bool, bool]

frameworks: dict[type, Framework]
# While it holds any reason to, every launch goes through `Kernel._launch_checked`.
detours: set[object]

class Kernel:
    def __init__(
        self,
        driver: bytes,
        context: int,
        device: int,
        parameters: list[tuple[str, int, int, bool, bool, bool, tuple[int, ...]]],
        /,
    ) -> None:
        """A parameter is: kind, size, alignment, takes arrays of any shape, writes, takes any
        dtype, extents."""

    def __getitem__(self, key: tuple[Any, Any], /) -> Launch: ...
    def _bind(self, function: int, code: object, /) -> None:
        """Send all later launches to `function`, and keep `code` alive for it."""

    def _approve(self, index: int, dtype: int, row: tuple[int, ...], /) -> None:
        """Let arrays of this dtype, whose shapes end in `row`, pass without asking Python."""

    def _prepare(
        self,
        settings: object,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared_bytes: int,
        stream: int | None,
        cluster: tuple[int, ...],
        cooperative: bool,
        programmatic: bool,
        carveout: int,
        ordered: bool,
        /,
    ) -> Launch: ...

@final
class Launch:
    """A kernel with its grid, block and settings. Call it with the arguments."""

    def __call__(self, /, *arguments: object, **by_name: object) -> None: ...
    def _submit(
        self, stream: int, arguments: tuple[object, ...], others: bytes, keep: object, /
    ) -> bool:
        """Launch with arguments whose arrays have been checked and replaced by addresses.

        The launch waits for the streams packed in `others`, and unless its stream is explicit
        they then wait for it. `keep` stays alive until it is done. Returns whether it was captured.
        """

class Memory:
    _address: int
    _device: int
    _dtype: int

class Descriptor:
    _target: Relaxed
    _address: int

    def __init__(self, target: object, address: int, data: bytes, /) -> None: ...
    def __bytes__(self) -> bytes: ...

@final
class Relaxed:
    def __new__(cls, target: object, any_dtype: bool, /) -> Relaxed: ...
    @property
    def target(self) -> object: ...
    @property
    def any_dtype(self) -> bool: ...

def read_array(framework: Framework, array: object, /) -> _View: ...
def read_capsule(capsule: object, /) -> _View: ...
def capsule_shape(capsule: object, /) -> tuple[int, ...]: ...
def read_stream(framework: Framework, device: int, /) -> int: ...
def exchange_table(capsule: object, /) -> int:
    """The address of a usable DLPack exchange table, or 0."""

def notifier(pipe: int, /) -> int:
    """The address of a C function that writes its one argument, a pointer, to the pipe."""
