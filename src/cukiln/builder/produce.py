"""From an order to a build: the compiler, the variant, the parts and the budget."""

from dataclasses import replace
from typing import TYPE_CHECKING

from cukiln.builder import choosing
from cukiln.builder.order import MissError, Task, Terms
from cukiln.builder.routes import by_best_route
from cukiln.builder.source import Lookup
from cukiln.compiler.build import Build, Inputs
from cukiln.compiler.deadline import starting_now
from cukiln.compiler.refusals import ONLY_TEMPLATES, TEMPLATES_NEED_NVCC, WARNED_OF, NeedsNvccError
from cukiln.compiler.request import varied
from cukiln.errors import CompileError, ToolkitError, fix_lines
from cukiln.log import log, warn
from cukiln.toolchain.choose import Choice

if TYPE_CHECKING:
    from cukiln.builder.variants import Variant

_HITS_ONLY = Terms(cached_only=True)


def produce(task: Task) -> Build:
    build, reason, nvcc_fix = by_best_route(task, _with_its_compiler)
    if reason:
        build = replace(build, reason=f"{build.reason}\n{reason}")
    return _with_warnings(build, task, nvcc_fix) if build.diagnostics else build


def _with_warnings(build: Build, task: Task, nvcc_fix: str) -> Build:
    """Warns of kernels that the build lacks, on a hit too."""
    diagnostics = tuple(
        replace(it, fix=f"{it.fix}\n{nvcc_fix}") if it.cause == TEMPLATES_NEED_NVCC else it
        for it in build.diagnostics
    )
    for lack in diagnostics:
        is_expected = lack.cause == ONLY_TEMPLATES and task.terms.expects_templates
        if lack.cause in WARNED_OF and not (task.terms.quiet or is_expected):
            warn("\n  ".join([f"{lack.file}: {lack.message} [{lack.cause}]", *fix_lines(lack.fix)]))
    return replace(build, diagnostics=diagnostics)


def _with_its_compiler(task: Task) -> Build:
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
        choice = choosing.choose_anew(order, goal, in_batch=terms.in_batch)
    try:
        return _first_variant(task, choice)
    except (FileNotFoundError, PermissionError) as error:
        raise ToolkitError(
            f"{choice.toolkit} cannot be read",
            cause="compiler-unusable",
            evidence=str(error),
            fix=["reinstall that toolkit", "pin another with CUKILN_TOOLKIT"],
        ) from error


def _in_variant(task: Task, choice: Choice, variant: "Variant") -> tuple[Task, Choice]:
    sources = (varied(it, variant.defines, variant.options) for it in task.order.sources)
    order = task.order._replace(sources=tuple(sources))
    if choice.toolkit.nvcc and variant.options:  # which can name folders, or a host compiler
        known = task.terms.cached_only and choosing.last_choice(order, task.goal)
        choice = known or choosing.choose_anew(order, task.goal)
    return task._replace(order=order), choice


def _first_variant(task: Task, choice: Choice) -> Build:
    order = task.order
    if not order.variants:
        return _within_budget(task, choice, [Lookup(it, choice) for it in order.sources])
    from cukiln.builder.variants import fitting

    variants = fitting(order.variants, choice)[: None if order.fallback else 1]
    reasons: list[str] = []
    also_read: list[Inputs] = []  # an edit there could mend a variant that was passed over
    for variant in variants:
        log(f"variant {variant.name} fits {choice.target}")
        is_last = variant is variants[-1]
        own, tools = _in_variant(task, choice, variant)
        lookups = [Lookup(it, tools, remembers=not is_last) for it in own.order.sources]
        try:
            build = _within_budget(own, tools, lookups)
            break
        except CompileError as error:
            error.summary += f", as variant {variant.name}"
            wants_nvcc = isinstance(error, NeedsNvccError) and order.compiler == "auto"
            if is_last or wants_nvcc:
                error.evidence = "\n".join([error.evidence, *reasons])
                raise
            reasons.append(str(error))
            also_read += (it for lookup in lookups for it in lookup.inputs)
    for reason in reasons:
        warn(f"Using variant {variant.name} of {order.name}, as an earlier one failed.\n{reason}")
    return replace(build, variant=variant.name, _inputs=(*build._inputs, *also_read))


def _within_budget(task: Task, choice: Choice, lookups: list[Lookup]) -> Build:
    order, _, terms = task
    deadline = starting_now(terms.timeout, terms.cancelled)
    parts = [it.get(task, deadline) for it in lookups]
    if order.linkage:
        from cukiln.builder.link import linked

        build = linked(order, parts, choice, terms, deadline)
    else:
        (build,) = parts
    if order.budget:
        from cukiln.compiler.budgets import require_within

        require_within(order.budget, build, order.name)
    return build
