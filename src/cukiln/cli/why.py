"""`cukiln cache why`: says why a source would be, or was, compiled again."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cukiln.cli import output
from cukiln.cli.options import PATH, report_options
from cukiln.flags import compile_options, compile_settings

if TYPE_CHECKING:
    from cukiln.builder.why import CacheStatus


@click.command("why")
@click.argument("source", type=PATH)
@click.option("--target", help="The default is the last build's.")
@compile_options
@report_options
def why_command(source: Path, target: str | None, as_json: bool, **flags: Any) -> None:
    """Name what has changed since a source's last build. Give it the flags of your compile.

    With no flags, it takes those of the last build.
    """
    from cukiln.api.compile import request_for
    from cukiln.builder import history
    from cukiln.builder.request import BuildRequest, module_spec
    from cukiln.builder.why import cache_status
    from cukiln.validation import absolute_path

    settings = compile_settings(flags)
    last = next(iter(history.past_builds(absolute_path(str(source)))), None)
    if last and not settings and not target:
        request = BuildRequest(module_spec(source, last.settings), last.target_spec())
    else:
        driver, target = settings.pop("driver", None), target or (last.target if last else None)
        request = request_for(module_spec(source, settings), target, driver, settings)
    if last:
        request = request._replace(module=request.module.with_sources(linkage=last.linkage))
    status = cache_status(request)
    if not as_json:
        _print_report(source, status)
        return
    output.print_json(
        {
            "cache": output.cache_outcome(status.cached),
            "built_before": status.last is not None,
            "changes": [change._asdict() for change in status.changes],
            "earlier_changes": [change._asdict() for change in status.earlier_changes],
        }
    )


def _print_report(source: Path, status: "CacheStatus") -> None:
    lines = [f"{source} {'is in the cache' if status.cached else 'would be compiled'}."]
    if status.uncacheable_reason:
        lines.append(f"It is never cached: {status.uncacheable_reason}.")
    elif not status.last:
        lines.append("No build of it at this path is on record.")
    else:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status.last.time))
        if status.changes:
            lines.append(f"Since its last build, at {when}:")
            lines += (f"  {change}" for change in status.changes)
        else:
            why_missing = "" if status.cached else " Its entry was removed, or cukiln was updated."
            lines.append(f"Nothing has changed since its last build, at {when}.{why_missing}")
            if status.earlier_changes:
                lines.append("That one differed from the build before it:")
                lines += (f"  {change}" for change in status.earlier_changes)
    output.print_text("\n".join(lines))
