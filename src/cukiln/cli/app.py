"""Parses the command line, and turns every failure into a message and an exit code."""

import signal
import sys
import warnings

import click

import cukiln
from cukiln.cli import output
from cukiln.cli.build import build_command
from cukiln.cli.cache import cache_command
from cukiln.cli.check import check_command
from cukiln.cli.compile import compile_command
from cukiln.cli.inspect import inspect_command
from cukiln.cli.profile import profile_command
from cukiln.errors import Error, InputError


@click.group(
    commands=[
        compile_command,
        build_command,
        inspect_command,
        check_command,
        cache_command,
        profile_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(cukiln.__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Take CUDA C++ from source to a running kernel, or say exactly why it cannot."""


def main() -> None:
    """Exit 0: fine. 1: the thing examined is at fault. 2: the call or an input is unusable."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so as to clean up
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        status = app(sys.argv[1:] or ["--help"], "cukiln", standalone_mode=False)
    except click.Abort:  # Ctrl-C
        status = 128 + signal.SIGINT
    except Exception as caught:
        if "--traceback" in sys.argv:
            raise
        error = _as_error(caught)
        output.print_error(error, "".join(sys.argv[1:2]), as_json="--json" in sys.argv)
        status = 2 if isinstance(error, InputError) else 1
    sys.exit(status or 0)


def _as_error(caught: Exception) -> Error:
    if isinstance(caught, Error):
        return caught
    if isinstance(caught, click.UsageError):
        command = caught.ctx.command_path if caught.ctx else "cukiln"
        summary = caught.format_message().rstrip(".")
        return InputError(summary, cause="usage", fix=f"see {command} --help")
    return Error(
        "cukiln failed unexpectedly",
        cause="internal-error",
        evidence=repr(caught),
        fix="run it again with --traceback, and report that",
    )
