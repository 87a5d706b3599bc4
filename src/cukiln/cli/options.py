"""The flags that several commands share.

The commands use Click and not Typer, whose imports take as long as listing a large library does.
"""

from collections.abc import Callable
from pathlib import Path

import click

# Click checks nothing here: the code that opens a path reports its faults as cukiln errors.
PATH = click.Path(path_type=Path, readable=False)


def report_options(command: Callable[..., object]) -> Callable[..., object]:
    """Adds --json and --traceback. `main` looks for both itself, as parsing may be what fails."""
    as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    traceback = click.option(
        "--traceback", is_flag=True, expose_value=False, help="Show an error's traceback."
    )
    return as_json(traceback(command))
