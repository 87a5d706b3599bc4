"""The arguments of `compile` and `jit`, checked and turned into the builder's terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from cukiln.api.settings import machine_of, pin_of, seconds_of
from cukiln.builder.order import Goal, Order, Task, Terms
from cukiln.compat.rules import Machine
from cukiln.compiler.request import Defines, Request, StrPath, make_request, strings_of, wrong
from cukiln.errors import DriverError, InputError, nearest
from cukiln.runtime import devices
from cukiln.runtime.driver import installed_version
from cukiln.targets.facts import Version, parse_driver
from cukiln.targets.target import parse_target

if TYPE_CHECKING:
    from cukiln.builder.variants import Variant
    from cukiln.compiler.budgets import Budget

Sources = StrPath | Sequence[StrPath | bytes]


class Settings(TypedDict, total=False):
    """`compile` says what each means."""

    defines: Defines | None
    include_dirs: Iterable[StrPath]
    options: Iterable[str]
    names: Iterable[str]
    debug: bool
    lineinfo: bool
    optimize: Literal["full", "quick", "tiered"]
    compiler: Literal["auto", "nvrtc", "nvcc"]
    lto: bool
    variants: "Iterable[Variant]"
    fallback: bool
    max_registers: int | None
    max_spill_bytes: int | None
    max_stack_bytes: int | None
    toolkit: StrPath | None
    timeout: float | None
    refresh: bool


_OF_A_REQUEST = frozenset({"defines", "include_dirs", "options", "names", "debug", "lineinfo"})
_OF_A_BUDGET = frozenset({"max_registers", "max_spill_bytes", "max_stack_bytes"})


def order_of(source: Sources, settings: Mapping[str, Any]) -> Order:
    if not Settings.__optional_keys__.issuperset(settings):
        name = min(settings.keys() - Settings.__optional_keys__)
        raise InputError(
            f"There is no argument {name!r}",
            cause="invalid-option",
            fix=nearest(name, Settings.__optional_keys__),
        )
    how = {name: it for name, it in settings.items() if name in _OF_A_REQUEST}
    how["compiler"] = _one_of("compiler", settings, "auto", "nvrtc", "nvcc")
    how["quick"] = _one_of("optimize", settings, "full", "quick", "tiered") != "full"
    if settings.get("lto") or isinstance(source, (list, tuple)):
        parts = source if isinstance(source, (list, tuple)) else [source]
        order = _to_link(parts, how, "lto" if settings.get("lto") else "relocatable")
    else:
        order = Order((make_request(source, **how),))  # type: ignore[arg-type]
    if how["quick"]:
        _refuse_unless_can_be_quick(order)
    if variants := settings.get("variants"):
        from cukiln.builder.variants import checked_variants

        order = order._replace(
            variants=checked_variants(variants), fallback=bool(settings.get("fallback"))
        )
    elif settings.get("fallback"):
        raise wrong("With fallback, variants", "a list of cukiln.Variant", variants)
    return order if _OF_A_BUDGET.isdisjoint(settings) else order._replace(budget=_budget(settings))


def terms_of(settings: Mapping[str, Any]) -> Terms:
    return Terms(seconds_of(settings.get("timeout")), bool(settings.get("refresh")))


def task_of(order: Order, target: object, driver: object, settings: Mapping[str, Any]) -> Task:
    """For a build that is not loaded here and now."""
    if settings.get("optimize") == "tiered":
        raise InputError(
            "Only jit can switch from a quick build to a full one",
            cause="invalid-option",
            fix='use optimize="quick" or "full"',
        )
    pin = pin_of(settings.get("toolkit"))
    named = None if driver is None else parse_driver(str(driver))
    if target is None:
        goal = Goal(_this_machine(named), pin)
    else:
        goal = Goal(parse_target(str(target)), pin, named or installed_version(), not named)
    return Task(order, goal, terms_of(settings))


def _one_of(name: str, settings: Mapping[str, Any], *allowed: str) -> str:
    value = settings.get(name, allowed[0])
    if value not in allowed:
        raise wrong(name, " or ".join(map(repr, allowed)), value)
    return str(value)


def _to_link(parts: Sequence[Any], how: dict[str, Any], linkage: str) -> Order:
    from cukiln.compiler.binaries import binary_of

    if not parts:
        raise wrong("source", "a source, or a list of at least one", parts)
    found = [binary_of(it, position) for position, it in enumerate(parts)]
    for name in ("include_dirs", "options", "names"):  # an iterator would serve only the first
        how[name] = tuple(strings_of(name, how.get(name, ())))
    texts = [it for it, binary in zip(parts, found, strict=True) if not binary]
    sources = [make_request(it, **how, linkage=linkage) for it in texts]
    if not sources and (unused := [it for it in sorted(_OF_A_REQUEST) if how.get(it)]):
        raise InputError(
            f"There is no C++ among the parts for {' or '.join(unused)} to act on",
            cause="invalid-option",
            fix="give them when you compile the parts",
        )
    return Order(_sharing_names(sources), tuple(filter(None, found)), linkage)


def _sharing_names(sources: Sequence[Request]) -> tuple[Request, ...]:
    """Each name goes to the first source that defines it, or else mentions it, or else is there."""
    from cukiln.binary.cxx import bare_name
    from cukiln.compiler.outline import Outline

    outlines = [Outline(it.source) for it in sources]

    def home(name: str) -> int:
        word = bare_name(name).strip("& ")
        ranks = [(bool(it.functions(word)), bool(it.first_mention(word))) for it in outlines]
        return ranks.index(max(ranks))

    homes = {name: home(name) for name in sources[0].names} if sources else {}
    return tuple(
        replace(it, names=tuple(name for name in homes if homes[name] == at))
        for at, it in enumerate(sources)
    )


def _refuse_unless_can_be_quick(order: Order) -> None:
    clashes = {
        "lto": order.linkage == "lto",
        "debug": any(it.debug for it in order.sources),
        "the option -Ofc": any(it.sets_speed for it in order.sources),
    }
    if clash := next((name for name, is_on in clashes.items() if is_on), None):
        raise InputError(
            f"A quick build cannot be combined with {clash}", cause="invalid-option", fix="keep one"
        )


def _budget(settings: Mapping[str, Any]) -> "Budget":
    limits = {name: settings[name] for name in _OF_A_BUDGET if settings.get(name) is not None}
    from cukiln.compiler.budgets import Budget

    return Budget(**{name: devices.whole_number(name, it) for name, it in limits.items()})


def _this_machine(driver: Version | None) -> Machine:
    try:
        machine = machine_of(devices.device())
    except DriverError as error:
        raise InputError(
            "No target was given, and there is no GPU to take one from",
            cause="invalid-target",
            evidence=error.summary,
            fix='name one: target="sm_90", or --target sm_90',
        ) from error
    return Machine(machine.gpu, driver or machine.driver)
