"""Chooses the kernel for a call, among all the templates and overloads that have one name."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import repeat

from cukiln.binary.signature import KernelInfo
from cukiln.errors import CompileError, Error, NotFoundError
from cukiln.loader.templates import problems, ranking
from cukiln.loader.templates.arguments import (
    TemplateArgument,
    argument_from,
    by_position,
    is_spelt_by,
    spelling,
)
from cukiln.loader.templates.calls import Call
from cukiln.loader.templates.candidates import Candidate
from cukiln.loader.templates.deduction import ConflictError, axes_that_matter, deduce, items_for
from cukiln.loader.templates.instances import Instance, Instances
from cukiln.runtime.launch.kernel import Kernel

_Rank = tuple[float, ...]  # the cost of a call's conversions, and then what breaks a tie


class OverloadSet:
    """The templates and kernels of one name, with the template arguments that were given for them.

    Attributes:
        name: Their qualified name.
        first_choice: The kernel that the user asked to be built, if the name matches just that one.
            It takes every call that it can.
    """

    def __init__(self, instances: Instances, name: str, texts: Sequence[str] | None) -> None:
        """`texts` are the arguments in `name<...>`, or None if it has no brackets."""
        self.instances, self.name = instances, name
        self.first_choice: Instance | None = None
        self._texts, self._by_name = texts, dict[str, object]()
        self._templates = instances.templates_named(name)
        pairs = ((template, by_position(template, texts or ())) for template in self._templates)
        self.candidates = [
            Candidate(template, given) for template, given in pairs if given is not None
        ]

    def __str__(self) -> str:
        """The Python that gives this set."""
        brackets = "" if self._texts is None else f"<{', '.join(self._texts)}>"
        return f'module["{self.name}{brackets}"]{problems.specialize_call(self._by_name)}'

    def specialize(self, values: Mapping[str, object]) -> "OverloadSet":
        """Returns the set with more template arguments, by their parameters' names."""
        type_names = self.instances.source.type_names
        given = {name: argument_from(name, value, type_names) for name, value in values.items()}
        problems.require_parameters(self.name, given, [each.template for each in self.candidates])
        narrower = copy.copy(self)
        narrower.first_choice, narrower._by_name = None, {**self._by_name, **values}
        narrower.candidates = [
            Candidate(template, {**bindings, **given})
            for template, bindings in self.candidates
            if given.keys() <= {parameter.name for parameter in template.parameters}
        ]
        return narrower

    @property
    def has_choice(self) -> bool:
        """Whether there is more to this name than one kernel, or than none."""
        if self.candidates:
            return self.instances.can_compile or bool(self._held())
        return len(self._held()) > (self._texts is None)

    @property
    def is_decided(self) -> bool:
        """Whether no call could change which kernel this is."""
        if not self.candidates:
            return len(self._held()) == 1
        first, *others = self.candidates
        return not (others or first.missing or first.deducible)

    @property
    def is_complete(self) -> bool:
        """Whether every template argument has been given, so that no default applies either."""
        return self.is_decided and not self.candidates[0].unbound

    @cached_property
    def axes_that_matter(self) -> int | None:
        """How many of an array's last axes can decide the choice. None if no shape can."""
        overloads = [[item.type for item in each.info.parameters] for each in self._namesakes()]
        overloads += ([item.type for item in each.template.items] for each in self.candidates)
        members = (item.type for struct in self.instances.source.structs for item in struct.items)
        return axes_that_matter(overloads, members)

    def declarations(self) -> tuple[list[KernelInfo], list[Candidate]]:
        """Returns the compiled kernels and the templates that a call could choose from.

        Raises if no call could choose any, since a template argument has to be given.
        """
        held = [instance.info for instance in self._held()]
        usable = [each for each in self.candidates if {*each.missing} <= {*each.deducible}]
        if not held and not usable:
            raise self._failure(None, self.candidates)
        return held, usable

    def sample_of(self, candidate: Candidate) -> KernelInfo | None:
        """Returns some instantiation of the template, to show what its text means. Or else None."""
        if held := next(filter(candidate.allows, self._namesakes()), None):
            return held.info
        template, bindings = candidate
        examples = {
            parameter.name: TemplateArgument(parameter.example or "float")
            for parameter in template.parameters
            if parameter.name in candidate.missing
        }
        example = Candidate(template, {**bindings, **examples})
        with suppress(CompileError, NotFoundError):
            if self.instances.can_compile:
                return self.instances.describe(*self._naming(example))
        return None

    def resolve(self, call: Call | None) -> Kernel:
        """Returns the kernel for a call. With no call, it is the one that needs no deduction."""
        if self.first_choice and _fits(self.first_choice, call):
            return self.first_choice.load()
        candidates, conflicts = self._deduce(call)
        complete = [candidate for candidate in candidates if not candidate.missing]
        kernel = self._best_instantiation(complete, call)
        return kernel or self._best_compiled(candidates, conflicts, call)

    def _deduce(self, call: Call | None) -> tuple[list[Candidate], list[ConflictError]]:
        """Returns each template that takes so many arguments, with what the call says of it."""
        if not call:
            return self.candidates, []
        candidates, conflicts = [], []
        for template, given in self.candidates:
            if (items := items_for(template, call)) is not None:
                try:
                    bindings = deduce(template, given, items, self.instances.source)
                    candidates.append(Candidate(template, bindings))
                except ConflictError as conflict:
                    conflicts.append(conflict)
        return candidates, conflicts

    def _best_instantiation(self, candidates: list[Candidate], call: Call | None) -> Kernel | None:
        """Returns the best instantiation of the candidates, unless a plain overload is as good.

        Only the compiler knows a candidate's real parameters, and whether an `#if` or `enable_if`
        rules it out. So they are compiled, the most promising first, until no other could win.
        """
        plain = [each for each in self._held() if not each.spellings]
        # A sole candidate is not ranked: its launch says best what is wrong with the arguments.
        contest = call if plain or len(self.candidates) > 1 else None

        def promise(candidate: Candidate) -> _Rank:
            return (candidate.lowest_cost(contest), *candidate.generality) if contest else (0,)

        # The shorter tuple is the lower, so a plain overload wins a tie.
        costs = (_cost(each.info, contest) for each in plain if contest)
        to_beat: _Rank = (min(costs, default=ranking.NO_FIT),)
        best: list[Kernel] = []
        refusals = []
        for candidate in sorted(candidates, key=promise):
            if promise(candidate) > to_beat:
                break
            try:
                kernel = self._instantiate(candidate, call)
            except NotFoundError as refusal:
                refusals.append(refusal)
                continue
            if kernel and kernel not in best:
                cost = _cost(kernel.info, contest)
                rank = (cost, *candidate.generality, _consts(kernel.info)) if contest else (0,)
                if rank <= to_beat:
                    best, to_beat = [*best, kernel] if rank == to_beat else [kernel], rank
        if len(best) > 1:
            raise problems.ambiguity_error(self.name, call, [kernel.info for kernel in best])
        if refusals and not best and not plain:
            raise refusals[0]
        return next(iter(best), None)

    def _instantiate(self, candidate: Candidate, call: Call | None) -> Kernel | None:
        """Returns the module's own instantiation, or compiles it if there is a source."""
        held = list(filter(candidate.names, self._namesakes()))
        is_overloaded = len(self._templates) > 1
        if self.instances.can_compile and (is_overloaded or not held):
            return self.instances.compile(*self._naming(candidate))
        # Which of several templates an instance is of, only its parameters tell.
        fitting = _best_of(held, call) or ([] if is_overloaded else held)
        return fitting[0].load() if fitting else None

    def _naming(self, candidate: Candidate) -> tuple[str, str, str | None]:
        """Returns the template, the instantiation, and its parameters if overloads need those."""
        parameters = ", ".join(candidate.parameter_types) if len(self._templates) > 1 else None
        return self.name, spelling(*candidate), parameters

    def _best_compiled(
        self, candidates: Sequence[Candidate], conflicts: Sequence[ConflictError], call: Call | None
    ) -> Kernel:
        """Returns a kernel that exists already, where no candidate gave one. Or else raises.

        That is a plain overload, a bundle's kernel, or one with an argument that nothing decides.
        """
        held = self._held()
        is_undeduced = bool(candidates) and all(candidate.missing for candidate in candidates)
        best = _best_of(held, call)
        if len(best) == 1:
            return best[0].load()
        if best and is_undeduced:
            choices = [instance.info.name for instance in best]
            raise problems.not_deduced_error(str(self), call, candidates[0], choices)
        if best:
            raise problems.ambiguity_error(self.name, call, [instance.info for instance in best])
        if conflicts:
            raise problems.conflict_error(str(self), conflicts[0])
        if len(held) == 1 and (not candidates or (is_undeduced and len(self._namesakes()) == 1)):
            return held[0].load()  # whose launch says best what is wrong with the arguments
        raise self._failure(call, candidates)

    def _failure(self, call: Call | None, candidates: Sequence[Candidate]) -> Error:
        """Returns the error for a call that no kernel takes."""
        built = [each.info for each in self._namesakes()]
        wanted = [spelling(*candidate) for candidate in candidates if not candidate.missing]
        if not self.instances.can_compile and any("<" in info.name for info in built):
            return problems.not_held_error(self.name, call, built, wanted)
        if candidates and not wanted:
            return problems.not_deduced_error(str(self), call, candidates[0], ())
        declared = [str(candidate.template) for candidate in self.candidates]
        plain = [info.signature for info in built if "<" not in info.name]
        return problems.no_overload_error(self.name, call, [*plain, *declared])

    def _namesakes(self) -> list[Instance]:
        """Returns the kernels of this name that the module was built with."""
        return [each for each in self.instances.built() if each.function == self.name]

    def _held(self) -> list[Instance]:
        """Returns those of the `_namesakes` that have the given template arguments."""
        agreeing = filter(self._agrees, self._namesakes())
        return list({each.info.symbol: each for each in agreeing}.values())  # one may have two keys

    def _agrees(self, instance: Instance) -> bool:
        if not instance.spellings:
            return self._texts is None and not self._by_name
        if self._templates:
            return any(candidate.allows(instance) for candidate in self.candidates)
        given = list(map(TemplateArgument, self._texts or ()))
        return any(
            len(given) <= len(texts) and all(map(is_spelt_by, given, texts, repeat(self.name)))
            for texts in instance.spellings
        )


def _fits(instance: Instance, call: Call | None) -> bool:
    return _cost(instance.info, call) < ranking.NO_FIT


def _best_of(instances: Sequence[Instance], call: Call | None) -> list[Instance]:
    """Of two that fit alike, C++ prefers one that is no template, and then one with less const."""
    if not call:
        return list(instances)
    return ranking.cheapest(
        instances, lambda each: (_cost(each.info, call), bool(each.spellings), _consts(each.info))
    )


def _cost(kernel: KernelInfo, call: Call | None) -> float:
    return ranking.cost_of_call(kernel.parameters, call) if call else ranking.EXACT


def _consts(kernel: KernelInfo) -> int:
    return sum(parameter.const for parameter in kernel.parameters)
