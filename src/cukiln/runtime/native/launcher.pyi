from typing import Any, final

# A `Framework` of arguments/frameworks.py.
_Framework = tuple[int, object, object, object, object, object]
# Address, DLPack device type, device, dtype code, contiguous, read-only, strides in bytes.
_View = tuple[int, int, int, int, bool, bool, tuple[int, ...] | None]

frameworks: dict[type, Any]  # the `_Framework` of each array type that Python has met
stream_sources: dict[str, Any]  # the `_Framework` to ask for each imported module's stream
scalar_types: dict[type, bytes]  # the kind and size of each NumPy scalar type that Python has met
exported_types: set[type]  # those of JAX's array types that Python has met
# Reasons, such as debug mode, for every launch to go through `Kernel._launch_checked`.
slow_path_reasons: set[object]
sanitize_reasons: set[object]  # those of them for which launches are sanitized

class KernelBase:
    """The base of `cukiln.Kernel`, whose private methods it calls for all that is unusual."""

    def __init__(
        self,
        driver: bytes,
        context: int,
        device: int,
        parameters: tuple[tuple[object, ...], ...],
        positions: dict[str, int],
        lifetimes: object,
        /,
    ) -> None:
        """Sets the kernel up, once. `driver` is `Driver.launcher_table`.

        A parameter is a `Spec` of arguments/specs.py. `positions` has the index for each name that
        an argument may be passed by, and may be filled later. `lifetimes` is the GPU's `Lifetimes`.
        """

    def __getitem__(self, key: tuple[Any, Any], /) -> Launch: ...
    def _bind(self, function: int, code: object, /) -> None:
        """Sends all later launches to `function`, and keeps `code` alive for it."""

    def _approve_array(
        self, route: tuple[int, ...], dtype: int, last_axes: tuple[int, ...], /
    ) -> None:
        """Lets arrays of this dtype, whose shapes end in `last_axes`, pass without Python.

        `route` has a parameter's index, and then that of each member on the way to the pointer.
        """

    def _approve_class(self, route: tuple[int, ...], cls: type, /) -> None:
        """Lets a struct's members be read from the attributes of this class's instances."""

    def _approve_record(self, index: int, cls: type, layout: object, /) -> None:
        """Lets a value of this class pass as its bytes. `layout` is the class, or else a dtype."""

    def _approve_limits(
        self,
        function: int,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        threads: int,
        shared_bytes: int,
        /,
    ) -> None:
        """Sets the most that `_prepare_plain` accepts, while the kernel runs `function`."""

    def _prepare_plain(self, key: tuple[object, ...], granted_bytes: int, /) -> Launch | None:
        """Returns a launch, if the settings are plain ints within the approved limits.

        `key` is described at `settings_of`. `granted_bytes` raises the limit on shared memory.
        """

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
        self,
        stream: int,
        arguments: tuple[object, ...],
        others: bytes,
        keep: list[object],
        twin: int = 0,
        /,
    ) -> bool:
        """Launches with arguments whose arrays have been checked and replaced by addresses.

        The launch waits for the streams packed in `others`, and unless its stream is explicit
        they then wait for it. `keep` stays alive until it is done. Returns whether it was captured.
        A `twin` is a `CUfunction` to launch in the kernel's place, with no waiting or keeping.
        """

@final
class Batch:
    """Objects that must stay alive until a stream has reached an event."""

    @property
    def event(self) -> int: ...
    @property
    def objects(self) -> list[object]: ...

class Memory:
    """Device memory that is read without a protocol: the base of `Buffer`."""

    _address: int
    _device: int
    _dtype: int

class TensorMapBase:
    """A by-value argument that describes an array: the base of `TensorMap`."""

    _target: UncheckedArray
    _address: int

    def __init__(self, target: object, address: int, data: bytes, /) -> None: ...
    def __bytes__(self) -> bytes: ...

@final
class UncheckedArray:
    """An array or address with some checks lifted: what `pointer` and `strided` return."""

    def __new__(cls, target: object, any_dtype: bool, /) -> UncheckedArray: ...
    @property
    def target(self) -> object: ...
    @property
    def any_dtype(self) -> bool: ...

def read_array(framework: _Framework, array: object, /) -> _View: ...
def read_capsule(capsule: object, /) -> _View: ...
def capsule_shape(capsule: object, /) -> tuple[int, ...]: ...
def read_stream(framework: _Framework, device: int, /) -> int: ...
def exchange_table(capsule: object, /) -> int:
    """Returns the address of a usable DLPack exchange table, or 0."""

def new_capsule(owner: Memory, shape: tuple[int, ...], versioned: bool, copied: bool, /) -> object:
    """Returns a DLPack capsule of contiguous memory, which keeps `owner` alive."""

def finished_batches(driver: bytes, batches: tuple[Batch, ...], /) -> list[Batch]:
    """Closes the batches to further launches, and returns those whose events have passed."""

def notifier(pipe: int, /) -> int:
    """Returns the address of a C function that writes its one argument, a pointer, to the pipe."""

def xla_handler() -> object:
    """Returns a capsule of the C function that XLA calls, with a launch of launch/frozen.py."""

def pin_kernel(kernel: KernelBase, kernel_id: int, run_sanitized: object, /) -> None:
    """Keeps the kernel for good, and lets that handler find it by the number.

    While launches are sanitized, the handler offers each one to `run_sanitized` first.
    """
