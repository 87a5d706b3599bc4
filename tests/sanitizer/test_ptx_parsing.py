"""The sanitizer reads PTX by its grammar, however it is laid out."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cukiln.compiler.sanitizer.accesses import accesses_of
from cukiln.compiler.sanitizer.syntax import PtxProgram, UncheckableError, integer

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
MODULE = """
.global .align 4 .b8 table [ 8 ] = { 1 , 2 , 3 , 4 , 5 , 6 , 7 , 8 } ;
.func ( .param .b32 out ) twice ( .param .b32 in ) ;
.visible .entry k ( .param .u64 .ptr .align 4 p , .param .align 8 .b8 s [ 24 ] ) .maxntid 32 , 1 , 1
{ .reg .b32 %r < 3 > , x ; .reg .b64 a ; .reg .pred %p ; .shared .v2 .f32 tile [ 4 ] [ 8 ] ;
  ld.param.u64 a , [ p ] ; again : .pragma "nounroll; {" ;
  @ ! %p ld.global.L2::128B .v2 .u32 { %r1 , %r2 } , [ a + -8 ] ;
  { .reg .b32 x ; mov.u32 x , %tid.x ; } st.shared::cta.u32 [ tile + 4 ] , x ; @ %p bra again ; }
"""


def kernel_of(body, registers=".reg .b32 r<9>; .reg .b64 a<9>; .reg .pred p;"):
    return PtxProgram(f"{HEADER}.entry k() {{ {registers} {body} }}").functions["k"]


@given(st.data())
def test_layout_and_comments_change_nothing(data):
    gaps = st.sampled_from([" ", "\t", "\n", "\r\n  ", " /* ; } ld [x] */ ", " // st [a], {\n"])
    words = re.findall(r'"[^"]*"|\S+', MODULE)
    program = PtxProgram(HEADER + "".join(word + data.draw(gaps) for word in words))
    kernel = program.functions["k"]
    assert list(map(str, kernel.instructions)) == [
        "ld.param.u64 a, [p];",
        "@!%p ld.global.L2::128B.v2.u32 {%r1,%r2}, [a+-8];",
        "mov.u32 $in0_x, %tid.x;",
        "st.shared::cta.u32 [tile+4], x;",
        "@%p bra again;",
    ]
    sizes = [each.size for each in (*kernel.parameters, kernel.declaration("tile"))]
    assert (sizes, program.variables["table"].size) == ([8, 24, 256], 8)
    assert program.functions["twice"].text is None


def test_numbered_registers_end_at_their_count():
    kernel = kernel_of("", ".reg .b32 %r<12>; .reg .b64 %r1x<2>; .reg .b16 %r12;")
    widths = [(kernel.declaration(name) or 0) for name in ("%r11", "%r1x1", "%r12", "%r13")]
    assert [each and each.item_bits for each in widths] == [32, 64, 16, 0]


@given(st.integers(0, 2**64), st.sampled_from(["{}", "0x{:X}", "0{:o}", "0b{:b}", "{}U"]))
def test_integer_is_read_in_any_base(number, form):
    assert (integer(form.format(number)), integer("-" + form.format(number))) == (number, -number)


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("ld.global.nc.v4.f32 {r1,r2,r3,r4}, [a1+16]", [("global", False, 16)]),
        ("st.volatile.u8 [a1], r1", [("generic", True, 1)]),
        ("atom.shared.add.noftz.bf16x2 r1, [r2], r3", [("shared", True, 4)]),
        ("red.global.add.L2::cache_hint.v2.f32 [a1+2*4], {r1,r2}, a2", [("global", True, 8)]),
        (
            "cp.async.ca.shared.global [r1], [a1], 8, r2",
            [("global", False, 8), ("shared", True, 8)],
        ),
        ("mbarrier.try_wait.parity.shared::cta.b64 p, [r1], r2", [("shared", True, 8)]),
        ("prefetch.global.L2 [a1]", []),
        ("add.s64 a1, a2, 4", []),
    ],
)
def test_access_is_described(instruction, expected):
    accesses = accesses_of(*kernel_of(f"{instruction};").instructions)
    assert [(access.space, access.is_write, access.size) for access in accesses] == expected


@pytest.mark.parametrize(
    "instruction",
    [
        "teleport.global.b32 r1, [a1]",
        "ld.global.q7 r1, [a1]",
        "ld.global.u32 r1, table[2]",
        "ld.shared::cluster.u32 r1, [r2]",
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [r1], r2, [r3]",
        "cp.async.bulk.global.shared::cta.bulk_group [a1], [r1], 16",
        "tex.1d.v4.u32.s32 {r1,r2,r3,r4}, [a1, {r5}]",
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r1,r2,r3,r4}, a1, a2, p, 1, 1, 0, 0",
    ],
)
def test_access_that_is_not_understood_is_not_taken_for_none(instruction):
    assert accesses_of(*kernel_of(f"{instruction};").instructions) is None


def test_unreadable_statement_is_named():
    with pytest.raises(UncheckableError, match="line 5"):
        _ = kernel_of("\n 7 + 7;").instructions
