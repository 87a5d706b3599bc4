"""Says why a source would be compiled, and why it was the last time."""

from typing import NamedTuple

from cukiln.builder import choosing, history
from cukiln.builder.history import Change, Past
from cukiln.builder.miss import Miss
from cukiln.builder.order import Task
from cukiln.builder.routes import by_best_route
from cukiln.builder.source import Lookup
from cukiln.compiler.deadline import NO_DEADLINE


class Why(NamedTuple):
    """`changes` are since the `last` build, and `earlier` are those that led to that one.
    `doubt` is why the source is never cached."""

    cached: bool
    last: Past | None
    changes: list[Change]
    earlier: list[Change]
    doubt: str


def why(task: Task) -> Why:
    """It compiles nothing, so it knows that a source needs nvcc only from an earlier compile."""
    return by_best_route(task, _with_its_compiler)[0]


def _with_its_compiler(task: Task) -> Why:
    (request,) = task.order.sources
    lookup = Lookup(request, choosing.choose_anew(task.order, task.goal))
    miss = Miss(lookup, NO_DEADLINE)
    lookup.raise_remembered(miss.key)
    facts, past = miss.facts(), history.past_of(request.path)
    last = history.likest(past, facts)
    before = last and history.likest(past[past.index(last) + 1 :], last.facts)
    return Why(
        cached=lookup.store.read("entries", miss.key) is not None,
        last=last,
        changes=list(history.changes(last.facts, facts)) if last else [],
        earlier=list(history.changes(before.facts, last.facts)) if last and before else [],
        doubt=miss.doubt,
    )
