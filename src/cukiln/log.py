"""Reports each decision on stderr while `CUKILN_LOG` is set.

`logging` is left out on purpose: importing it would add to every program's time to first launch.
"""

import os
import sys

from cukiln.errors import printable


def switched_on(variable: str) -> bool:
    """Whether an environment variable holds anything but a way of saying no."""
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def log(message: str) -> None:
    if switched_on("CUKILN_LOG"):
        sys.stderr.write(f"cukiln: {printable(message)}\n")
