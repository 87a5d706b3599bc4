"""Runs a rule that is stored as text: arithmetic on a kernel's parameters, in Python's syntax."""

import ast
import math
from collections.abc import Mapping
from types import CodeType
from typing import Any

from cukiln.errors import InputError

_FUNCTIONS = {
    function.__name__: function for function in (abs, min, max, round, math.ceil, math.floor)
}
_ATTRIBUTES = "shape", "ndim", "size", "bit_length"
_PLAIN_NODES = (
    *(ast.Expression, ast.Constant, ast.Load, ast.Tuple, ast.Subscript, ast.IfExp, ast.Call),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.Name, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


class Expression:
    """Checked text, which can reach nothing but its arguments and a few functions of numbers.

    Attributes:
        names: The parameters that it uses.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            tree = ast.parse(text.strip(), mode="eval")
            self._code: CodeType = compile(tree, "<winners>", "eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error("It is no expression.") from None
        for node in ast.walk(tree):
            is_attribute = isinstance(node, ast.Attribute) and node.attr in _ATTRIBUTES
            if not is_attribute and not isinstance(node, _PLAIN_NODES):
                raise self._error("It may have only arithmetic on numbers and shapes.")
        self.names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}

    def __call__(self, arguments: Mapping[str, object]) -> Any:
        try:
            return eval(self._code, {**_FUNCTIONS, **arguments, "__builtins__": {}})
        except Exception as error:
            raise self._error(f"{type(error).__name__}: {error}.") from None

    def _error(self, evidence: str) -> InputError:
        return InputError(
            f"The rule {self.text!r:.200} cannot be used",
            cause="invalid-winners",
            evidence=evidence,
            fix="correct the rule that tune is given, and save the winners again",
        )
