"""The mistakes that a message gives away, each with its cause and its cure."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cukiln.errors import Diagnostic
from cukiln.targets.target import Target

NEEDS_SUFFIX = re.compile(
    r"(wgmma|tcgen05|setmaxnreg|tensormap\.replace|block_scale|\.kind::|e[23]m[123]x|ue8m0)"
    r".* not supported on \.target 'sm_[0-9]+'"
    r"|Unresolved extern function '__cuda_ptx_\w+_not_supported_before_SM_\w*[0-9][af]_"
)
# Instructions that only some generations have, and the targets that have them.
_ONLY_ON = {
    r"wgmma": ("sm_90a",),
    r"tcgen05": ("sm_100a", "sm_103a", "sm_110a"),
    r"redux": ("sm_100a", "sm_103a"),
    r"e[23]m[123]|ue8m0": ("sm_100a", "sm_103a", "sm_110a", "sm_120a", "sm_121a"),
}
# The most shared memory that a block can opt in to, in KiB, from each target on.
_MOST_SHARED = {0: 48, 70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 90: 227, 120: 99}
_VARIANT = "give other GPUs another path: #if on __CUDA_ARCH__, or a Variant with a condition"

_Cure = tuple[str, list[str]]


class _Trap(NamedTuple):
    pattern: str
    cure: Callable[[re.Match[str], Target], _Cure]


def _always(cause: str, *fix: str) -> Callable[[re.Match[str], Target], _Cure]:
    """Each fix may refer to the pattern's groups."""
    return lambda match, _: (cause, [match.expand(it) for it in fix])


def _specific_instruction(match: re.Match[str], target: Target) -> _Cure:
    homes = next((it for name, it in _ONLY_ON.items() if re.search(name, match.string)), ())
    own = f"sm_{target.number}a"
    if target.number >= 90 and not target.suffix and (own in homes or not homes):
        return "needs-suffixed-target", [f"compile for {own}", "leave the target to cukiln.jit"]
    wanted = " or ".join(homes) or "a target that has it"
    return "needs-other-target", [f"compile for {wanted}", _VARIANT]


def _too_much_shared(match: re.Match[str], target: Target) -> _Cure:
    used, limit = int(match[1], 16), int(match[2], 16)
    most = 1024 * _MOST_SHARED[max(it for it in _MOST_SHARED if it <= target.number)]
    size = used if used <= most else f"{most} or less, the most that {target} gives a block"
    return "shared-memory-limit", [
        f"declare it extern __shared__, and launch with shared_bytes={size}",
        f"cut the static shared memory from {used:,} bytes to {limit:,}",
    ]


def _removed_intrinsic(match: re.Match[str], _: Target) -> _Cure:
    name = {"vote": "ballot"}.get(match[1], match[1]).removesuffix("_sync")
    return "removed-intrinsic", [
        f"call __{name}_sync, with the mask of the lanes that take part as its first argument: "
        f"__{name}_sync(0xffffffff, ...)"
    ]


_TRAPS = [
    _Trap(
        r"Duplicate definition of (label|variable) '(\w+)'",
        _always(
            "duplicate-asm-name",
            r"wrap the whole asm text in { }, so that each inlined copy has its own \1 \2",
        ),
    ),
    _Trap(
        r"(?:completion_mechanism modifier required|Arguments mismatch) for instruction "
        r"'(cp\.(?:reduce\.)?async\.bulk[\w.]*)'",
        _always(
            "missing-mbarrier",
            r"for a copy into shared memory, give \1 the modifier .mbarrier::complete_tx::bytes "
            "and the mbarrier's address as an operand, [mbar], after the size or coordinates",
            "for a copy into global memory, give it the modifier .bulk_group and no mbarrier",
        ),
    ),
    _Trap(
        r"""(?:identifier "__|Instruction ')(shfl\w*|ballot|any|all|vote)"""
        r"""(?:" is undefined|' without '.sync')""",
        _removed_intrinsic,
    ),
    _Trap(
        r'^"?texture"? is not a template|identifier "(texture|surface)" is undefined',
        _always(
            "removed-intrinsic",
            "pass a cudaTextureObject_t or cudaSurfaceObject_t: CUDA 12 removed the references",
        ),
    ),
    _Trap(NEEDS_SUFFIX.pattern, _specific_instruction),
    _Trap(
        r"requires \.target (sm_[0-9]+)|not_supported_before_SM_([0-9]+)__",
        lambda it, _: (
            "needs-other-target",
            [f"compile for {it[1] or f'sm_{it[2]}'} or later", _VARIANT],
        ),
    ),
    _Trap(r"not supported on \.target|cannot be compiled for architecture", _specific_instruction),
    _Trap(
        r"requires PTX ISA \.version ([0-9.]+)",
        _always("needs-newer-toolkit", r"install a toolkit that writes PTX \1 or later"),
    ),
    _Trap(
        r"device-side kernel launch could not be processed|requires separate compilation mode",
        _always(
            "undefined-symbol", "pass the source in a list, so that the device runtime is linked"
        ),
    ),
    _Trap(r"too much shared data \((0x\w+) bytes, (0x\w+) max\)", _too_much_shared),
    _Trap(
        r"(?:Unresolved extern (?:function|variable)|Undefined reference to) '(.*?)'",
        _always("undefined-symbol", r"pass a list of sources, with the one that defines \1"),
    ),
    _Trap(
        r"(?:Multiple definition of|Linking globals named) '(.*?)'",
        _always("duplicate-symbol", r"define \1 in one part only, or make it inline or static"),
    ),
]


def with_cure(message: Diagnostic, target: Target) -> Diagnostic:
    for trap in _TRAPS if message.severity == "error" else ():
        if match := re.search(trap.pattern, message.message):
            cause, fix = trap.cure(match, target)
            return replace(message, cause=cause, fix="\n".join(fix))
    return message
