"""`cukiln profile`: prints why a compile is slow, and compares it with a second one."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cukiln
from cukiln.cli import output
from cukiln.cli.options import PATH, report_options
from cukiln.flags import compile_options, compile_settings, is_given

if TYPE_CHECKING:
    from cukiln.profiler.advice import Advice
    from cukiln.profiler.hotspots import Hotspot, Loop
    from cukiln.profiler.measure import Profile
    from cukiln.profiler.parse_costs import ParseCost

_MOST_ROWS = 8
_LEAST_SHARE = 0.02
_VERDICTS = {
    None: "Nothing in this compile is slow enough to need a cure.",
    "parsing": "Most of the time goes to parsing.",
    "code": "Most of the time goes to optimising and assembling the code.",
}
_GENERAL_ADVICE = {
    "parsing": "No one line stands out. Include fewer and narrower headers.",
    "code": "No one function or loop stands out. While you edit, --quick compiles sooner.",
}


def _build_options(command: Callable[..., object]) -> Callable[..., object]:
    """Adds the options that both the command and its `--compare` take."""
    target = click.option("--target", help="As sm_90. The default is this machine's GPU.")
    timeout = click.option(
        "--timeout", type=float, metavar="SECONDS", help="Then stop, and profile a quick build."
    )
    return target(compile_options(timeout(command)))


@click.command("profile")
@click.argument("source", type=PATH)
@_build_options
@click.option(
    "--compare",
    multiple=True,
    metavar="FLAGS",
    help="Build again with more flags or another source, as --compare=-DUNROLL=1.",
)
@report_options
def profile_command(compare: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Say why a compile is slow, and what would shorten it. With --target, no GPU is needed."""
    change = " ".join(compare)
    # The second build goes first, so that a slip in its flags does not cost a long compile.
    second = _profile(_with_change(flags, change)) if compare else None
    first = _profile(flags)
    if as_json:
        output.print_json(asdict(first) | {"compared": second and asdict(second)})
        return
    _print_summary(first, flags["source"])
    _print_breakdown(first)
    _print_advice(first)
    if second:
        _print_comparison(first, second, change)


@click.command("--compare", add_help_option=False)
@click.argument("source", type=PATH, required=False)
@_build_options
def _second_build() -> None:
    """Declares the words that --compare takes, for click to parse. It is never run."""


def _with_change(flags: Mapping[str, Any], change: str) -> dict[str, Any]:
    """Returns the flags of the second build, which are the first's with the words of --compare.

    Lists grow, and a define or any other flag replaces the first build's.
    """
    try:
        new_flags = _second_build.make_context("profile", shlex.split(change)).params
    except (ValueError, click.UsageError) as error:
        raise click.BadParameter(str(error), param_hint="--compare") from None
    changed = dict(flags)
    for name, value in new_flags.items():
        if is_given(value):
            changed[name] = flags[name] + value if isinstance(value, tuple) else value
    replaced = {define.partition("=")[0] for define in new_flags["define"]}
    kept = (define for define in flags["define"] if define.partition("=")[0] not in replaced)
    return changed | {"define": (*kept, *new_flags["define"])}


def _profile(flags: Mapping[str, Any]) -> "Profile":
    return cukiln.profile(**compile_settings(flags))


def _print_summary(profile: "Profile", source: Path) -> None:
    from cukiln.compiler.backends import BACKENDS

    compiler = f"{BACKENDS[profile.compiler].title} {profile.toolkit}"
    lines = [f"{source}: {profile.seconds:.2f} s for {profile.target} with {compiler}"]
    if profile.stopped_after:
        lines.append(f"The full build was stopped after {profile.stopped_after:g} s.")
    if profile.quick:
        lines.append("These figures are of a quick build: it shows inlining, but little unrolling.")
    if not profile.stopped_after:
        lines.append(_VERDICTS[profile.bottleneck])
    lines.append(", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in profile.stages.items()))
    lines.append(
        f"{profile.instructions:,} PTX instructions, {profile.code_bytes:,} bytes of machine code, "
        f"{profile.registers} registers, {profile.spill_bytes:,} bytes spilled"
    )
    if not profile.instructions:
        lines.append("It has no kernels. A template needs --name, as --name 'reduce<float>'.")
    output.print_text("\n  ".join(lines))


def _print_breakdown(profile: "Profile") -> None:
    _print_table_if_any(
        ("Parsing", "Of", "At"),
        [
            (
                f"{cost.seconds:5.2f} s",
                cost.header or f"lines {cost.line} to {cost.last_line}",
                _location(cost),
            )
            for cost in profile.parsing
        ],
    )
    _print_table_if_any(
        ("Share", "With calls", "Inlined", "Instances", "Function", "At"),
        [
            (
                f"{hotspot.share:5.0%}",
                f"{hotspot.total_share:10.0%}",
                hotspot.copies,
                hotspot.instantiations,
                hotspot.qualified_name + (f", {hotspot.depth} deep" if hotspot.depth > 1 else ""),
                _location(hotspot),
            )
            for hotspot in profile.hotspots
            if hotspot.total_share >= _LEAST_SHARE
        ],
    )
    _print_table_if_any(
        ("Share", "Unrolled", "Copies", "Loop in", "At"),
        [
            (f"{loop.share:5.0%}", loop.unrolled, loop.copies, loop.function, _location(loop))
            for loop in profile.loops
            if loop.share >= _LEAST_SHARE
        ],
    )
    _print_table_if_any(
        ("Share", "Inlined", "Library call", "At"),
        [
            (f"{call.share:5.0%}", call.copies, call.qualified_name, _location(call))
            for call in profile.library_calls
            if call.share >= _LEAST_SHARE
        ],
    )


def _print_advice(profile: "Profile") -> None:
    lines = [
        f"{_location(advice)}: {advice.reason}\n  Fix: {advice.fix}" for advice in profile.advice
    ]
    if profile.bottleneck and not lines:
        lines.append(_GENERAL_ADVICE[profile.bottleneck])
    if lines:
        output.print_text("\n".join(["", *lines]))


def _print_comparison(first: "Profile", second: "Profile", change: str) -> None:
    shared_stages = [stage for stage in first.stages if stage in second.stages]

    def figures(profile: "Profile") -> dict[str, float]:
        return {
            "seconds": profile.seconds,
            **{f"  {stage}": profile.stages[stage] for stage in shared_stages},
            "PTX instructions": profile.instructions,
            "bytes of machine code": profile.code_bytes,
            "registers": profile.registers,
            "bytes spilled": profile.spill_bytes,
        }

    def cell(number: float) -> str:
        return f"{number:>10,}" if isinstance(number, int) else f"{number:10.2f}"

    output.print_text(f"\nThe second build has {change}")
    for name, build in (("first", first), ("second", second)):
        if build.stopped_after:
            output.print_text(f"The {name} was stopped, so its figures are of a quick build.")
    pairs = zip(figures(first).items(), figures(second).values(), strict=True)
    rows = [
        (name, cell(before), cell(after), f"{after / before:5.2f}" if before else "")
        for (name, before), after in pairs
    ]
    output.print_table(("", f"{'First':>10}", f"{'Second':>10}", "Ratio"), rows)


def _print_table_if_any(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        output.print_text("")
        output.print_table(headings, rows[:_MOST_ROWS])


def _location(finding: "Hotspot | Loop | ParseCost | Advice") -> str:
    """Returns `file:line`, with a path that is relative if it lies in the current folder."""
    return f"{finding.file.removeprefix(os.path.join(os.getcwd(), ''))}:{finding.line}"
