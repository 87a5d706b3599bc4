"""Whether a cubin or PTX runs on a GPU under a driver."""

from dataclasses import dataclass
from typing import Literal

from cukiln.targets.facts import RELEASES, TEGRA, Version, first_driver
from cukiln.targets.target import Target


@dataclass(frozen=True)
class Machine:
    """A GPU, by its SM number, and its driver."""

    gpu: int
    driver: Version


@dataclass(frozen=True)
class Verdict:
    """The answer; where it is `fails`, also the cause, the reason in a sentence, and the fixes."""

    verdict: Literal["native", "jit", "fails"]
    cause: str = ""
    reason: str = ""
    fix: tuple[str, ...] = ()


def judge(target: Target, toolkit: Version, machine: Machine) -> Verdict:
    """What the machine does with code for `target` (PTX, if that is virtual) from a toolkit."""
    return (
        gpu_refusal(target, machine.gpu)
        or driver_refusal(target, toolkit, machine.driver)
        or Verdict("jit" if target.virtual else "native")
    )


def gpu_refusal(target: Target, gpu: int) -> Verdict | None:
    """Why the GPU cannot run code for `target`, if it cannot."""
    if target.number == gpu:
        return None
    cause = "arch-specific-code" if target.suffix else "no-code-for-gpu"
    if target.number > gpu:
        cause, reach = "no-code-for-gpu", f"needs a GPU of at least sm_{target.number}"
    elif target.suffix == "a":
        reach = f"runs on sm_{target.number} alone"
    elif target.virtual and not target.suffix:
        return None
    elif target.major != gpu // 10:
        reach = f"runs only on GPUs of compute capability {target.major}.x"
    elif TEGRA & {gpu, target.number}:
        reach = "is not promised to run on any other GPU where one of the two is a Tegra"
    else:
        return None
    reason = f"Code for {target} {reach}, and this GPU is sm_{gpu}."
    return Verdict("fails", cause, reason, (f"compile for sm_{gpu}",))


def driver_refusal(target: Target, toolkit: Version, driver: Version) -> Verdict | None:
    """Why the driver does not accept what the toolkit makes for `target`, if it does not."""
    if target.virtual and _ptx_is_newer(toolkit, driver):
        return Verdict(
            "fails",
            "ptx-newer-than-driver",
            f"PTX from CUDA {toolkit} is newer than this CUDA {driver} driver reads.",
            (
                "compile to a cubin, with an sm_ target",
                f"update the driver to {first_driver(toolkit)}",
            ),
        )
    # Minor-version compatibility: a cubin runs on every driver of its toolkit's major release.
    if toolkit.major > driver.major:
        return Verdict(
            "fails",
            "driver-older-than-runtime",
            f"Code from CUDA {toolkit} needs a CUDA {toolkit.major} driver; this is CUDA {driver}.",
            (f"update the driver to {first_driver(Version(toolkit.major, 0))}",),
        )
    return None


def _ptx_is_newer(toolkit: Version, driver: Version) -> bool:
    if toolkit in RELEASES and driver in RELEASES:
        return RELEASES[toolkit].ptx > RELEASES[driver].ptx
    return toolkit > driver
