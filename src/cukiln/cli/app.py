"""Parses the command line, and turns every failure into a message and an exit code."""

import sys
from typing import Annotated

import typer

import cukiln
from cukiln.cli import output
from cukiln.cli.compile import compile_command
from cukiln.errors import Error, InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("compile")(compile_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"cukiln {cukiln.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Take CUDA C++ from source to a running kernel, or say exactly why it cannot."""


def main() -> None:
    """Exit 0: fine. 1: the thing examined is at fault. 2: the call or an input is unusable."""
    try:
        status = app(prog_name="cukiln", standalone_mode=False)
    except Exception as caught:
        if "--traceback" in sys.argv:
            raise
        error = _as_error(caught)
        output.print_error(error, as_json="--json" in sys.argv)
        status = 2 if isinstance(error, InputError) else 1
    sys.exit(status or 0)


def _as_error(caught: Exception) -> Error:
    if isinstance(caught, Error):
        return caught
    if hasattr(caught, "format_message"):  # a usage error, whichever parser Typer is built on
        summary = caught.format_message().rstrip(".") or "No command was given"
        return InputError(summary, cause="usage", fix="see cukiln --help")
    return Error(
        "cukiln failed unexpectedly",
        cause="internal-error",
        evidence=repr(caught),
        fix="run it again with --traceback, and report that",
    )
