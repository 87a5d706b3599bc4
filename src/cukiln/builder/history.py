"""What went into a source's last builds, in words, so that `cache why` can name what changed."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cukiln.builder.order import Goal
from cukiln.builder.source import Lookup
from cukiln.cache.store import default_store, digest
from cukiln.compat.rules import Machine
from cukiln.compiler.files import Survey
from cukiln.compiler.request import Request
from cukiln.targets.facts import Version
from cukiln.targets.target import parse_target

_LENGTH = 32
_OPAQUE = "source", "header", "system headers"  # whose values are fingerprints


class Past(NamedTuple):
    """`settings` and `aim` are enough to ask for that build again."""

    time: float
    facts: Mapping[str, str]
    settings: Mapping[str, Any]
    aim: Mapping[str, Any]

    @property
    def target(self) -> str:
        return self.facts["target:"]

    def goal(self, pin: str) -> Goal:
        """`pin` is the environment's, and stands unless that build was given its own."""
        target, driver = parse_target(self.target), self.aim["driver"]
        driver = driver and Version.parse(driver)
        where = Machine(self.aim["gpu"], driver) if self.aim["gpu"] else target
        return Goal(where, self.aim["pin"] or pin, driver, *self.aim["flags"])


class Change(NamedTuple):
    """`before` or `after` is None where it was absent."""

    kind: str
    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        subject = f"{self.kind} {self.name}".rstrip()
        is_told = self.kind not in _OPAQUE and (self.before or self.after)
        if self.before is None or self.after is None:
            value = f" ({self.before or self.after})" if is_told else ""
            return f"{subject}{value} is {'new' if self.before is None else 'gone'}"
        return f"{subject} changed" + (f" from {self.before} to {self.after}" if is_told else "")


def facts_of(lookup: Lookup, survey: Survey, system_headers: str) -> dict[str, str]:
    """By kind and name, with a colon between."""
    request, toolkit = lookup.request, lookup.choice.toolkit
    switches = {"debug": request.debug, "lineinfo": request.lineinfo, "quick": request.quick}
    facts = {
        f"source:{request.path}": hashlib.sha256(request.source).hexdigest(),
        **{f"header:{survey.path(it)}": survey.states[it] for it in survey.texts},
        **{f"define:{name}": value for name, value in request.defines},
        **{f"option:{it}": "" for it in request.options},
        **{f"option:--pre-include={it}": "" for it in request.pre_includes},
        **{f"option:{name}": "" for name, is_on in switches.items() if is_on},
        **{f"include folder:{it}": "" for it in request.roots[1:]},
        **{f"name:{it}": "" for it in request.names},
        **{f"variable:{name}": value for name, value in toolkit.environment},
        "target:": str(lookup.choice.target),
        "compiler:": f"{toolkit.compiler} {toolkit.version} ({lookup.compiler[:8]})",
    }
    optional = {
        "host compiler:": toolkit.host_compiler,
        "system headers:": system_headers,
        "linkage:": request.linkage,
    }
    return facts | {key: it for key, it in optional.items() if it}


def record(request: Request, goal: Goal, facts: Mapping[str, str]) -> None:
    machine = goal.where if isinstance(goal.where, Machine) else None
    driver = machine.driver if machine else goal.driver
    aim = {
        "gpu": machine and machine.gpu,
        "driver": driver and str(driver),
        "pin": "" if goal.pin == os.environ.get("CUKILN_TOOLKIT", "").strip() else goal.pin,
        "linkage": request.linkage,
        "flags": (goal.is_only_local, goal.travels),
    }
    settings = {
        "defines": dict(request.defines),
        "include_dirs": request.roots[1:],
        "options": [*request.options, *(f"--pre-include={it}" for it in request.pre_includes)],
        "names": request.names,
        "debug": request.debug,
        "lineinfo": request.lineinfo,
        "optimize": "quick" if request.quick else "full",
        "compiler": request.compiler,
    }
    builds = [Past(time.time(), facts, settings, aim), *past_of(request.path)][:_LENGTH]
    default_store().write("history", digest(request.path), {"json": json.dumps(builds).encode()})


def past_of(path: str) -> list[Past]:
    """The newest first."""
    found = default_store().read("history", digest(path))
    return [Past(*it) for it in json.loads(found["json"])] if found else []


def likest(past: Sequence[Past], facts: Mapping[str, str]) -> Past | None:
    """The newest with that target and those defines, or else with that target, or else of all."""

    def likeness(it: Past) -> tuple[bool, bool]:
        kinds = {change.kind for change in changes(it.facts, facts)}
        return "target" not in kinds, "define" not in kinds

    return max(past, key=likeness, default=None)


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Change]:
    for key in {**after, **before}:
        if before.get(key) != after.get(key):
            kind, _, name = key.partition(":")
            yield Change(kind, name, before.get(key), after.get(key))
