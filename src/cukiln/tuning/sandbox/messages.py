"""The values that pass between the tuner and its worker. An array goes by its path, as `p.x`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cukiln.binary.signature import KernelInfo

OUTSIDE = -1  # the position of a `Mismatch` that lies beside its array


class Block(NamedTuple):
    """A copy of the memory of one array, or of several that overlap. It began at `address`."""

    address: int
    data: bytes
    is_writable: bool


class Extent(NamedTuple):
    """Where an array lies in a block, in bytes from its start: all of it, and its first item."""

    block: int
    span: range
    first_item: int


class Relocation(NamedTuple):
    """Where an array's address goes among the bytes of one argument."""

    path: str
    argument: int
    offset: int
    is_tensor_map: bool


class PortableLaunch(NamedTuple):
    """A launch that any process can make, once it has put its own addresses in the `arguments`."""

    image: bytes
    kernel: KernelInfo
    settings: Mapping[str, Any]
    arguments: Sequence[bytes]
    relocations: Sequence[Relocation]
    variables: Mapping[str, bytes]  # by symbol


class Wanted(NamedTuple):
    """What an array must hold after a run. The fields are parameters of `compare.cu`."""

    items: bytes
    item_bytes: int
    decoded: bytes
    tolerance: float
    typical: float
    mask: bytes = b""


class Tally(NamedTuple):
    """An array's wrong items, those of them that are zero, and the position of the first."""

    wrong: int
    zeros: int
    first: int


class Mismatch(NamedTuple):
    """The wrong items of an array: how many, and the first one's position and bytes."""

    path: str
    items: int
    position: int
    found: bytes


class CandidateError(Exception):
    """A candidate has lost. Its `args` are the outcome and the reason. No user ever sees this."""
