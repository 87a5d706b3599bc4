"""An operator's definition: the role of each kernel parameter, and the rules that go with it."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from cukiln.binary.signature import DTYPE_SIZES
from cukiln.errors import nearest
from cukiln.loader.templates.kernel import kernel_for
from cukiln.operators.choices import Chooser
from cukiln.operators.gradients import Backward
from cukiln.operators.parameters import array_dtype, common_declaration, declaration_of, items_of
from cukiln.operators.rules import Rule, definition_error
from cukiln.runtime.arguments.keywords import python_name
from cukiln.runtime.launch.kernel import Kernel

Rules = Mapping[str, Any]
Names = Iterable[str]

UNKNOWN = object()  # the value of a rule that was not run

_EXAMPLES = {"SymInt": 0, "SymFloat": 0.0, "SymBool": False}  # a number for each kind of symbol
_OPTIONS = inspect.signature(Kernel.configure).parameters
SETTINGS = [option for option in _OPTIONS if option not in ("self", "stream", "ordered")]


class Definition:
    """What `function` or `custom_op` was given, once it has been checked.

    The *values* of a call are a list with an item for each of `names`.

    Attributes:
        parameters: The kernel's parameters, by name and in its own order.
        names: The same names: the inputs first, and then the others as their rules are run.
        inputs: The parameters that the caller passes.
        arrays: Those of the inputs that are arrays.
        numbers: The other inputs.
        deduced: The parameters whose dtype each call decides.
        mutated: Those of the arrays that the kernel writes.
        outputs: The arrays that are allocated and returned.
        scratch: The arrays that are allocated, and not returned.
        allocated: The outputs, and then the scratch arrays.
        zeroed: Those of the allocated arrays that start as zeros.
        rules: The rule for each parameter that is not an input.
        settings: The rule for each argument of `Kernel.configure`.
        tuned: What chooses the kernel and the settings instead, for a tuned kernel.
    """

    def __init__(
        self,
        name: str,
        kernel: Kernel,
        settings: Rules,
        *,
        derived: Rules | None,
        outputs: Rules | None,
        scratch: Rules | None = None,
        zeroed: Names = (),
        mutates: Names | None,
        backward: Callable[..., Any] | None,
        tuned: Chooser | None = None,
    ) -> None:
        self.name, self.kernel, self.tuned = name, kernel, tuned
        if not isinstance(kernel, Kernel):
            evidence = f"A {type(kernel).__name__} is no kernel."
            raise definition_error(name, evidence, 'pass module["name"]')
        derived = self._by_name("derived", derived)
        outputs, scratch = self._by_name("outputs", outputs), self._by_name("scratch", scratch)
        definitions = {**derived, **outputs, **scratch}
        kernels = tuned.examples() if tuned else [kernel]
        self.signature, self.parameters = common_declaration(
            [declaration_of(name, each, definitions) for each in kernels]
        )

        self._chosen("derived", derived, self.parameters)
        arrays = [key for key, parameter in self.parameters.items() if parameter.is_array]
        self.outputs = self._chosen("outputs", outputs, {*arrays} - {*derived})
        unclaimed = {*arrays} - {*derived, *outputs}
        self.scratch = self._chosen("scratch", scratch, unclaimed)
        self.allocated = self.outputs + self.scratch
        self.zeroed = self._chosen("zeroed", zeroed, self.allocated)
        self.inputs = [key for key in self.parameters if key not in definitions]
        self.arrays = [key for key in self.inputs if key in arrays]
        self.numbers = [key for key in self.inputs if key not in arrays]
        self.deduced = [key for key, parameter in self.parameters.items() if not parameter.dtype]
        writable = [key for key in self.arrays if not self.parameters[key].is_const]
        self.mutated = self._chosen(
            "mutates", writable if mutates is None else mutates, self.arrays
        )
        self._chosen("a setting", settings, SETTINGS)
        self._check_roles(has_backward=backward is not None)

        # Each rule can use the inputs, and what the rules before it gave.
        self.names, self.rules = list(self.inputs), dict[str, Rule]()
        make_error = partial(definition_error, name)
        for key, rule in definitions.items():
            self.rules[key] = Rule(make_error, key, rule, self.names)
            self.names.append(key)
        self.settings = {
            key: Rule(make_error, key, rule, self.names) for key, rule in settings.items()
        }
        self.backward = Backward(name, backward, self.inputs, self.arrays, self.outputs)

    def _by_name(self, what: str, rules: object) -> dict[str, Any]:
        if rules is not None and not isinstance(rules, Mapping):
            raise definition_error(
                self.name, f"Its {what}= is no dict.", 'write {"y": lambda x: ...}'
            )
        return {python_name(key): rule for key, rule in (rules or {}).items()}

    def _chosen(self, what: str, names: Names, choices: Collection[str]) -> list[str]:
        """Returns the names, each of which must be among the choices. One may be given alone."""
        if not isinstance(names, Iterable):
            raise definition_error(self.name, f"Its {what}= is no list of names.", 'write ["y"]')
        chosen = list(dict.fromkeys(map(python_name, [names] if isinstance(names, str) else names)))
        for name in chosen:
            if name not in choices:
                evidence = f"{name!r} cannot be named as {what}.\n{self.signature}"
                raise definition_error(self.name, evidence, nearest(name, choices))
        return chosen

    def _check_roles(self, *, has_backward: bool) -> None:
        if not self.outputs and not self.mutated:
            evidence = "It has no output and mutates nothing, so a compiler would drop it."
            raise definition_error(
                self.name, evidence, "name what it writes in outputs= or mutates="
            )
        if self.mutated and has_backward:
            raise definition_error(
                self.name,
                f"There can be no backward for an operator that mutates {self.mutated[0]}.",
                "declare it const, or leave it out of mutates=, if it is only read",
                "write the result to an output",
            )
        for key in self.numbers:
            if (parameter := self.parameters[key]).dtype not in ("", *DTYPE_SIZES):
                evidence = f"An operator cannot take {parameter.text}."
                raise definition_error(self.name, evidence, f'make it in derived={{"{key}": ...}}')

    def positions_of(self, names: Names) -> list[int]:
        """Returns where those parameters are among a call's values."""
        return [self.names.index(name) for name in names]

    def in_kernel_order(self, values: Sequence[object]) -> list[object]:
        return [values[position] for position in self.positions_of(self.parameters)]

    @property
    def needed_for_outputs(self) -> set[str]:
        """The parameters that the outputs' shapes and dtypes may depend on.

        Tracing must run no other rule, since one may want a real number where it has a symbol.
        """
        needed = set(self.outputs)
        if not needed.isdisjoint(self.deduced):
            needed.update(self.deduced)
        for key, rule in reversed(self.rules.items()):
            needed.update(rule.needs if key in needed else ())
        return needed

    def dtype_of(self, array: str, values: Sequence[object]) -> str:
        """Returns the dtype that the kernel wants for an array, or "" if it takes several.

        A template is instantiated for the values, in which each array is an `ArrayLayout`.
        """
        if not (dtype := self.parameters[array].dtype):
            examples = [_EXAMPLES.get(type(value).__name__, value) for value in values]
            arguments = self.in_kernel_order(examples)
            kernel = self.tuned.example_for(arguments) if self.tuned else self.kernel
            parameters = kernel_for(kernel, arguments).info.parameters
            dtype = items_of(parameters[list(self.parameters).index(array)]).dtype
        return array_dtype(dtype)


def is_empty(grid: Any) -> bool:
    """Tells whether there is nothing to launch, as for an empty array."""
    return bool(grid == 0) or (isinstance(grid, (tuple, list)) and 0 in grid)
