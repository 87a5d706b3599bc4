"""Which targets a module is built for: those listed, or the fewest that cover a fleet."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cukiln.builder import choosing
from cukiln.builder.order import Goal, Order
from cukiln.builder.variants import fitting
from cukiln.compat.rules import Machine, gpu_refusal
from cukiln.targets.facts import TEGRA, Version
from cukiln.targets.lists import TargetList
from cukiln.targets.target import Target
from cukiln.toolchain.choose import Choice


class Step(NamedTuple):
    """One compile, what is kept of it, and the machines of a fleet that it is meant for."""

    goal: Goal
    kinds: tuple[str, ...]
    machines: tuple[Machine, ...] = ()


def for_targets(
    listed: TargetList, fleet: Sequence[Machine], driver: Version | None, pin: str
) -> Iterator[Step]:
    """A cubin and the PTX of the same number come from one compile."""
    for real in dict.fromkeys(replace(it, virtual=False) for it in listed.targets):
        forms = {"cubin": real, "ptx": replace(real, virtual=True)}
        kinds = tuple(kind for kind, it in forms.items() if it in listed.targets)
        target = forms[kinds[0]]
        served = tuple(it for it in fleet if not gpu_refusal(target, it.gpu))
        yield Step(Goal(target, pin, _oldest(served, driver), travels=True), kinds, served)


def for_fleet(
    order: Order, fleet: Sequence[Machine], driver: Version | None, pin: str
) -> Iterator[Step]:
    """A cubin runs on the later GPUs of its major, so each major needs only its lowest target.

    A Tegra stands alone, and so do GPUs that the conditions give another variant.
    """

    def kind(machine: Machine) -> tuple[int, str]:
        if not order.variants:
            return _family(machine), ""
        choice = choice_for(order, for_machines([machine], driver, pin).goal)
        return _family(machine), fitting(order.variants, choice)[0].name

    # Only neighbours share a cubin, since a GPU is given the nearest one below it.
    ordered = sorted(fleet, key=lambda it: (it.gpu in TEGRA, it.gpu, it.driver))
    return (for_machines(list(it), driver, pin) for _, it in itertools.groupby(ordered, kind))


def _family(machine: Machine) -> int:
    return machine.gpu if machine.gpu in TEGRA else machine.gpu // 10


def for_machines(machines: Sequence[Machine], driver: Version | None, pin: str) -> Step:
    oldest = _oldest(machines, driver)
    assert oldest
    goal = Goal(Machine(min(it.gpu for it in machines), oldest), pin, travels=True)
    return Step(goal, ("cubin",), tuple(machines))


def left_out(step: Step, made_for: Target, driver: Version | None) -> Iterator[Step]:
    """A source that turned out to need `sm_100a` must be built again for `sm_103`."""
    if isinstance(step.goal.where, Machine):
        for gpu in sorted({it.gpu for it in step.machines if gpu_refusal(made_for, it.gpu)}):
            alike = [it for it in step.machines if it.gpu == gpu]
            yield for_machines(alike, driver, step.goal.pin)


def choice_for(order: Order, goal: Goal) -> Choice:
    return choosing.last_choice(order, goal) or choosing.choose_anew(order, goal, in_batch=True)


def _oldest(machines: Sequence[Machine], driver: Version | None) -> Version | None:
    return min([*(it.driver for it in machines), *filter(None, [driver])], default=None)
