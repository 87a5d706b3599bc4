"""`cukiln cache why`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cukiln.cli import output
from cukiln.cli.options import PATH, describing_a_compile, reporting, settings_of

if TYPE_CHECKING:
    from cukiln.builder.why import Why


@click.command("why")
@click.argument("source", type=PATH)
@click.option("--target", help="The default is the last build's.")
@describing_a_compile
@reporting
def why_command(source: Path, target: str | None, as_json: bool, **flags: Any) -> None:
    """Name what has changed since a source's last build. Give it the flags of your compile.

    With no flags, it takes those of the last build.
    """
    from cukiln.api.orders import order_of, task_of
    from cukiln.api.settings import pin_of
    from cukiln.builder import history
    from cukiln.builder.order import Task
    from cukiln.builder.why import why
    from cukiln.compiler.request import absolute

    settings = settings_of(flags)
    last = next(iter(history.past_of(absolute(str(source)))), None)
    if last and not settings and not target:
        task = Task(order_of(source, last.settings), last.goal(pin_of(None)))
    else:
        driver = settings.pop("driver", None)
        task = task_of(
            order_of(source, settings), target or (last and last.target), driver, settings
        )
    answer = why(
        task._replace(order=task.order.with_each(linkage=last.aim["linkage"])) if last else task
    )
    if not as_json:
        _print_report(source, answer)
        return
    output.print_json(
        {
            "cache": "hit" if answer.cached else "miss",
            "built_before": answer.last is not None,
            "changes": [it._asdict() for it in answer.changes],
            "earlier_changes": [it._asdict() for it in answer.earlier],
        }
    )


def _print_report(source: Path, answer: "Why") -> None:
    lines = [f"{source} {'is in the cache' if answer.cached else 'would be compiled'}."]
    if answer.doubt:
        lines.append(f"It is never cached: {answer.doubt}.")
    elif not answer.last:
        lines.append("No build of it at this path is on record.")
    else:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(answer.last.time))
        if answer.changes:
            lines += [f"Since its last build, at {when}:", *(f"  {it}" for it in answer.changes)]
        else:
            gone = "" if answer.cached else " Its entry was removed, or cukiln was updated."
            lines.append(f"Nothing has changed since its last build, at {when}.{gone}")
            lines += ["That one differed from the build before it:"] if answer.earlier else []
            lines += (f"  {it}" for it in answer.earlier)
    output.print_text("\n".join(lines))
