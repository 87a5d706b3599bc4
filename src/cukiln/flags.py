"""The flags that say how to compile, which the commands share with the `%%cuda` cell."""

from collections.abc import Callable, Mapping
from typing import Any

import click


def compile_options(command: Callable[..., object]) -> Callable[..., object]:
    """Adds the options that say how a source is compiled. `compile_settings` reads them."""
    repeatable: dict[str, Any] = {"multiple": True}
    options = (
        click.option(
            "-D", "--define", metavar="NAME[=VALUE]", help="Define a macro.", **repeatable
        ),
        click.option(
            "-I",
            "include_dirs",
            "--include",
            metavar="DIR",
            help="Look for headers here.",
            **repeatable,
        ),
        click.option(
            "--name", "names", help="Instantiate a template, as 'reduce<float>'.", **repeatable
        ),
        click.option(
            "--option", help="Pass an option to the compiler, as --use_fast_math.", **repeatable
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


def budget_options(command: Callable[..., object]) -> Callable[..., object]:
    """Adds the limits on a kernel's resources. `compile_settings` reads them too."""
    limits = {
        "--max-registers": "Fail if a kernel uses more.",
        "--max-spill-bytes": "Fail if a kernel spills more.",
        "--max-stack-bytes": "Fail if a kernel's stack is larger.",
    }
    for flag, meaning in reversed(limits.items()):
        command = click.option(flag, type=int, metavar="N", help=meaning)(command)
    return command


def is_given(flag: object) -> bool:
    """Says whether a flag was on the command line. A value of 0 was, though it equals False."""
    return flag not in (None, ()) and flag is not False


def compile_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the flags that were given, as the keyword arguments of `cukiln.compile`."""
    settings = {name: value for name, value in flags.items() if is_given(value)}
    defines = [f"--define-macro={define}" for define in settings.pop("define", ())]
    if options := [*defines, *settings.pop("option", ())]:
        settings["options"] = options
    if settings.pop("quick", False):
        settings["optimize"] = "quick"
    return settings
