"""Has the compiler itself say the C++ type of each kernel and variable.

A cubin gives only sizes, and an `extern "C"` name not even a mangled signature. But NVRTC will
mangle any name on request, so we ask for that of a template whose arguments spell out the answer.
The template is only declared, and leaves no trace in the code.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from cukiln.binary import cxx
from cukiln.binary.cubin import Cubin
from cukiln.binary.parameters import by_name, with_types
from cukiln.binary.signature import DTYPE_SIZES, KernelInfo, Parameter, VariableInfo
from cukiln.compiler.declarations import Declarations

# Each @ becomes `__cukiln_`, so that no macro of the user's can touch a name here.
_TEMPLATES = """
template <class @T, bool = __is_enum(@T)> struct @number { typedef @T @is; };
template <class @T> struct @number<@T, true> { typedef __underlying_type(@T) @is; };
template <class @T> struct @bare { typedef typename @number<@T>::@is @is; enum { @const = 0 }; };
template <class @T> struct @bare<const @T> : @bare<@T> { enum { @const = 1 }; };
template <class @T> struct @bare<volatile @T> : @bare<@T> {};
template <class @T> struct @bare<const volatile @T> : @bare<const @T> {};
template <class @T> struct @item : @bare<@T> {};
template <class @T, size_t @N> struct @item<@T[@N]> : @item<@T> {};
template <class @T, class = char> struct @layout { enum { @size = 0, @align = 0 }; };
template <class @T> struct @layout<@T, decltype(char(sizeof(@T)))> {
  enum { @size = sizeof(@T), @align = alignof(@T) };
};
template <class @T, class @Item, int, int, int, int, int> struct @fact;
template <class @T, class @Item, int @pointer> struct @facts {
  typedef typename @item<@Item>::@is @I;
  typedef @fact<@T, @I, @pointer ? sizeof(void*) : @layout<@T>::@size, @layout<@I>::@size,
                @layout<@I>::@align, @pointer, @item<@Item>::@const> @is;
};
template <class @T> struct @parameter : @facts<@T, @T, 0> {};
template <class @T> struct @parameter<@T*> : @facts<@T*, @T, 1> {};
template <class @T> struct @parameter<@T&> : @facts<@T&, @T, 1> {};
template <class...> struct @kernel;
template <class...> struct @variable;
template <class @T> struct @describe { typedef @variable<typename @facts<@T, @T, 0>::@is> @is; };
template <class... @T> struct @describe<void(@T...)> {
  typedef @kernel<typename @parameter<@T>::@is...> @is;
};
template <class> __global__ void @answer();
""".replace("@", "__cukiln_")
_ABSENT = "__cukiln_absent"


@dataclass(frozen=True)
class Questions:
    """`guesses` are qualified names that need not exist. `types` are C++ types that must."""

    guesses: tuple[str, ...] = ()
    types: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.guesses or self.types)

    def expressions(self) -> dict[str, str]:
        """The name expression for each type asked about."""
        types = (*(f"decltype(::{name})" for name in self.guesses), *self.types)
        return {it: f"&__cukiln_answer<__cukiln_describe<{it} >::__cukiln_is>" for it in types}

    def without_those_in(self, log: str) -> "Questions":
        """Fewer questions: without the guesses that the log quotes, or else none at all."""
        kept = tuple(name for name in self.guesses if f"decltype(::{name})" not in log)
        return replace(self, guesses=kept) if kept != self.guesses else Questions()

    def epilogue(self) -> str:
        """Code to follow the source.

        Qualified look-up follows a using-directive only for a name that the namespace lacks, so
        a guess from a dead `#if` branch finds a harmless enumerator instead of failing.
        """
        scopes: dict[str, list[str]] = {}
        for guess in self.guesses:
            scope, _, name = guess.rpartition("::")
            scopes.setdefault(scope, []).append(name)
        lines = [_TEMPLATES] if self else []
        for scope, names in scopes.items():
            parts = scope.split("::") if scope else []
            lines.append(
                "".join(f"namespace {part} {{ " for part in parts)
                + f"namespace {_ABSENT} {{ enum {_ABSENT} {{ {', '.join(names)} }}; }} "
                + f"using namespace {_ABSENT};"
                + " }" * len(parts)
            )
        return "\n".join(lines) + "\n"


def first_questions(declarations: Declarations, names: Sequence[str]) -> Questions:
    """What to ask during the compile itself, where answers are free."""
    # The stand-in for a guess would make the same word ambiguous in the user's own names.
    reserved = set(re.findall(r"\w+", " ".join(names)))
    guesses = (it for it in declarations.names if it.rpartition("::")[2] not in reserved)
    return Questions(tuple(guesses), tuple(map(_type_of, names)))


def follow_up(kernels: Iterable[KernelInfo], declarations: Declarations) -> Questions:
    """What to ask, in a second pass, about kernels that the text did not give away."""
    guesses, types = [], []
    for kernel in kernels:
        name, parameters = cxx.split_function(kernel.symbol)
        if parameters is None:
            guesses += [namespace + name for namespace in declarations.namespaces]
        else:
            types.append(f"void({parameters})")
    return Questions(tuple(guesses), tuple(dict.fromkeys(types)))


class Answers:
    """Collects the compiler's answers, and applies them to what the cubin says."""

    def __init__(self, declarations: Declarations, symbols: Mapping[str, str]) -> None:
        """`symbols` holds the symbol of each of the user's `names`."""
        self._declarations = declarations
        self._symbols = symbols
        self._answers: dict[str, tuple[bool, tuple[Parameter, ...]]] = {}

    def add(self, questions: Questions, symbols: Mapping[str, str]) -> None:
        for asked, expression in questions.expressions().items():
            answer = cxx.template_arguments(cxx.demangle(symbols[expression]))[0]
            if _ABSENT not in answer:
                facts = tuple(map(_parameter, cxx.template_arguments(answer)))
                self._answers[asked] = answer.startswith("__cukiln_kernel"), facts

    def parameters(self, kernel: KernelInfo) -> tuple[Parameter, ...] | None:
        sizes = [it.size for it in kernel.parameters]
        for is_kernel, facts in self._about(kernel.symbol, *cxx.split_function(kernel.symbol)):
            if is_kernel and [it.size for it in facts] == sizes:
                names = self._declarations.names_of_parameters(kernel.name, len(facts))
                return tuple(replace(it, name=n) for it, n in zip(facts, names, strict=True))
        return None

    def kernels(self, cubin: Cubin) -> dict[str, KernelInfo]:
        typed = [
            replace(it, parameters=known) if (known := self.parameters(it)) else with_types(it)
            for it in cubin.kernels
        ]
        return {
            spelling: kernel
            for name, kernel in by_name(typed).items()
            for spelling in self._spellings(kernel.symbol) or [name]
        }

    def variables(self, cubin: Cubin) -> dict[str, VariableInfo]:
        variables = {}
        for variable in cubin.variables:
            answers = self._about(variable.symbol, variable.name, None)
            facts = next((facts for is_kernel, facts in answers if not is_kernel), None)
            names = self._spellings(variable.symbol)
            scope = re.fullmatch(r"((?:\w+::)*)[A-Za-z]\w*", variable.name)
            # The rest are the compiler's and the toolkit's: string literals, local statics.
            if names or facts or (scope and scope[1] in self._declarations.namespaces):
                typed = _typed(variable, facts[0]) if facts else variable
                variables.update(dict.fromkeys(names or [variable.name], typed))
        return dict(sorted(variables.items()))

    def _spellings(self, symbol: str) -> list[str]:
        return [name.lstrip("& ") for name, it in self._symbols.items() if it == symbol]

    def _about(
        self, symbol: str, name: str, parameters: str | None
    ) -> list[tuple[bool, tuple[Parameter, ...]]]:
        scopes = self._declarations.namespaces if name == symbol else ("",)
        asked = [
            *map(_type_of, self._spellings(symbol)),
            f"void({parameters})",
            *(f"decltype(::{scope}{name})" for scope in scopes),
        ]
        return [self._answers[it] for it in asked if it in self._answers]


def _type_of(name: str) -> str:
    return f"decltype({name.lstrip('& ')})"


def _parameter(fact: str) -> Parameter:
    whole, item, *numbers = cxx.template_arguments(fact)
    size, item_size, alignment, pointer, const = map(int, numbers)
    return Parameter(
        cxx.as_written(whole),
        size,
        cxx.dtype_of(item),
        item_size,
        alignment,
        bool(pointer),
        bool(const),
    )


def _typed(variable: VariableInfo, fact: Parameter) -> VariableInfo:
    dtype = "int8" if fact.dtype == "char" else fact.dtype
    if dtype not in DTYPE_SIZES:
        return variable
    extents = re.search(r"(\[[0-9]+\])*$", fact.type)
    shape = [int(it) for it in re.findall(r"[0-9]+", extents[0] if extents else "")]
    lanes = fact.item_size // DTYPE_SIZES[dtype]
    shape += [lanes] if lanes > 1 else []
    if math.prod(shape) * DTYPE_SIZES[dtype] != variable.shape[0]:
        return variable
    return replace(variable, dtype=dtype, shape=tuple(shape))
