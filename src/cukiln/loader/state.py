"""Finds the device variables in which compiled code could keep something between launches."""

import re
from collections import Counter
from collections.abc import Sequence

from cukiln.binary.cubin import Cubin
from cukiln.binary.ptx import variables_used_by
from cukiln.binary.region import Region
from cukiln.binary.signature import VariableInfo
from cukiln.compiler.build import Build

# The compiler's literals and tables, and the empty objects of CUDA's libraries.
_HOLDS_NO_STATE = re.compile(
    r"\$str|__(const|cudart|unnamed)_|vtable for|(cuda|thrust|cub|cooperative_groups)::"
)
_PLAIN_NAME = re.compile(r"(?:\w+::)*[A-Za-z]\w*")


def variables_in(build: Build) -> list[str]:
    """Returns the variables that the host or a kernel could write."""
    words = Counter(re.findall(r"[\w$]+", build.ptx))  # an unused symbol occurs only once
    used = (
        variable.name
        for variable in _candidates(build)
        if not build.ptx or words[variable.symbol] > 1
    )
    declared = (variable.name for variable in build.variables.values())
    return list(dict.fromkeys([*declared, *used]))


def variables_of_kernel(build: Build, symbol: str) -> dict[str, str]:
    """Returns the state space, `global` or `const`, of each variable that the kernel may use.

    Linked code has no PTX to tell by, so there every variable counts.
    """
    if not (variables := _candidates(build)):
        return {}
    if not build.ptx:
        constants = _constants_of_linked(build, variables)
        return {each.name: "global" for each in variables if each.name not in constants}
    spaces = variables_used_by(build.ptx, symbol)
    return {
        variable.name: spaces[variable.symbol]
        for variable in variables
        if variable.symbol in spaces
    }


def _constants_of_linked(build: Build, variables: Sequence[VariableInfo]) -> set[str]:
    """Returns the names such as that of `constexpr int N`, which NVRTC emits though no code reads.

    Those are the plain names that the build does not list, unless several parts have the name.
    """
    repeated = Cubin(Region.of(build.cubin)).repeated_symbols
    counts = Counter(variable.name for variable in variables)
    listed = {variable.symbol for variable in build.variables.values()}
    return {
        variable.name
        for variable in variables
        if _PLAIN_NAME.fullmatch(variable.name)
        and counts[variable.name] == 1
        and variable.symbol not in listed | repeated
    }


def may_hold_state(variable: str) -> bool:
    return not _HOLDS_NO_STATE.match(variable)


def _candidates(build: Build) -> list[VariableInfo]:
    variables = Cubin(Region.of(build.cubin)).variables
    return [variable for variable in variables if may_hold_state(variable.name)]
