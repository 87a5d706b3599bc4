"""Finds the functions and variables that one kernel can reach."""

from collections.abc import Callable
from typing import NamedTuple

from cukiln.binary.cxx import demangle
from cukiln.compiler.sanitizer.syntax import (
    NAME,
    PtxFunction,
    PtxProgram,
    UncheckableError,
    Variable,
    call_parts,
)

# The twin's functions lie elsewhere than the module's, and memory could carry an address across.
_FUNCTION_POINTERS = "it uses a function pointer or a virtual function"


class Reach(NamedTuple):
    """What a kernel's twin needs of its module.

    Attributes:
        functions: The kernel, and then each function that it may call.
        external: The driver's functions that they call, such as `vprintf`.
        variables: The module's variables that the twin declares again.
        borrowed: The global variables that it uses where they are.
        mentions: The variables that each function names, its own among them.
        uses_reserved_shared: Whether it uses the shared memory that CUDA keeps for itself.
    """

    functions: list[PtxFunction]
    external: list[PtxFunction]
    variables: dict[str, Variable]
    borrowed: dict[str, Variable]
    mentions: dict[str, list[str]]
    uses_reserved_shared: bool


def reach_of(program: PtxProgram, symbol: str, is_loaded: Callable[[str], bool]) -> Reach:
    if symbol not in program.functions:
        raise UncheckableError("the PTX beside its cubin does not have it")
    reached, mentions = [program.functions[symbol]], {}
    for function in reached:  # which grows
        callees, mentions[function.name] = _named_by(function, program)
        reached += (each for name in callees if (each := program.functions[name]) not in reached)
    used = {
        name
        for function in reached
        for name in mentions[function.name]
        if not function.declaration(name)
    }
    for name in sorted(used):
        if program.variables[name].space == "const" and _is_pointed_to(name, program):
            raise UncheckableError(
                f"a variable points to {demangle(name)}, of which a twin has a copy"
            )
    variables, borrowed = {}, {}
    for name, variable in program.variables.items():  # in order, which decides their layout
        if name in used and variable.space == "global" and is_loaded(name):
            borrowed[name] = variable
        elif name in used:
            # The host copies a constant's value in, so one that holds addresses can start empty.
            is_emptied = (
                variable.space == "const" and variable.size and NAME.search(variable.initializer)
            )
            variables[name] = variable._replace(initializer="") if is_emptied else variable
    defined = [function for function in reached if function.text is not None]
    return Reach(
        defined,
        [function for function in reached if function.text is None],
        variables,
        borrowed,
        {function.name: mentions[function.name] for function in defined},
        any("%reserved_smem" in (function.text or "") for function in defined),
    )


def _is_pointed_to(name: str, program: PtxProgram) -> bool:
    initializers = (variable.initializer for variable in program.variables.values())
    return any(name in text and name in NAME.findall(text) for text in initializers)


def _named_by(function: PtxFunction, program: PtxProgram) -> tuple[list[str], list[str]]:
    """Returns the functions that it calls, and the variables whose addresses it takes."""
    if any(variable.space == "global" for variable in function.locals):
        raise UncheckableError("it declares a global variable inside a function")
    callees, names = [], []
    for instruction in function.instructions:
        if instruction.operation == "call":
            callees.append(call_parts(instruction).callee)
        elif "param" not in instruction.modifiers:
            names += NAME.findall(" ".join(instruction.operands))
    variables = []
    for name in dict.fromkeys(names):
        if declared := function.declaration(name) or program.variables.get(name):
            variables += [name] * (declared.space != "reg")
        elif name in program.functions:
            raise UncheckableError(_FUNCTION_POINTERS)
    if any(name not in program.functions for name in callees):
        raise UncheckableError(_FUNCTION_POINTERS)
    return list(dict.fromkeys(callees)), variables
