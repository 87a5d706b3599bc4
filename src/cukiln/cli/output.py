"""Printing. A user's text is never read as markup, and its control characters are spelt out."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, TypeVar

from cukiln.errors import BundleError, CompileError, Diagnostic, Error, fix_lines, printable

if TYPE_CHECKING:
    from cukiln.binary.image import Entry
    from cukiln.binary.signature import KernelInfo
    from cukiln.compat.report import Result
    from cukiln.compiler.build import Build

SCHEMA = 1

_Item = TypeVar("_Item")
_WORTH_A_BAR = 4 << 20  # bytes of code


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps({"schema": SCHEMA, **fields}))


def print_text(text: str, *, to_stderr: bool = False) -> None:
    print(printable(text), file=sys.stderr if to_stderr else sys.stdout)


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def print_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    colours: Mapping[str, str] | None = None,
) -> None:
    """Numbers go to the right. A cell that is a key of `colours` gets that style on a terminal.

    Not Rich's table, which takes longer to import than a large library takes to list.
    """
    if not rows:
        return
    texts = [
        [f"{it:,}" if isinstance(it, int) else printable(str(it)) for it in row]
        for row in (headings, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    widths[-1] *= isinstance(rows[0][-1], int)
    aligns = [str.rjust if isinstance(it, int) else str.ljust for it in rows[0]]
    lines = [
        [align(it, width) for it, align, width in zip(row, aligns, widths, strict=True)]
        for row in texts
    ]
    if not colours:
        print("\n".join(map("  ".join, lines)))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for line in lines:
        console.print(Text("  ").join(Text(it, colours.get(it.strip(), "")) for it in line))


def print_kernels(kernels: Iterable["KernelInfo"]) -> None:
    rows = [(it.registers, it.shared_bytes, it.stack_bytes, it.signature) for it in kernels]
    print_table(("Registers", "Shared", "Stack", "Kernel"), rows)


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    """Without those that have been given as warnings already."""
    from cukiln.compiler.refusals import WARNED_OF

    for it in (each for each in diagnostics if each.cause not in WARNED_OF):
        print_text("\n  ".join([str(it), *fix_lines(it.fix)]), to_stderr=True)


def kernel_json(kernel: "KernelInfo", *, is_ptx: bool = False) -> dict[str, object]:
    types = [it.type for it in kernel.parameters]
    resources = "registers", "shared_bytes", "stack_bytes", "spill_bytes"
    identity = {"name": kernel.name, "symbol": kernel.symbol, "parameters": types}
    return identity | {name: None if is_ptx else getattr(kernel, name) for name in resources}


def entry_json(entry: "Entry") -> dict[str, object]:
    return {"index": entry.index, "kind": entry.kind, "target": entry.target}


def result_json(result: "Result") -> dict[str, object]:
    return vars(result) | {"entry": result.entry and entry_json(result.entry)}


def build_json(build: "Build") -> dict[str, object]:
    return {
        "cache": "hit" if build.cached else "miss",
        "target": build.target,
        "toolkit": build.toolkit,
        "compiler": build.compiler,
        "reason": build.reason,
        "templates": list(build.templates),
        "variant": build.variant,
        "kernels": [kernel_json(it) | {"name": name} for name, it in build.kernels.items()],
    }


def with_progress(items: Sequence[_Item], title: str, weights: Sequence[int]) -> Iterator[_Item]:
    """Shows a bar on stderr, if that is a terminal and the work is large."""
    if sum(weights) < _WORTH_A_BAR or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress

    # Only what goes to the same terminal is routed round the bar; a pipe gets it untouched.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=sum(weights))
        for item, weight in zip(items, weights, strict=True):
            yield item
            bar.advance(task, weight)


def print_error(error: Error, command: str, *, as_json: bool) -> None:
    if not as_json:
        print_text(str(error), to_stderr=True)
        return
    parts = ("cause", "summary", "evidence", "fix", "log")
    diagnostics = error.diagnostics if isinstance(error, CompileError) else ()
    results = list(map(result_json, error.results)) if isinstance(error, BundleError) else []
    # The fields that each command always has, so that a reader need not look for an error first.
    promised: dict[str, dict[str, object]] = {
        "compile": {"cache": "miss", "diagnostics": [asdict(it) for it in diagnostics]},
        "build": {
            "builds": [],
            "results": results,
            "diagnostics": [asdict(it) for it in diagnostics],
        },
        "profile": {"hotspots": [], "diagnostics": [asdict(it) for it in diagnostics]},
        "inspect": {"entries": []},
        "check": {"results": []},
        "doctor": {"findings": []},
        "explain": {"findings": []},
    }
    print_json(
        {"error": {name: getattr(error, name) for name in parts}, **promised.get(command, {})}
    )
