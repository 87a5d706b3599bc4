"""`cukiln cache`. Its commands work on the local cache alone."""

import click

from cukiln.cli import output
from cukiln.cli.options import reporting
from cukiln.cli.why import why_command


@click.group("cache", commands=[why_command], no_args_is_help=False)
def cache_command() -> None:
    """Look at the cache, check it or empty it."""


@cache_command.command()
@reporting
def stats(as_json: bool) -> None:
    """Show what the cache holds."""
    from cukiln.cache.inventory import take_inventory
    from cukiln.cache.limit import size_cap
    from cukiln.cache.shared.remote import configured_remote
    from cukiln.cache.store import default_store

    root, cap, remote = default_store().root, size_cap(), configured_remote()
    sizes: dict[str, list[int]] = {}
    for item in take_inventory(root):
        sizes.setdefault("drafts" if item.is_draft else item.kind, []).append(item.size)
    rows = [(kind, len(each), sum(each)) for kind, each in sorted(sizes.items())]
    total, tiers = sum(map(sum, sizes.values())), [it.name for it in remote.tiers]
    if as_json:
        output.print_json(
            {
                "folder": root,
                "entries": len(sizes.get("entries", ())),
                "bytes": total,
                "max_bytes": cap,
                "kinds": {kind: {"count": count, "bytes": size} for kind, count, size in rows},
                "remote": {
                    "tiers": tiers,
                    "read_only": remote.read_only,
                    "signed": bool(remote.secret),
                },
            }
        )
        return
    output.print_text(f"{root} holds {_size(total)} of at most {_size(cap)}.")
    output.print_table(("Kind", "Count", "Bytes"), rows)
    if tiers:
        mode = ("read-only, " if remote.read_only else "") + (
            "signed" if remote.secret else "unsigned"
        )
        output.print_text(f"Shared tiers ({mode}): {', '.join(tiers)}")


@cache_command.command()
@reporting
def verify(as_json: bool) -> int:
    """Check every record, and remove the damaged ones. Exits 1 if there were any."""
    from cukiln.cache import upkeep
    from cukiln.cache.store import default_store

    store = default_store()
    checked, damaged = upkeep.verify(store)
    if as_json:
        paths = [it.path for it in damaged]
        output.print_json({"folder": store.root, "checked": checked, "damaged": paths})
    else:
        records = output.count(checked, "record")
        output.print_text(f"Checked {records} in {store.root}: {len(damaged) or 'none'} damaged.")
        for item in damaged:
            output.print_text(f"  {item.path} will be rebuilt when needed [damaged-cache]")
    return 1 if damaged else 0


@cache_command.command()
@click.option("--max-size", metavar="SIZE", help="As 500M or 2GiB. The default is the cache's cap.")
@reporting
def prune(max_size: str | None, as_json: bool) -> None:
    """Remove what killed writers left, and the least recently used beyond a size."""
    from cukiln.cache.limit import parse_size, size_cap

    _shrink(size_cap() if max_size is None else parse_size(max_size, "--max-size"), as_json)


@cache_command.command()
@reporting
def clear(as_json: bool) -> None:
    """Remove every record. Files that are not cukiln's stay."""
    _shrink(0, as_json)


def _shrink(size: int, as_json: bool) -> None:
    from cukiln.cache import upkeep
    from cukiln.cache.store import default_store

    store = default_store()
    sweep = upkeep.prune(store, size)
    freed, left = (sum(it.size for it in items) for items in (sweep.removed, sweep.kept))
    if as_json:
        output.print_json(
            {
                "folder": store.root,
                "removed": len(sweep.removed),
                "freed_bytes": freed,
                "bytes": left,
            }
        )
    else:
        removed = f"{output.count(len(sweep.removed), 'item')} ({_size(freed)})"
        output.print_text(f"Removed {removed} from {store.root}, which now holds {_size(left)}.")


def _size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return output.count(size, "byte")
