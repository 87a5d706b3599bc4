"""Works out a call of a `function` from the shapes, dtypes and numbers that it is given."""

from collections.abc import Callable, Collection, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from cukiln.errors import ArgumentError
from cukiln.loader.templates.kernel import kernel_for
from cukiln.memo import remember
from cukiln.operators.choices import CallSite, Choice
from cukiln.operators.definition import UNKNOWN, Definition, is_empty
from cukiln.operators.inputs import array_positions, no_array_error
from cukiln.operators.parameters import array_dtype
from cukiln.operators.rules import definition_error
from cukiln.operators.unrolling import Run, Unroller
from cukiln.runtime.arguments.layouts import ArrayLayout, DType, dtype_name, layout_of_array
from cukiln.runtime.launch.kernel import Kernel
from cukiln.runtime.native.launcher import Launch


class Plan(NamedTuple):
    """All that the rules decide.

    Attributes:
        kernel: The kernel that the types have chosen.
        derived: The derived parameters' values.
        allocated: The layout of each output and scratch array, by name.
        settings: The arguments of `Kernel.configure`.
        launch: The kernel with those settings, or None if the grid is empty.
        is_final: As in `Choice`.
    """

    kernel: Kernel
    derived: tuple[object, ...]
    allocated: dict[str, ArrayLayout]
    settings: dict[str, Any]
    launch: Launch | None
    is_final: bool


def plan_finder(definition: Definition, prepare: Callable[[Plan], object]) -> Run:
    """Returns a function of a call's inputs, which gives what `prepare` made of the call's plan.

    That is remembered under all that a rule or a template can see of the inputs.
    """
    known: dict[object, object] = {}

    def add(key: object, *inputs: object) -> object:
        prepared = prepare(plan := plan_for(definition, inputs))
        return remember(known, key, prepared) if plan.is_final else prepared

    rules = *definition.rules.values(), *definition.settings.values()
    needed = {name for rule in rules for name in rule.needs}
    needed.update(definition.tuned.needs if definition.tuned else ())
    seen = [name for name in definition.numbers if name in needed]
    typed = [name for name in definition.numbers if name in seen or name in definition.deduced]
    code = Unroller(definition)
    key = [
        *code.for_each("{0} is not None and {0}.shape, ", definition.arrays),
        code.types_of([*definition.arrays, *typed]),
        *code.for_each("{0} or repr({0}), ", seen),  # the text tells 0.0 from -0.0, which are equal
    ]
    lines = [f"key = {''.join(key)}", f"return known.get(key) or add(key, {code.inputs})"]
    return code.function(lines, {"known": known, "add": add})


def plan_for(definition: Definition, inputs: Sequence[object]) -> Plan:
    values = values_for(definition, inputs, definition.names)
    by_name = dict(zip(definition.names, values, strict=True))
    kernel, settings, is_final = _choice_for(definition, inputs, values)
    return Plan(
        kernel,
        tuple(by_name[key] for key in definition.rules if key not in definition.allocated),
        {key: by_name[key] for key in definition.allocated},
        settings,
        None if is_empty(settings["grid"]) else kernel.configure(**settings),
        is_final,
    )


def _choice_for(definition: Definition, inputs: Sequence[object], values: list[Any]) -> Choice:
    if definition.tuned:  # whose search needs the inputs themselves
        arguments = definition.in_kernel_order([*inputs, *values[len(inputs) :]])
        return definition.tuned.choose(arguments, CallSite(definition.scratch, definition.zeroed))
    settings = {
        key: rule.run_for(definition.name, values) for key, rule in definition.settings.items()
    }
    return Choice(kernel_for(definition.kernel, definition.in_kernel_order(values)), settings)


def values_for(definition: Definition, inputs: Sequence[Any], needed: Collection[str]) -> list[Any]:
    """Runs the `needed` rules, and returns the call's values with a layout for each array."""
    values = list(inputs)
    if not (arrays := array_positions(definition, inputs)):
        raise no_array_error(definition)
    for position in arrays:
        values[position] = layout_of_array(inputs[position])
    for key, rule in definition.rules.items():
        value = rule.run_for(definition.name, values) if key in needed else UNKNOWN
        if key in definition.allocated and value is not UNKNOWN:
            value = _layout_from(definition, key, value)
        elif hasattr(value, "__dlpack__") and not rule.is_constant:
            _refuse_workspace(definition, key)
        values.append(value)
    for key in definition.allocated:
        layout = values[position := definition.names.index(key)]
        if layout is not UNKNOWN and not layout.dtype:
            values[position] = ArrayLayout(layout.shape, _dtype_for(definition, key, values))
    return values


def _refuse_workspace(definition: Definition, key: str) -> None:
    """Raises if the kernel may write to the array that a derived rule has just returned."""
    if definition.parameters[key].is_array and not definition.parameters[key].is_const:
        raise definition_error(
            definition.name,
            f"The rule for {key} returns an array, which is remembered and so shared by all calls.",
            f"give its shape in scratch=, and list {key} in zeroed= if it must start as zeros",
        )


def _layout_from(definition: Definition, key: str, result: Any) -> ArrayLayout:
    """Reads what an array's rule gave: a shape, a shape and a dtype, or an array parameter."""
    if isinstance(result, ArrayLayout):
        return result
    dtype = dtype_name(result[1]) if isinstance(result, tuple) and len(result) == 2 else ""
    shape = result[0] if dtype else result
    extents = shape if isinstance(shape, (tuple, list)) else [shape]
    if not all(map(_is_extent, extents)):
        raise definition_error(
            definition.name,
            f"The rule for {key} gave {result!r:.100}, which is no shape.",
            "return whole numbers that are not negative, and use // where you divide",
            'return a shape and a dtype, as in (x.shape, "float32")',
        )
    whole = (int(extent) if isinstance(extent, Integral) else extent for extent in extents)
    declared = array_dtype(definition.parameters[key].dtype)
    return ArrayLayout(tuple(whole), DType(dtype or declared))


def _is_extent(value: Any) -> bool:
    """Takes a symbolic size on trust, since to compare it would put a condition on the trace."""
    return int(value) >= 0 if isinstance(value, Integral) else type(value).__name__ == "SymInt"


def _dtype_for(definition: Definition, key: str, values: Sequence[object]) -> DType:
    fix = f'have the rule for {key} return a shape and a dtype, as in (x.shape, "float32")'
    try:
        dtype = definition.dtype_of(key, values)
    except ArgumentError as error:
        if error.cause == "template-not-deduced":
            error.fix = f"{fix}, if that decides it\n{error.fix}"
        raise
    if not dtype:
        evidence = f"A shape is not enough for {definition.parameters[key].text}."
        raise definition_error(definition.name, evidence, fix)
    return DType(dtype)
