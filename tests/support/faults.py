"""How to launch each kernel of tests/sanitizer/faults.cu, and what its fault should report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import ANY

import cukiln

SOURCE = Path(__file__).parents[1] / "sanitizer/faults.cu"
N = 128


def ones(*shape, dtype="float32"):
    import torch

    return torch.ones(shape, dtype=getattr(torch, dtype), device="cuda")


def line_of(comment, source=SOURCE):
    lines = source.read_text().splitlines()
    [number] = (number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
    return number


@dataclass(frozen=True)
class Fault:
    """A launch that faults."""

    kernel: str
    arguments: Callable  # takes a function like `ones`, and makes the kernel's arguments with it
    expected: dict  # the attributes of the BoundsError
    grid: int | tuple = 1
    block: int | tuple = N
    settings: dict = field(default_factory=dict)

    def launch(self, module, new=ones):
        launch = module[self.kernel].configure(self.grid, self.block, **self.settings)
        launch(*self.arguments(new))


def read(argument, index=ANY, shape=ANY, *, thread=N - 1, block=0, count=1, cause="out-of-bounds"):
    """The report of a bad read. By default, only the last thread makes one."""
    return {
        "cause": cause,
        "access": "read",
        "argument": argument,
        "index": index,
        "shape": shape,
        "block": block if isinstance(block, tuple) else (block, 0, 0),
        "thread": thread if isinstance(thread, tuple) else (thread, 0, 0),
        "count": count,
    }


def write(*where, **details):
    return read(*where, **details) | {"access": "write"}


class ReadOnly:
    """A tensor as a library of immutable arrays would export it."""

    def __init__(self, tensor):
        self.tensor = tensor
        interface = tensor.__cuda_array_interface__
        self.__cuda_array_interface__ = interface | {"data": (tensor.data_ptr(), True)}


def vectors(count, *rest, dtype="float32"):
    """The arguments of a kernel that takes `count` arrays of N items, and then `rest`."""
    return lambda new: (*(new(N, dtype=dtype) for _ in range(count)), *rest)


def gather(dtype, thread, index):
    def arguments(new):
        table, indices = new(N), new(N, dtype=dtype)
        indices[thread] = index
        return table, indices, new(N)

    return arguments


def network(new):
    layers = [{"weights": new(length), "width": 64} for length in (64, 64, 60, 64)]
    return [{"layers": layers, "out": new(4)}]


def matrices(new):
    return new(15, 16, dtype="float16"), new(16, 16, dtype="float16"), new(16, 16)


NULL, MISALIGNED, READ_ONLY = "null-pointer", "misaligned-address", "read-only-array"

# fmt: off
FAULTS = {fault.kernel: fault for fault in [
    Fault("read_after", vectors(2), read("x", N, (N,))),
    Fault("write_after", lambda new: (new(1000), 1000), write("y", 1000, (1000,), block=7, thread=104), grid=8),
    Fault("read_before", vectors(2), read("x", -1, (N,), thread=0)),
    Fault("write_before", vectors(1), write("y", -3, (N,), thread=0, count=3)),
    Fault("missing_guard", lambda new: [new(300)], write("y", 300, (300,), block=2, thread=44, count=212), grid=4),
    Fault("unrolled_loop", vectors(2, N + 6), read("x", N, (N,), thread=0, count=6 * N)),
    Fault("into_neighbour", lambda new: new(2 * N).chunk(2), write("x", N, (N,))),
    Fault("one_byte_after", lambda new: (new(13, dtype="uint8"), 13), write("text", 13, (13,), thread=0), block=1),
    Fault("empty_array", lambda new: (new(0), new(N)), read("x", 0, (0,), thread=0, count=N)),

    Fault("float4_straddles", lambda new: (new(126), new(N)), read("x", 126, (126,), thread=31), block=32),
    Fault("double2_straddles", lambda new: (new(N, dtype="float64"), new(127, dtype="float64")), write("y", 127, (127,), thread=63), block=64),
    Fault("half2_straddles", lambda new: (new(127, dtype="float16"), new(N, dtype="float16")), read("x", 127, (127,), thread=63), block=64),

    Fault("null_read", lambda new: (None, new(N)), read("bias", thread=0, count=N, cause=NULL)),
    Fault("null_write", lambda new: [None], write("y", thread=0, count=N, cause=NULL)),
    Fault("misaligned_vector", vectors(2, 5), read("x", 5, (N,), thread=0, cause=MISALIGNED), block=1),
    Fault("misaligned_word", vectors(1, 6, dtype="uint8"), write("packet", 6, (N,), thread=0, cause=MISALIGNED), block=1),
    Fault("write_to_read_only", lambda new: [ReadOnly(new(N))], write("x", 0, (N,), thread=0, count=N, cause=READ_ONLY)),

    Fault("static_shared", vectors(2), read("tile")),
    Fault("shared_into_neighbour", vectors(1, 1), write("middle")),
    Fault("misaligned_shared", vectors(2, 3), read("tile", thread=0, cause=MISALIGNED)),
    Fault("dynamic_shared", vectors(1), write("staged"), settings={"shared_bytes": 4 * N - 1}),
    Fault("forgotten_shared_bytes", vectors(1), write("staged", thread=0, count=N)),

    Fault("strided_view", lambda new: (cukiln.strided(new(16, 8)[:, :4]), 8), write("view", 124, (16, 4), thread=(4, 15, 0)), block=(5, 16)),
    Fault("swapped_axes", lambda new: (new(8, 16), 16), write("matrix", N, (8, 16), thread=8, count=64), grid=(1, 2), block=(16, 4)),

    Fault("atomic_add", vectors(2, dtype="int32"), write("counts", N, (N,))),
    Fault("atomic_cas", vectors(1, dtype="int64"), write("slots", N, (N,))),
    Fault("reduction", vectors(1), write("sums", N, (N,))),
    Fault("shared_atomic", vectors(1, dtype="int32"), write("bins")),
    Fault("ldg", vectors(2), read("x", N, (N,))),

    Fault("generic_to_global", vectors(2, False), read("x", N, (N,))),
    Fault("generic_to_shared", vectors(1, True), write("tile")),
    Fault("chosen_by_condition", lambda new: (new(64), new(63)), write("odd", 63, (63,))),
    Fault("ping_pong", lambda new: (new(N - 1), new(N), 5), write("ping", N - 1, (N - 1,), count=2)),

    Fault("async_source", lambda new: (new(126), new(32)), read("x", 126, (126,), thread=31), block=32),
    Fault("async_destination", vectors(2), write("tile")),

    Fault("callee", vectors(2), write("y", N, (N,))),
    Fault("returned_pointer", lambda new: [new(16, 8)], write("matrix", 130, (16, 8), thread=16), block=17),
    Fault("struct_by_value", vectors(2, N), read("x", N, (N,), thread=0), block=1),
    Fault("struct_by_reference", vectors(1, N - 1), write("y", N, (N,), thread=0), block=1),
    Fault("recursion", lambda new: (new(14), new(1), 3), read("nodes", 14, (14,), thread=0), block=1),
    Fault("inlined", vectors(2), read("x", N, (N,))),

    Fault("ptx_load", vectors(2), read("x", N, (N,))),
    Fault("ptx_store", vectors(1), write("y", -1, (N,), thread=0)),
    Fault("ptx_predicated", lambda new: (new(100), 100), write("y", 100, (100,), thread=100)),

    Fault("struct_field", lambda new: [{"size": N, "input": new(N), "output": new(N)}], write("batch.output", N, (N,))),
    Fault("pointers_in_struct", network, read("p.layers[2].weights", 63, (60,), block=2, thread=0), grid=4, block=1),
    Fault("grid_constant", lambda new: [{"arrays": [new(N), new(N - 1), new(N)]}], write("outputs.arrays[1]", N - 1, (N - 1,), block=1), grid=3),
    Fault("local_pointers", vectors(3, 1), write("b", N, (N,))),
    Fault("local_array", vectors(1, 100), read(ANY, thread=0), block=1),

    Fault("gather_int32", gather("int32", 40, -1), read("table", -1, (N,), thread=40)),
    Fault("gather_int64", gather("int64", 70, 2**32 + 5), read("table", 2**32 + 5, (N,), thread=70)),
    Fault("index_overflow", vectors(1, 2**15, 2**16), write("y", -(2**31), (N,), thread=0), block=1),
    Fault("aligned_up", lambda new: [new(N + 1)[1:]], write("scratch", N, (N,), thread=125, count=3)),

    Fault("device_array", vectors(0), write("stats::totals")),
    Fault("constant_array", vectors(1), read("taps")),

    # CUDA does not say which lane accesses which item of a fragment.
    Fault("wmma_load", matrices, read("a", 240, (15, 16), thread=ANY, count=ANY), block=32),
    Fault("wmma_store", lambda new: [new(15, 16)], write("c", 240, (15, 16), thread=ANY, count=ANY), block=32),
    Fault("ldmatrix", vectors(1, dtype="int32"), read("rows", thread=31), block=32),

    Fault("templated", vectors(2, dtype="float64"), read("x", N, (N,), thread=0)),
    Fault("then_assert", vectors(2), read("x", N, (N,))),

    Fault("shared_window", vectors(1), read("window", N + 2, (N + 2,)), settings={"shared_bytes": 4 * (N + 2)}),
    Fault("wmma_shared", vectors(1), read("staged_matrix", 256, (256,), thread=0, count=32), block=32, settings={"shared_bytes": 512}),
    Fault("wmma_misaligned", lambda new: [new(300)], write("c", 1, (300,), thread=0, count=32, cause=MISALIGNED), block=32),
    Fault("byte_atomic", lambda new: [new(13, dtype="uint8")], write("flags", 13, (13,), thread=13), block=14),
    Fault("skipped_part", vectors(2, N), read("x", N, (N,), thread=64)),
    Fault("inside_fusion", vectors(2), write("scratch", N, (N,))),
]}
# fmt: on
