"""What the commands' parsers share.

They use Click and not Typer, whose imports take as long as listing a large library does.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

# Whoever opens a path says what is wrong with it, in cukiln's own form.
PATH = click.Path(path_type=Path, readable=False)


def reporting(command: Callable[..., object]) -> Callable[..., object]:
    """Adds --json and --traceback. `main` looks for both itself, as parsing may be what fails."""
    as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    traceback = click.option(
        "--traceback", is_flag=True, expose_value=False, help="Show an error's traceback."
    )
    return as_json(traceback(command))


def describing_a_compile(command: Callable[..., object]) -> Callable[..., object]:
    """Adds the options that say how a source is compiled. `settings_of` reads them."""
    many: dict[str, Any] = {"multiple": True}
    options = (
        click.option("-D", "--define", metavar="NAME[=VALUE]", help="Define a macro.", **many),
        click.option(
            "-I", "include_dirs", "--include", metavar="DIR", help="Look for headers here.", **many
        ),
        click.option("--name", "names", help="Instantiate a template, as 'reduce<float>'.", **many),
        click.option(
            "--option", help="Pass an option to the compiler, as --use_fast_math.", **many
        ),
        click.option("-G", "--debug", is_flag=True, help="Build for a debugger."),
        click.option("--lineinfo", is_flag=True, help="Keep source lines for profilers."),
        click.option("--quick", is_flag=True, help="Compile much sooner, to slower code."),
        click.option(
            "--compiler",
            type=click.Choice(["auto", "nvrtc", "nvcc"], case_sensitive=False),
            help="The default, auto, takes nvcc only where NVRTC cannot do the job.",
        ),
        click.option("--toolkit", help="Pin a CUDA version or folder."),
        click.option("--driver", help="The oldest driver that must accept the result."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def is_given(flag: object) -> bool:
    """Zero is, though it equals False."""
    return flag not in (None, ()) and flag is not False


def settings_of(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as `cukiln.compile` takes them."""
    given = {name: it for name, it in flags.items() if is_given(it)}
    defines = [f"--define-macro={it}" for it in given.pop("define", ())]
    if options := [*defines, *given.pop("option", ())]:
        given["options"] = options
    if given.pop("quick", False):
        given["optimize"] = "quick"
    return given
