"""From an order to a build: the compiler, the variant, the parts and the budget."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from cukiln.builder import choosing
from cukiln.builder.order import MissError, Task, Terms
from cukiln.builder.source import Lookup
from cukiln.compiler.build import Build
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.request import varied
from cukiln.errors import CompileError, ToolkitError
from cukiln.log import log, warn
from cukiln.toolchain.choose import Choice

if TYPE_CHECKING:
    from cukiln.builder.variants import Variant

_HITS_ONLY = Terms(cached_only=True)


def produce(task: Task) -> Build:
    order, goal, terms = task
    choice = choosing.last_choice(order, goal)
    if choice and not terms.in_batch and not terms.refresh:
        try:
            return _first_variant(Task(order, goal, _HITS_ONLY), choice)
        except MissError:
            if terms.cached_only:
                raise
        except OSError:
            log(f"{choice.toolkit} has changed")
    if not (choice and terms.in_batch):
        choice = choosing.choose_anew(order, goal)
    try:
        return _first_variant(task, choice)
    except (FileNotFoundError, PermissionError) as error:
        raise ToolkitError(
            f"{choice.toolkit} cannot be read",
            cause="compiler-unusable",
            evidence=str(error),
            fix=["reinstall that toolkit", "pin another with CUKILN_TOOLKIT"],
        ) from error


def _in_variant(task: Task, variant: "Variant") -> Task:
    sources = (varied(it, variant.defines, variant.options) for it in task.order.sources)
    return task._replace(order=task.order._replace(sources=tuple(sources)))


def _first_variant(task: Task, choice: Choice) -> Build:
    order = task.order
    if not order.variants:
        return _within_budget(task, choice, remembers=False)
    from cukiln.builder.variants import fitting

    variants = fitting(order.variants, choice)[: None if order.fallback else 1]
    passed_over: list[str] = []
    for variant in variants:
        log(f"variant {variant.name} fits {choice.target}")
        is_last = variant is variants[-1]
        try:
            build = _within_budget(_in_variant(task, variant), choice, remembers=not is_last)
            break
        except CompileError as error:
            error.summary += f", as variant {variant.name}"
            if is_last:
                error.evidence = "\n".join([error.evidence, *passed_over])
                raise
            passed_over.append(str(error))
    for reason in passed_over:
        warn(
            f"Using variant {variant.name} of {order.name}, since an earlier one failed.\n{reason}"
        )
    return replace(build, variant=variant.name)


def _within_budget(task: Task, choice: Choice, *, remembers: bool) -> Build:
    order, _, terms = task
    deadline = Deadline(terms.timeout, time.monotonic(), terms.cancelled)
    parts = [Lookup(it, choice, remembers=remembers).get(task, deadline) for it in order.sources]
    if order.linkage:
        from cukiln.builder.link import linked

        build = linked(order, parts, choice, terms, deadline)
    else:
        (build,) = parts
    if order.budget:
        from cukiln.compiler.budgets import require_within

        require_within(order.budget, build, order.name)
    return build
