"""Chooses among the winners that a bundle was built from. It never compiles, and never searches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cukiln.errors import TuningError, listed
from cukiln.loader.module import Module
from cukiln.log import warn
from cukiln.operators.choices import CallSite, Choice, Chooser
from cukiln.operators.definition import is_empty
from cukiln.operators.parameters import declaration_of
from cukiln.runtime.driver.devices import Device, context_of, relaxed_capture
from cukiln.runtime.launch.kernel import Kernel
from cukiln.targets.target import parse_target
from cukiln.tuning.calls import Key, array_types, arrays_in, nearest_to, outline_of, with_tuples
from cukiln.tuning.variables import Configured, VariableValues
from cukiln.winners.expressions import Expression
from cukiln.winners.file import Winner, WinnersFile

_MOST_LISTED = 20
_TUNE_AGAIN = "save the winners to the same file, and build the bundle again"


class ShippedWinners(Chooser):
    """One kernel's winners on one GPU. `load` gives the bundle's module for some defines."""

    def __init__(
        self,
        tuned: WinnersFile,
        load: Callable[[Mapping[str, Any]], Module],
        device: Device,
        nearest: bool,
    ) -> None:
        self._name, self._load, self._device, self._nearest = tuned.kernel, load, device, nearest
        gpu = self._gpu_among(tuned.winners)
        # The newest rule for the key is the one in force, so the outdated go last.
        own = (winner for winner in tuned.winners if winner.gpu == gpu)
        self._winners = sorted(own, key=lambda winner: winner.outdated)
        self._modules: dict[str, Module] = {}  # by the defines' text
        self.records: dict[Key, Any] = {}  # none, since no search is made
        self.example = self._example_of(self._winners[0])
        self.variables = VariableValues(self._module_of(self._winners[0]))
        self._parameters = list(declaration_of(self._name, self.example, ()).parameters)
        texts = {
            text for each in self._winners for text in (each.key, each.where, *each.launch.values())
        }
        self._rules = {text: Expression(text) for text in texts}
        self.needs = {name for rule in self._rules.values() for name in rule.names}

    def choose(self, arguments: Sequence[object], site: CallSite) -> Choice:
        outline = dict(zip(self._parameters, map(outline_of, arguments), strict=True))
        arrays = array_types(self._parameters, list(outline.values()))
        if not (alike := [winner for winner in self._winners if winner.arrays == dict(arrays)]):
            raise self._not_tuned(f"The call has {', '.join(map(': '.join, arrays))}.", False)
        key = Key(arrays, self._rules[alike[0].key](outline))
        winner = next((each for each in alike if with_tuples(each.key_value) == key.value), None)
        has_no_items = any(getattr(value, "size", value) == 0 for value in outline.values())
        if not winner and has_no_items and is_empty(self._rules[alike[0].launch["grid"]](outline)):
            winner = alike[0]
        winner = winner or self._nearest_winner(key, alike, outline)
        with relaxed_capture(context_of(self._device)):
            kernel = self.variables.kernel_to_use(self._configured(winner), arguments)
        return Choice(
            kernel, {name: self._rules[text](outline) for name, text in winner.launch.items()}
        )

    def examples(self) -> list[Kernel]:
        """A module has only the instantiations that won with its defines."""
        by_arrays = {repr(winner.arrays): winner for winner in self._winners}
        return list(dict.fromkeys(map(self._example_of, by_arrays.values())))

    def example_for(self, arguments: Sequence[object]) -> Kernel:
        """A bundle has only the instantiations that won, so one must have these arrays' dtypes."""
        known = [
            (name, layout)
            for name, layout in arrays_in(self._parameters, arguments)
            if layout.dtype
        ]
        for winner in self._winners:
            if all(
                winner.arrays.get(name, "").startswith(f"{layout.dtype}[") for name, layout in known
            ):
                return self._configured(winner).kernel
        raise self._not_tuned(
            f"The call has {listed(f'{name}: {layout}' for name, layout in known)}.", False
        )

    def _example_of(self, winner: Winner) -> Kernel:
        """The bare name of a template stands for all its instantiations in the winner's module."""
        function = self._name.partition("<")[0] if winner.instantiation else self._name
        return self._module_of(winner)[function]

    def _module_of(self, winner: Winner) -> Module:
        if (text := repr(winner.defines)) not in self._modules:
            self._modules[text] = self._load(winner.defines)
        return self._modules[text]

    def _configured(self, winner: Winner) -> Configured:
        module = self._module_of(winner)
        return Configured(module, module[winner.instantiation or self._name])

    def _gpu_among(self, winners: Sequence[Winner]) -> str:
        """Returns this GPU's model, or if the user allows it, that of the nearest architecture."""
        own, sm = self._device.name, context_of(self._device).sm
        distances = {each.gpu: abs(parse_target(each.target).number - sm) for each in winners}
        if own in distances:
            return own
        if not self._nearest:
            raise TuningError(
                f"{self._name} has not been tuned for {own}",
                cause="not-tuned",
                evidence=f"It has winners for {listed(distances)}.",
                fix=[
                    "pass nearest=True to load, to use another GPU's winners",
                    f"tune it on this GPU, {_TUNE_AGAIN}",
                ],
            )
        other = min(distances, key=distances.__getitem__)
        warn(f"{self._name} has not been tuned for {own}, so the winners for {other} are used.")
        return other

    def _nearest_winner(
        self, key: Key, alike: Sequence[Winner], outline: Mapping[str, object]
    ) -> Winner:
        allowed = (winner for winner in alike if self._rules[winner.where](outline))
        found = nearest_to(
            key, ((key._replace(value=with_tuples(each.key_value)), each) for each in allowed)
        )
        if not (found and self._nearest):
            raise self._not_tuned(f"The call has {key}.", bool(found))
        warn(
            f"{self._name} has no winner for key {key.value!r}, "
            f"so the one for {found[0].value!r} is used."
        )
        return found[1]

    def _not_tuned(self, evidence: str, has_nearest: bool) -> TuningError:
        known = [
            f"  {Key(tuple(each.arrays.items()), with_tuples(each.key_value))}"
            for each in self._winners
        ]
        return TuningError(
            f"The bundle has no winner of {self._name} for this call",
            cause="not-tuned",
            evidence="\n".join([evidence, "It has winners for:", *known[:_MOST_LISTED]]),
            fix=[
                *["pass nearest=True to load, to use the winner of a similar key"] * has_nearest,
                f"tune such a call, {_TUNE_AGAIN}",
            ],
        )
