"""`cukiln inspect`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from cukiln.binary.image import Entry, Image
from cukiln.binary.reader import read_image
from cukiln.binary.signature import KernelInfo
from cukiln.cli import output
from cukiln.cli.options import PATH, reporting
from cukiln.errors import InputError
from cukiln.targets.target import parse_target

_LISTED_ONE_BY_ONE = 32


class _Detail(NamedTuple):
    entry: Entry
    kernels: list[KernelInfo]
    code: dict[str, str]


@click.command("inspect")
@click.argument("file", type=PATH)
@click.option("--kernels", is_flag=True, help="Show each kernel.")
@click.option("--kernel", metavar="TEXT", help="Show the kernels whose names hold this.")
@click.option("--ptx", is_flag=True, help="Show each kernel's PTX.")
@click.option("--sass", is_flag=True, help="Show each kernel's machine code, through nvdisasm.")
@click.option("--target", help="Show only the entries for this target.")
@reporting
def inspect_command(
    file: Path,
    kernels: bool,
    kernel: str | None,
    ptx: bool,
    sass: bool,
    target: str | None,
    as_json: bool,
) -> int:
    """List the GPU code in PTX, a cubin, a fatbin, a bundle, a host binary, a wheel or a folder."""
    image = read_image(file)
    shown_as_code = {kind for kind, wanted in (("ptx", ptx), ("cubin", sass)) if wanted}
    entries = _select(image, target, shown_as_code)
    wants_kernels = kernels or kernel is not None or bool(shown_as_code)
    details = _details(entries, kernel or "", bool(shown_as_code)) if wants_kernels else None
    problems = list(image.problems)
    toolkits = _toolkits([sample for _, sample in _groups(entries)], problems)
    if as_json:
        _print_json(image, entries, details, toolkits, problems)
    else:
        _print_entries(image, entries, toolkits)
        for detail in details or ():
            _print_kernels(detail)
        for problem in problems:
            output.print_text(f"Cannot be read: {problem}", to_stderr=True)
    return 1 if problems else 0


def _select(image: Image, target: str | None, kinds: set[str]) -> Sequence[Entry]:
    wanted = parse_target(target) if target else None
    entries = [
        it
        for it in image.entries
        if not kinds or it.kind in kinds
        if not wanted or (it.arch.number, it.arch.suffix) == (wanted.number, wanted.suffix)
        if not wanted or not wanted.virtual or it.arch.virtual
    ]
    if not entries and (wanted or kinds):
        what = " or ".join(sorted(kinds)) or "entry"
        targets = ", ".join(dict.fromkeys(it.target for it in image.entries))
        raise InputError(
            f"{image.name} has no {what}" + (f" for {wanted}" if wanted else ""),
            cause="no-such-entry",
            evidence=f"It has: {targets or 'no GPU code'}",
            fix="ask for one of those",
        )
    return entries


def _details(entries: Sequence[Entry], text: str, with_code: bool) -> Iterator[_Detail]:
    """Lazily, since a large library's kernels would not fit in memory together."""
    found = False
    for entry in output.with_progress(entries, "Reading kernels", [it.size for it in entries]):
        kernels = [it for it in entry.kernels() if text in it.name or text in it.symbol]
        code = {}
        if with_code and kernels:
            from cukiln.api.listing import listings

            code = listings(entry, [it.symbol for it in kernels])
        found |= bool(kernels)
        yield _Detail(entry, kernels, code)
    if text and not found:
        raise InputError(
            f"No kernel's name holds {text!r}",
            cause="kernel-not-found",
            fix="list them with --kernels",
        )


def _groups(entries: Sequence[Entry]) -> list[tuple[list[Entry], Entry]]:
    """Entries that are alike, with the smallest: in a library, only its toolkit is looked up."""
    groups: dict[tuple[object, ...], list[Entry]] = {}
    for it in entries:
        alike = it.file, it.kind, it.arch.number, it.arch.suffix, it.version
        groups.setdefault(alike if len(entries) > _LISTED_ONE_BY_ONE else (it.index,), []).append(
            it
        )
    return [(groups[key], min(groups[key], key=lambda it: it.size)) for key in sorted(groups)]


def _toolkits(entries: Sequence[Entry], problems: list[str]) -> dict[Entry, str]:
    toolkits = {}
    for entry in entries:
        try:
            toolkits[entry] = str(entry.toolkit or "")
        except InputError as error:
            problems.append(f"{entry.label}: {error.evidence}")
    return toolkits


def _print_entries(image: Image, entries: Sequence[Entry], toolkits: dict[Entry, str]) -> None:
    modules = output.count(len(image.units), "module")
    counts = f"{output.count(len(image.entries), 'entry', 'entries')} in {modules}"
    output.print_text(f"{image.name}: {image.format}, {counts if entries else 'no GPU code'}")
    has_files = any(it.file != Path(image.name).name for it in entries)
    rows = [
        (
            *([sample.file] if has_files else []),
            sample.kind + (" (relocatable)" if sample.relocatable else ""),
            sample.target + (f" ({sample.variant})" if sample.variant else ""),
            sample.ptx_version or "-",
            toolkits.get(sample) or "-",
            "/".join(sorted({it.compression or "-" for it in group})),
            len(group) if len(entries) > _LISTED_ONE_BY_ONE else sample.index,
            sum(it.size for it in group),
            sum(it.stored_size for it in group),
        )
        for group, sample in _groups(entries)
    ]
    headings = ["Kind", "Target", "PTX", "CUDA", "Packed"]
    headings += ["Entries" if len(entries) > _LISTED_ONE_BY_ONE else "Index", "Bytes", "Stored"]
    output.print_table(
        ["Module" if image.format == "bundle" else "File", *headings] if has_files else headings,
        rows,
    )


def _print_kernels(detail: _Detail) -> None:
    if not detail.kernels:
        return
    output.print_text(f"\n{detail.entry.label}")
    if detail.entry.kind == "ptx":
        output.print_table(["Kernel"], [(it.signature,) for it in detail.kernels])
    else:
        output.print_kernels(detail.kernels)
    for text in detail.code.values():
        output.print_text(f"\n{text}")


def _place_in_bundle(entry: Entry, image: Image) -> dict[str, object]:
    label = image.units[entry.module].label
    return {"name": label.name, "defines": label.defines, "variant": entry.variant} if label else {}


def _print_json(
    image: Image,
    entries: Sequence[Entry],
    details: Iterator[_Detail] | None,
    toolkits: dict[Entry, str],
    problems: list[str],
) -> None:
    names = "file", "module", "ptx_version", "size", "stored_size", "compression", "relocatable"
    described = {
        it: output.entry_json(it)
        | {name: getattr(it, name) for name in names}
        | {"toolkit": toolkits.get(it) or None}
        | _place_in_bundle(it, image)
        for it in entries
    }
    for entry, kernels, code in details or ():
        described[entry]["toolkit"] = entry.toolkit and str(entry.toolkit)
        described[entry]["kernels"] = [
            output.kernel_json(it, is_ptx=entry.kind == "ptx")
            | ({"code": code[it.symbol]} if code else {})
            for it in kernels
        ]
    summary = {"file": image.name, "format": image.format, "modules": len(image.units)}
    output.print_json(summary | {"entries": list(described.values()), "problems": problems})
