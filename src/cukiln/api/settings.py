"""Arguments that several of the public functions share."""

import os
from functools import cache

from cukiln.compat.rules import Machine
from cukiln.errors import InputError
from cukiln.runtime.devices import Device


@cache
def machine_of(gpu: Device) -> Machine:
    version = gpu._context.driver.version
    return Machine(gpu._context.sm, version, gpu.name, f"CUDA {version}", is_live=True)


def pin_of(toolkit: str | os.PathLike[str] | None) -> str:
    return (os.environ.get("CUKILN_TOOLKIT", "") if toolkit is None else str(toolkit)).strip()


def seconds_of(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, (int, float)) and timeout > 0):
        raise InputError(
            "timeout must be a positive number of seconds",
            cause="invalid-option",
            evidence=f"Given: {timeout!r:.100}",
            fix="pass None for no limit",
        )
    return timeout
