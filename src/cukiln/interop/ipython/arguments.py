"""Reads the name and the options on the first line of a `%%cuda` cell."""

import keyword
import os
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import click
from IPython.utils.text import DollarFormatter

from cukiln.errors import InputError
from cukiln.flags import budget_options, compile_options, compile_settings

_SEE_HELP = "run %%cuda? to see the options"


class CellArguments(NamedTuple):
    """What the line asks for. `settings` are keyword arguments of `jit`, or of `compile`."""

    name: str | None
    target: str | None
    compile_only: bool
    settings: Mapping[str, Any]


@click.command(add_help_option=False)
@click.argument("name", required=False)
@click.option("--target", multiple=True, help="As sm_90a. The default is this machine's GPU.")
@click.option("--compile-only", is_flag=True, help="Give a Build, and load nothing.")
@click.option("--device", type=int, metavar="N", help="Load on this GPU, and not the current one.")
@click.option("--tiered", is_flag=True, help="Start on a quick build, then move to the full one.")
@compile_options
@budget_options
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop a compile that takes longer.")
@click.option("--refresh", is_flag=True, help="Compile again, whatever the cache holds.")
def _command(
    name: str | None, target: Sequence[str], compile_only: bool, tiered: bool, **flags: Any
) -> CellArguments:
    """Compiles the cell's CUDA C++ with cukiln.jit, and binds the module to the variable NAME.

    With no NAME, the result is only shown. With --target and no GPU, the result is a Build.
    On the first line, $x and {x} stand for the Python variable x.
    """
    if len(target) > 1 or any("," in text for text in target):
        raise _usage_error("A cell has one target", "keep one, or give cukiln.compile a list")
    if tiered and flags["quick"]:
        raise _usage_error("--quick cannot be combined with --tiered", "keep one")
    if compile_only and (tiered or flags["device"] is not None):
        flag = "--tiered" if tiered else "--device"
        raise _usage_error(f"{flag} cannot be combined with --compile-only", "keep one")
    if flags["driver"] is not None and not compile_only:
        raise _usage_error(
            "--driver is for code that another machine will load",
            "add --compile-only",
            "leave it out",
        )
    # No shell has read this line.
    flags["include_dirs"] = tuple(map(os.path.expanduser, flags["include_dirs"]))
    settings = compile_settings(flags) | ({"optimize": "tiered"} if tiered else {})
    variable = None if name is None else _variable_name(name)
    return CellArguments(variable, next(iter(target), None), compile_only, settings)


def help_text() -> str:
    return _command.get_help(click.Context(_command, info_name="%%cuda"))


def parse_line(line: str, namespace: Mapping[str, Any]) -> CellArguments:
    """Fills in the line's Python variables from the namespace, and then reads it."""
    words = _words_of(_expanded(line, namespace))
    try:
        with _command.make_context("%%cuda", list(words)) as context:
            arguments: CellArguments = _command.invoke(context)
    except click.NoSuchOption as error:
        raise _unknown_option_error(error, words) from None
    except click.UsageError as error:
        raise _usage_error(error.format_message().rstrip("."), _SEE_HELP) from None
    return arguments


def _expanded(line: str, namespace: Mapping[str, Any]) -> str:
    """Expands as IPython does, but IPython would pass on the whole line as it is after a fault."""
    try:
        return DollarFormatter().vformat(line, (), dict(namespace))
    except Exception as error:
        raise InputError(
            f"The Python values in %%cuda {line} cannot be filled in",
            cause="usage",
            evidence=f"{type(error).__name__}: {error}",
            fix=["correct the expression", "for a plain brace or dollar sign, write it twice"],
        ) from None


def _words_of(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise _usage_error(f"{error} in %%cuda {line}", "quote it as for a shell") from None


def _variable_name(name: str) -> str:
    """Returns the name as Python's parser spells it, so that later cells find the variable."""
    spelling = unicodedata.normalize("NFKC", name)
    if name.isidentifier() and not keyword.iskeyword(spelling):
        return spelling
    example = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    if not example.isidentifier() or keyword.iskeyword(example):
        example = "kernels"
    raise _usage_error(f"{name!r} cannot name a Python variable", f"write %%cuda {example}")


def _unknown_option_error(error: click.NoSuchOption, words: Sequence[str]) -> InputError:
    # Of a word such as -std=c++20, Click reports only the first letter.
    flag = error.option_name
    word = next((word for word in words if word.startswith(flag)), flag)
    fixes = [f"use {close}" for close in error.possibilities or ()]
    if re.match(r"--?(arch|gpu-architecture|gencode)\b", word):
        fixes = ["name the architecture with --target, as in --target sm_90"]
    elif word not in ("-h", "--help"):
        fixes.append(f"if it is the compiler's, write --option={shlex.quote(word)}")
    return _usage_error(f"%%cuda has no option {word}", *fixes, _SEE_HELP)


def _usage_error(summary: str, *fixes: str) -> InputError:
    return InputError(summary, cause="usage", fix=fixes)
