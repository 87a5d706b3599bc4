"""What a twin checks each access against, and what it leaves as it was. No GPU is needed."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.faults import SOURCE as FAULTS
from support.faults import line_of
from support.processes import cukiln_command

import cukiln
from cukiln.builder.twins import assemble_twin
from cukiln.compiler.assembly.listings import machine_code_in
from cukiln.compiler.assembly.options import PtxOptions
from cukiln.compiler.sanitizer.slots import LaunchFacts, declared_facts, pointer_slots
from cukiln.compiler.sanitizer.syntax import PtxProgram
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.targets.facts import Version
from cukiln.targets.target import parse_target

CALLS, SOUND = FAULTS.with_name("calls.cu"), FAULTS.with_name("sound.cu")


def twin_of(build, name):
    kernel = build.kernels[name]
    return Twin(PtxProgram(build.ptx), kernel.symbol, declared_facts(kernel), lambda _: True)


def cubin_of(build, twin, most_registers=None):
    target, toolkit = parse_target(build.target), Version.parse(build.toolkit)
    return assemble_twin(twin.ptx(most_registers), target, PtxOptions(), toolkit)


def written_arguments(build, name):
    twin, names = twin_of(build, name), pointer_slots(build.kernels[name])
    origins = (twin.origins[each] for site in twin.sites if site.may_write for each in site.origins)
    return {names[origin.slot] for origin in origins if origin.slot}


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("into_neighbour", {"x"}),
        ("chosen_by_condition", {"even", "odd"}),
        ("ping_pong", {"ping", "pong"}),
        ("callee", {"x", "y"}),
        ("returned_pointer", {"matrix"}),
        ("aligned_up", {"scratch"}),
        ("struct_field", {"batch.output"}),
        ("grid_constant", {f"outputs.arrays[{index}]" for index in range(3)}),
        ("local_pointers", {"a", "b", "c"}),
    ],
)
def test_write_is_traced_to_its_arguments(kernel, expected):
    assert written_arguments(cukiln.compile(FAULTS, "sm_90"), kernel) == expected


POINTERS = [0x7F10_0000_1000, 0x7F24_5000_2000, 0x7F87_0600_3000]
OPERATIONS = {
    "add.s64 {}, {}, {}": lambda a, b: a + b,
    "sub.s64 {}, {}, {}": lambda a, b: a - b,
    "add.s64 {}, {}, 24": lambda a, _: a + 24,
    "neg.s64 {}, {}": lambda a, _: -a,
    "not.b64 {}, {}": lambda a, _: ~a,
    "shl.b64 {}, {}, 1": lambda a, _: a << 1,
    "shr.s64 {}, {}, 1": lambda a, _: a >> 1,
    "and.b64 {}, {}, 15": lambda a, _: a & 15,
    "and.b64 {}, {}, -16": lambda a, _: a & -16,
    "or.b64 {}, {}, 1": lambda a, _: a | 1,
    "max.s64 {}, {}, {}": max,
}


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), *[st.integers(0, 99)] * 2), max_size=9)
)
def test_address_is_never_held_to_an_array_that_it_is_not_near(steps):
    values = [*POINTERS, 40]
    lines = [*(f"ld.param.u64 a{at}, [p{at}];" for at in range(3)), "mov.u64 a3, 40;"]
    for form, *picks in steps:
        first, second = (pick % len(values) for pick in picks)
        lines.append(form.format(f"a{len(values)}", f"a{first}", f"a{second}") + ";")
        values.append(OPERATIONS[form](values[first], values[second]))
    lines += (f"st.global.u8 [a{at}], 0;" for at in range(len(values)))
    ptx = f""".version 8.0 .target sm_90 .address_size 64
        .entry k(.param .u64 p0, .param .u64 p1, .param .u64 p2) {{ .reg .b64 a<20>; {"".join(lines)} }}"""
    twin = Twin(PtxProgram(ptx), "k", LaunchFacts({(at, 0) for at in range(3)}), bool)
    assert all(site.is_fixed for site in twin.sites[:3])
    for site, value in zip(twin.sites, values, strict=True):
        for origin in site.origins:
            assert abs(value - POINTERS[twin.origins[origin].slot[0]]) < 1 << 16


@pytest.mark.parametrize(("toolkit", "target"), [("12", "sm_80"), ("13", "sm_120")])
def test_twin_of_each_kind_of_access_assembles(toolkit, target):
    build = cukiln.compile(FAULTS, target, toolkit=toolkit)
    kinds = "async_source ldmatrix wmma_load generic_to_shared struct_by_reference then_assert"
    for name in [*kinds.split(), "grid_constant", "device_array", "ptx_predicated"]:
        (kernel,) = cukiln.inspect(cubin_of(build, twin_of(build, name))).entries[0].kernels()
        assert kernel.symbol == build.kernels[name].symbol


@pytest.mark.parametrize(("kernel", "sizes"), [("widened_load", {4, 12}), ("byte_atomics", {1})])
def test_access_is_narrowed_to_what_the_source_asked_for(kernel, sizes):
    twin = twin_of(cukiln.compile(SOUND, "sm_90"), kernel)
    assert {site.access.size for site in twin.sites} == sizes


def test_twin_of_an_unusual_kernel_assembles():
    specialized = """__global__ void __launch_bounds__(384, 1) k(float* y) {
      if (threadIdx.x < 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
      y[threadIdx.x] = 1;
    }"""
    sound = cukiln.compile(SOUND, "sm_90")
    for build, name in (
        (cukiln.compile(specialized, "sm_90a"), "k"),
        (sound, "names_of_opcodes"),
        (sound, "byte_atomics"),
    ):
        assert cubin_of(build, twin_of(build, name))


def test_twin_can_be_held_to_fewer_registers():
    build = cukiln.compile(SOUND, "sm_90")
    twin = twin_of(build, "many_registers")
    free, held = (
        cukiln.inspect(cubin_of(build, twin, limit)).entries[0].kernels()[0].registers
        for limit in (None, 32)
    )
    assert held <= 32 < free


def test_arithmetic_is_fused_as_in_the_kernel():
    build = cukiln.compile(SOUND, "sm_90")
    own, twins = (
        Counter(re.findall(r"\bF(?:FMA|MUL|ADD)\b", machine_code_in(cubin)[symbol]))
        for symbol in [build.kernels["fused_multiply_add"].symbol]
        for cubin in (build.cubin, cubin_of(build, twin_of(build, "fused_multiply_add")))
    )
    assert twins == own and own["FFMA"]


def test_only_a_loop_that_carries_a_product_may_round_otherwise():
    build = cukiln.compile(CALLS, "sm_90")
    assert [name for name in build.kernels if twin_of(build, name).may_round_otherwise] == [
        "recurrence"
    ]


def test_command_lists_what_is_unchecked(tmp_path):
    command = "compile", CALLS, "--target", "sm_90", "--sanitize"
    accesses = json.loads(cukiln_command(*command, "--json", cwd=tmp_path).stdout)["accesses"]
    (unchecked,) = accesses["unchecked"]
    line = line_of("unchecked: follow", CALLS)
    assert (Path(unchecked["file"]), unchecked["line"]) == (CALLS.resolve(), line)
    assert unchecked["instruction"].startswith("st.")
    ptx = cukiln.compile(CALLS, "sm_90").ptx
    assert accesses["checked"] == len(re.findall(r"\b(?:ld|st)\.(?!param)", ptx)) - 1
    assert f"calls.cu:{line}: st." in cukiln_command(*command, cwd=tmp_path).stdout


def test_command_lists_all_of_a_kernel_that_can_have_no_twin(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int* x, int (*f)()) {\n *x = f();\n}")
    result = cukiln_command(
        "compile", "k.cu", "--target=90,80", "--sanitize", "--json", cwd=tmp_path
    )
    assert "k would run unchecked, since it uses a function pointer" in result.stderr
    for build in json.loads(result.stdout)["builds"]:
        assert build["accesses"]["checked"] == 0
        assert [each["line"] for each in build["accesses"]["unchecked"]] == [2, 2]


def test_path_that_is_not_ascii_is_shown_as_it_is(tmp_path):
    (path := tmp_path / "größe.cu").write_text("__global__ void k(int** x) { **x = 1; }")
    result = cukiln_command("compile", path, "--target=90", "--sanitize", cwd=tmp_path)
    assert f"{path}:1: st." in result.stdout


def test_command_refuses_linked_code(tmp_path):
    result = cukiln_command("compile", CALLS, "--lto", "--target=90", "--sanitize", cwd=tmp_path)
    assert result.returncode == 2 and "[no-ptx]" in result.stderr
