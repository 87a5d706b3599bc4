"""What the builder is asked for: which code, to run where, and on what terms."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from cukiln.compat.rules import Machine
from cukiln.compiler.request import Request
from cukiln.targets.facts import Version
from cukiln.targets.target import Target

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from threading import Event

    from cukiln.builder.variants import Variant
    from cukiln.compiler.binaries import Binary
    from cukiln.compiler.budgets import Budget


class Order(NamedTuple):
    """One source, or the parts of a module. With `linkage`, as in a Request, they are linked.

    One for nvcc `is_optional` if NVRTC can stand in when a host library's header is missing.
    """

    sources: tuple[Request, ...]
    binaries: "tuple[Binary, ...]" = ()
    linkage: str = ""
    variants: "tuple[Variant, ...]" = ()
    fallback: bool = False
    budget: "Budget | None" = None
    is_optional: bool = False

    @property
    def compiler(self) -> str:
        return self.sources[0].compiler if self.sources else "nvrtc"

    @property
    def name(self) -> str:
        return " + ".join([*(it.name for it in self.sources), *(it.name for it in self.binaries)])

    @property
    def quick(self) -> bool:
        return bool(self.sources) and self.sources[0].quick

    def with_each(self, **changes: object) -> "Order":
        """With fields of every source's Request changed."""
        sources = (replace(it, **changes) for it in self.sources)  # type: ignore[arg-type]
        return self._replace(sources=tuple(sources))


class Goal(NamedTuple):
    """`driver` must accept the code for a target. If it `is_only_local`, and no compiler suits it,
    the code is taken to be for another machine. `pin` is as `CUKILN_TOOLKIT`. Code that
    `travels` comes from CUDA 12 where it can, since the most drivers read that."""

    where: Target | Machine
    pin: str = ""
    driver: Version | None = None
    is_only_local: bool = False
    travels: bool = False

    def __str__(self) -> str:
        return str(self.where) if isinstance(self.where, Target) else f"sm_{self.where.gpu}"


class Terms(NamedTuple):
    """`timeout` is for each variant. With `cached_only`, a miss raises MissError.

    `in_batch` says that the compiler has just been chosen, for the whole batch. One that
    `expects_templates` is not warned of a build that has nothing else.
    """

    timeout: float | None = None
    refresh: bool = False
    cached_only: bool = False
    in_batch: bool = False
    quiet: bool = False
    expects_templates: bool = False
    cancelled: "Event | None" = None
    executor: "Executor | None" = None


class Task(NamedTuple):
    order: Order
    goal: Goal
    terms: Terms = Terms()

    def on(self, **terms: object) -> "Task":
        return self._replace(terms=self.terms._replace(**terms))  # type: ignore[arg-type]


class MissError(Exception):
    """It is not in the cache. This never reaches a user."""
