"""Writes a rule out as an expression, by running it on symbols in place of a call's numbers.

Where the rule tests a symbol, as `min` and `if` do, it is run once for each answer.
"""

import ast
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from cukiln.errors import InputError
from cukiln.runtime.arguments.layouts import ArrayLayout
from cukiln.tuning.calls import Members, Outline

_MOST_RUNS = 200
_BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floordiv": "//",
    "truediv": "/",
    "mod": "%",
    "pow": "**",
    "lshift": "<<",
    "rshift": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_UNARY = {
    "neg": "-{}",
    "pos": "{}",
    "invert": "~{}",
    "abs": "abs({})",
    "ceil": "ceil({})",
    "floor": "floor({})",
    "round": "round({})",
}

_Answers = dict[str, bool]  # by the text of each test that the rule has made so far


class UntraceableError(BaseException):
    """The rule needs a real number. No `except` in the rule may hide that. It has the reason."""


class _NewTest(BaseException):
    """The rule has tested something that has no answer yet. It has the test's text."""


class _Symbol:
    """A number that is known only by the expression that gives it."""

    def __init__(self, text: str, answers: _Answers) -> None:
        self.text, self._answers = text, answers

    def __bool__(self) -> bool:
        if self.text not in self._answers:
            raise _NewTest(self.text)
        return self._answers[self.text]

    def __index__(self) -> NoReturn:
        raise UntraceableError("it needs a real number, as int(), range() and math.log2() do")

    __int__ = __float__ = __hash__ = __str__ = __index__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _operation("{} // {}")(self, other), _operation("{} % {}")(self, other)

    def bit_length(self) -> Any:
        return _operation("{}.bit_length()")(self)


class _Shape(tuple[_Symbol, ...]):
    text: str


def _operation(pattern: str) -> Callable[..., _Symbol]:
    def apply(symbol: _Symbol, *others: object) -> _Symbol:
        if pattern == "{1} * {0}" and others == (1,):  # with which `math.prod` starts
            return symbol
        operands = (f"({_text_of(operand)})" for operand in (symbol, *others))
        return _Symbol(pattern.format(*operands), symbol._answers)

    return apply


for _name, _sign in (_BINARY | _COMPARISONS).items():
    setattr(_Symbol, f"__{_name}__", _operation(f"{{0}} {_sign} {{1}}"))
for _name, _sign in _BINARY.items():
    setattr(_Symbol, f"__r{_name}__", _operation(f"{{1}} {_sign} {{0}}"))
for _name, _pattern in _UNARY.items():
    setattr(_Symbol, f"__{_name}__", _operation(_pattern))


def expression_of(rule: Callable[[Outline], object], names: Sequence[str], outline: Outline) -> str:
    """Returns text that gives what the rule does, for any call with arrays of these types."""
    runs = itertools.count()

    def explore(answers: _Answers) -> str:
        if next(runs) > _MOST_RUNS:
            raise UntraceableError("it loops, or tests too many things")
        try:
            return _text_of(
                rule([_symbolic(*pair, answers) for pair in zip(names, outline, strict=True)])
            )
        except _NewTest as new:
            (test,) = new.args
        except (AssertionError, InputError):  # the rule refuses such calls, and so will a launch
            return "None"
        except Exception as error:
            raise UntraceableError(f"it raised {type(error).__name__}: {error}") from None
        if_true, if_false = (explore(answers | {test: answer}) for answer in (True, False))
        return if_true if if_true == if_false else f"({if_true}) if ({test}) else ({if_false})"

    return ast.unparse(ast.parse(explore({})))


def _symbolic(text: str, value: Any, answers: _Answers) -> Any:
    if isinstance(value, ArrayLayout):
        shape: Any = _Shape(_Symbol(f"{text}.shape[{axis}]", answers) for axis in range(value.ndim))
        shape.text = f"{text}.shape"
        return ArrayLayout(shape, value.dtype)
    if isinstance(value, Members):
        return Members(
            {name: _symbolic(f"{text}[{name!r}]", each, answers) for name, each in value.items()}
        )
    if isinstance(value, tuple):
        return tuple(_symbolic(f"{text}[{at}]", item, answers) for at, item in enumerate(value))
    if isinstance(value, bool):  # a real one, since a rule may ask whether it `is True`
        return bool(_Symbol(text, answers))
    return _Symbol(text, answers) if isinstance(value, (int, float)) else value


def _text_of(value: Any) -> str:
    if isinstance(value, (_Symbol, _Shape)):
        return value.text
    if isinstance(value, (tuple, list)):
        return f"({''.join(f'({_text_of(item)}), ' for item in value)})"
    if hasattr(value, "__array_interface__") and value.shape == ():
        value = value.item()
    if value is None or isinstance(value, (int, float, str)):
        return repr(str(value) if isinstance(value, str) else value)
    raise UntraceableError(f"it uses a {type(value).__name__}")
