"""Follows the flows through a kernel and its functions, to find what each register may point into.

The order of instructions is ignored: a register has all that any instruction gives it. A compiler
writes most registers just once, so that loses little.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import NamedTuple

from cukiln.compiler.sanitizer.flows import Cell, Flow, FunctionFlows, Reload, Select, Spill, Sum
from cukiln.compiler.sanitizer.slots import LaunchFacts, Slot
from cukiln.compiler.sanitizer.syntax import (
    Instruction,
    PtxFunction,
    Variable,
    call_parts,
    integer,
)
from cukiln.compiler.sanitizer.tables import id_of

Register = tuple[str, str]  # a function's name, and a name in that function

_STACK: Register = "", "stack"  # stands for every pointer that is stored on the stack


class Origin(NamedTuple):
    """What a pointer is computed from: a kernel's pointer argument at `slot`, or else a variable.

    `owner` is the function that declares the variable, if the module does not. `size` is None
    where only the launch knows it. `position` is the index of a kernel's parameter.
    """

    space: str
    name: str = ""
    size: int | None = None
    owner: str = ""
    slot: Slot | None = None
    position: int = 0

    @property
    def is_writable(self) -> bool:
        return self.space not in ("const", "param")


class Provenance(NamedTuple):
    """What is known of a register before the kernel runs.

    Attributes:
        tag: Its tag, or None if that can vary.
        origins: The origins that it may point into, by their positions.
        is_traced: Whether it is always a pointer into one of those, or else null.
        foreign_signs: The signs with which values that may be untagged addresses were added to it.
    """

    tag: int | None = 0
    origins: frozenset[int] = frozenset()
    is_traced: bool = False
    foreign_signs: frozenset[int] = frozenset()

    @property
    def may_be_rebased(self) -> bool:
        """Whether it may be `p - old + new`, which has the tag of `p` but points elsewhere."""
        return len(self.foreign_signs) == 2

    def joined(self, other: "Provenance") -> "Provenance":
        return Provenance(
            self.tag if self.tag == other.tag else None,
            self.origins | other.origins,
            self.is_traced and other.is_traced,
            self.foreign_signs | other.foreign_signs,
        )


_NUMBER, _NULL = Provenance(), Provenance(is_traced=True)
_FOREIGN = Provenance(foreign_signs=frozenset({1}))


class Passing(NamedTuple):
    """A cell or register that a call copies between the caller and the callee."""

    in_caller: str
    in_callee: Register
    is_result: bool


class Analysis:
    """The provenance of each register in a kernel and in the functions that it calls.

    Args:
        functions: The kernel, and then those functions.
        variables: The module's variables that are to count as origins.
        facts: What is known of the kernel's arguments.

    Attributes:
        origins: Each origin that the code uses. The first stands for an unknown one.
        roots: The names that stand for an origin itself, with the position of that origin.
        passings: What each call copies.
    """

    def __init__(
        self,
        functions: list[PtxFunction],
        variables: Mapping[str, Variable],
        facts: LaunchFacts,
    ) -> None:
        self.flows = {function.name: FunctionFlows(function) for function in functions}
        self._variables, self._facts = variables, facts
        self._positions = {Origin("global"): 0}
        self.roots: dict[Register, int] = {}
        self.passings: dict[Instruction, list[Passing]] = {}
        self._known: dict[Register, Provenance] = {}
        rules = [rule for flows in self.flows.values() for rule in self._rules_of(flows)]
        self._written = {register for register, _ in rules} - {_STACK}
        self._solve(rules)

    @property
    def origins(self) -> list[Origin]:
        return list(self._positions)

    @property
    def has_spills(self) -> bool:
        """Whether a tagged value may be stored on the stack."""
        return _STACK in self._known

    def of(self, function: str, operand: str) -> Provenance:
        return self._value((function, operand)) or _NUMBER

    def sole_origin(self, provenance: Provenance) -> int | None:
        """Returns the origin that a value always points into, if there is one."""
        return next((each for each in provenance.origins if id_of(each) == provenance.tag), None)

    def may_be_on_stack(self, provenance: Provenance) -> bool:
        origins = self.origins
        return any(origins[each].space == "local" for each in provenance.origins)

    def pointers_in(self, provenance: Provenance) -> dict[int, int]:
        """For an address in a kernel's parameter, returns the origin at each offset of that."""
        origin = self.origins[self.sole_origin(provenance) or 0]
        if origin.space != "param":
            return {}
        slots = sorted(slot for slot in self._facts.pointers if slot[0] == origin.position)
        return {slot[1]: self._position_of(Origin("global", slot=slot)) for slot in slots}

    def compared_origins(self) -> set[tuple[int, int]]:
        """Returns the pairs of arguments whose pointers are tested for equality."""
        pairs: set[tuple[int, int]] = set()
        for name, flows in self.flows.items():
            for instruction in flows.function.instructions:
                if instruction.opcode.startswith(("setp.eq", "setp.ne")):
                    sides = (
                        self.of(name, operand).origins for operand in instruction.operands[1:3]
                    )
                    pairs.update(
                        (one, other) for one, other in itertools.product(*sides) if one != other
                    )
        origins = self.origins
        return {pair for pair in pairs if all(origins[each].slot for each in pair)}

    def _rules_of(
        self, flows: FunctionFlows
    ) -> Iterator[tuple[Register, Callable[[], Provenance | None]]]:
        """Yields each register that is written, with a function that says what it gets."""
        name = flows.function.name
        for instruction in flows.function.instructions:
            for flow in flows.by_instruction.get(instruction, ()):
                result = _STACK if isinstance(flow, Spill) else (name, flow.result)
                yield result, partial(self._evaluate, name, flow)
            if instruction.operation == "call":
                self.passings[instruction] = list(self._passings_of(flows, instruction))
                for in_caller, in_callee, is_result in self.passings[instruction]:
                    ends = (name, in_caller), in_callee
                    yield ends[not is_result], partial(self._value, ends[is_result])

    def _passings_of(self, caller: FunctionFlows, call: Instruction) -> Iterator[Passing]:
        results, name, arguments = call_parts(call)
        if not (callee := self.flows.get(name)):
            return
        function = callee.function
        for is_result, reader, formals, actuals in (
            (False, callee, function.parameters, arguments),
            (True, caller, function.results, results),
        ):
            for formal, actual in zip(formals, actuals, strict=False):
                if formal.space == "reg":
                    yield Passing(actual, (name, formal.name), is_result)
                for cell in reader.cells.values():
                    if cell.parameter == (actual if is_result else formal.name):
                        here, there = (
                            str(cell._replace(parameter=each)) for each in (actual, formal.name)
                        )
                        yield Passing(here, (name, there), is_result)

    def _solve(self, rules: list[tuple[Register, Callable[[], Provenance | None]]]) -> None:
        has_changed = True
        while has_changed:
            has_changed = False
            for register, evaluate in rules:
                if (new := evaluate()) and new != (old := self._known.get(register)):
                    self._known[register] = joined = old.joined(new) if old else new
                    has_changed |= joined != old

    def _value(self, register: Register) -> Provenance | None:
        """Returns None for a register that is written, while nothing is known of it yet."""
        if register not in self._known and register not in self._written:
            self._known[register] = self._initial_value(*register)
        return self._known.get(register)

    def _initial_value(self, function: str, name: str) -> Provenance:
        if origin := self._origin_named(function, name):
            position = self.roots[function, name] = self._position_of(origin)
            return Provenance(id_of(position), frozenset({position}), True)
        if (cell := self.flows[function].cells.get(name)) and cell.size == 8:
            is_number = self._slot_of(function, cell) in self._facts.numbers
            return _NUMBER if is_number else _FOREIGN
        return _NULL if integer(name) == 0 else _NUMBER

    def _slot_of(self, function: str, cell: Cell) -> Slot | None:
        """Returns where a cell lies among the kernel's arguments, if it does."""
        arguments = self._arguments_of(function)
        return (
            (arguments.index(cell.parameter), cell.offset) if cell.parameter in arguments else None
        )

    def _arguments_of(self, name: str) -> list[str]:
        function = self.flows[name].function
        return [parameter.name for parameter in function.parameters if function.is_kernel]

    def _origin_named(self, function: str, name: str) -> Origin | None:
        flows = self.flows[function]
        if cell := flows.cells.get(name):
            slot = self._slot_of(function, cell) if cell.size == 8 else None
            return Origin("global", slot=slot) if slot in self._facts.pointers else None
        own = flows.function.declaration(name)
        if not (variable := own or self._variables.get(name)) or variable.space == "reg":
            return None
        size = None if ".extern" in variable.qualifiers else variable.size
        if size is None and variable.space not in ("shared", "global"):
            return None
        if name in (arguments := self._arguments_of(function)):
            return Origin("param", name, size, function, position=arguments.index(name))
        # A device function's parameter moves to the stack when its address is taken.
        space = "local" if variable.space == "param" else variable.space
        return Origin(space, name, size, function if own else "")

    def _position_of(self, origin: Origin) -> int:
        return self._positions.setdefault(origin, len(self._positions))

    def _evaluate(self, function: str, flow: Flow) -> Provenance | None:
        match flow:
            case Sum(_, terms, is_foreign):
                known = [
                    (value, factor)
                    for operand, factor in terms
                    if (value := self._value((function, operand)))
                ]
                return _sum(known, is_foreign) if len(known) == len(terms) else None
            case Select(_, if_true, if_false):
                choices = (self._value((function, each)) for each in (if_true, if_false))
                known_choices = list(filter(None, choices))
                return reduce(Provenance.joined, known_choices) if known_choices else None
            case Reload(_, address):
                place = self._value((function, address.base))
                return place and self._reloaded_from(place)
            case Spill(operand, address):
                value, place = (self._value((function, each)) for each in (operand, address.base))
                is_tagged = value and value.tag != 0
                return value if is_tagged and place and self.may_be_on_stack(place) else None

    def _reloaded_from(self, place: Provenance) -> Provenance:
        if pointers := self.pointers_in(place):
            return _FOREIGN._replace(tag=None, origins=frozenset(pointers.values()), is_traced=True)
        if self.has_spills and self.may_be_on_stack(place):
            return _FOREIGN.joined(self._known[_STACK])
        return _FOREIGN


def _sum(terms: list[tuple[Provenance, int]], is_foreign: bool) -> Provenance:
    if len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0]
    added = [(value, factor) for value, factor in terms if factor in (1, -1)]
    signs = frozenset(sign * factor for value, factor in added for sign in value.foreign_signs)
    signs |= _FOREIGN.foreign_signs if is_foreign else signs
    if not (tagged := [(value, factor) for value, factor in terms if value.tag != 0]):
        return Provenance(foreign_signs=signs)
    is_fixed = all(value.tag for value, _ in tagged)
    tag = sum((value.tag or 0) * factor for value, factor in tagged) % 2**32 if is_fixed else None
    origins = frozenset().union(*(value.origins for value, _ in added)) if tag != 0 else frozenset()
    # A scaled value whose tag varies is most likely an index. If it is not, the run will tell.
    (first, factor), *others = [
        (value, factor) for value, factor in tagged if value.origins and factor in (1, -1)
    ] or [(_NUMBER, 1)]
    return Provenance(tag, origins, first.is_traced and factor == 1 and not others, signs)
