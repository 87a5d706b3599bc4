"""Has the compiler itself say the C++ type of each kernel and variable.

A cubin gives only sizes, and an `extern "C"` name not even a mangled signature. But NVRTC will
mangle any name on request, so we ask for that of a template whose arguments spell out the answer.
The template is only declared, and leaves no trace in the code.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cukiln.binary import cxx
from cukiln.binary.cubin import Cubin
from cukiln.binary.parameters import by_name, exactly_typed, with_types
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
template <class @T> struct @describe<@T&> : @describe<@T> {};
""".replace("@", "__cukiln_")
_ABSENT = "__cukiln_absent"


@dataclass(frozen=True)
class Questions:
    """`guesses` are qualified names that need not exist, and `classes` are such names of types.
    `types` are C++ types that must exist."""

    guesses: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.guesses or self.types or self.classes)

    def expressions(self) -> dict[str, str]:
        """The name expression for each type asked about."""
        types = (*(_type_of(f"::{name}") for name in self.guesses), *self.types)
        types += tuple(map(_pointer_to, self.classes))
        return {it: f"&__cukiln_answer<__cukiln_describe<{it} >::__cukiln_is>" for it in types}

    def without_those_in(self, log: str) -> "Questions":
        """Without the questions that the log quotes."""
        return Questions(
            tuple(name for name in self.guesses if _type_of(f"::{name}") not in log),
            tuple(it for it in self.types if f"<{it} >" not in log),
            tuple(name for name in self.classes if f"::{name}*" not in log),
        )

    def could_make_ambiguous(self, message: str) -> bool:
        """Whether the message is about a name that has a stand-in."""
        guessed = {name.rpartition("::")[2] for name in (*self.guesses, *self.classes)}
        return not guessed.isdisjoint(re.findall(r'(\w+)" is ambiguous', message))

    def halves(self) -> list["Questions"]:
        if self.guesses and self.types:
            return [Questions(self.guesses), Questions((), self.types)]
        halves = [Questions(self.guesses[start::2], self.types[start::2]) for start in (0, 1)]
        return halves if all(halves) else []

    def epilogue(self, answer: str) -> str:
        """Code to follow the source. `answer` declares the template `__cukiln_answer`.

        Qualified look-up follows a using-directive only for a name that the namespace lacks, so
        a guess from a dead `#if` branch finds a harmless enumerator or class instead of failing.
        """
        scopes: dict[str, list[str]] = {}
        for guess in (*self.guesses, *self.classes):
            scope, _, name = guess.rpartition("::")
            is_class = guess in self.classes
            scopes.setdefault(scope, []).append(
                f"struct {name};" if is_class else f"enum {_ABSENT}_{name} {{ {name} }};"
            )
        lines = [_TEMPLATES, answer] if self else []
        for number, (scope, names) in enumerate(scopes.items()):
            parts = scope.split("::") if scope else []
            lines.append(
                "".join(f"namespace {part} {{ " for part in parts)
                + f"namespace {_ABSENT}{number} {{ {' '.join(names)} }} "
                + f"using namespace {_ABSENT}{number};"
                + " }" * len(parts)
            )
        return "\n".join(lines) + "\n"


def first_questions(declarations: Declarations, names: Sequence[str]) -> Questions:
    """What to ask during the compile itself, where answers are free."""
    # The stand-in for a guess would make the same word ambiguous in the user's own names.
    reserved = set(re.findall(r"\w+", " ".join(names)))
    # A library's templates use its objects, and would find the stand-in as well.
    names_to_ask = (it for it in declarations.names if it not in declarations.objects)
    guesses = (it for it in names_to_ask if it.rpartition("::")[2] not in reserved)
    classes = (it for it in declarations.classes if it.rpartition("::")[2] not in reserved)
    unshared = (it for it in classes if it not in declarations.names)
    return Questions(tuple(guesses), tuple(map(_type_of, names)), tuple(unshared))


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

    def add_plain(self, cubin: Cubin, ptx: bytes) -> None:
        """Takes what a mangled name and the PTX tell in full, which spares a second pass."""
        asked = map(_pointer_to, self._declarations.classes)
        pointers = [self._answers[text][1][0] for text in asked if text in self._answers]
        classes = {it.type.removesuffix("*"): it for it in pointers if it.item_size}
        for kernel in cubin.kernels:
            is_open = kernel.name != kernel.symbol and not self._parameters(kernel)
            if is_open and (facts := exactly_typed(kernel, ptx, classes)):
                self._answers[self._function_types(kernel)[0]] = True, facts

    def still_open(self, cubin: Cubin) -> Questions:
        """What to ask, in a second pass, about whatever the text did not give away."""
        untyped = [it for it in cubin.kernels if it.parameters and not self._parameters(it)]
        unmangled = [it.name for it in untyped if it.name == it.symbol]
        variables = [
            it
            for it in self._declared_variables(cubin)
            if not self._fact(it)
            if it.shape != (1,) or it.name not in self._declarations.objects  # not an empty one
        ]
        unmangled += [it.name for it in variables if it.name == it.symbol]
        guesses = [scope + name for name in unmangled for scope in self._declarations.namespaces]
        guesses += [it.name for it in variables if it.name != it.symbol]
        types = [it for kernel in untyped for it in self._function_types(kernel)]
        return Questions(tuple(guesses), tuple(dict.fromkeys(types)))

    def _function_types(self, kernel: KernelInfo) -> list[str]:
        name, mangled = cxx.split_function(kernel.symbol)
        if mangled is not None:
            return [f"void({mangled})"]
        # The name may be overloaded, and then only a cast picks the kernel out.
        lists = self._declarations.parameter_lists(name, len(kernel.parameters))
        return [f"decltype(*static_cast<void (*)({', '.join(it)})>(::{name}))" for it in lists]

    def _parameters(self, kernel: KernelInfo) -> tuple[Parameter, ...] | None:
        sizes = [it.size for it in kernel.parameters]
        for is_kernel, facts in self._about(kernel, self._function_types(kernel)):
            if is_kernel and [it.size for it in facts] == sizes:
                names = self._declarations.names_of_parameters(kernel.name, len(facts))
                return tuple(replace(it, name=n) for it, n in zip(facts, names, strict=True))
        return None

    def _fact(self, variable: VariableInfo) -> Parameter | None:
        return next((facts[0] for is_kernel, facts in self._about(variable) if not is_kernel), None)

    def kernels(self, cubin: Cubin) -> dict[str, KernelInfo]:
        typed = [
            replace(it, parameters=known) if (known := self._parameters(it)) else with_types(it)
            for it in cubin.kernels
        ]
        return {
            spelling: kernel
            for name, kernel in by_name(typed).items()
            for spelling in self._spellings(kernel.symbol) or [name]
        }

    def variables(self, cubin: Cubin) -> dict[str, VariableInfo]:
        return {
            name: _typed(it, fact) if (fact := self._fact(it)) else it
            for it in sorted(self._declared_variables(cubin), key=lambda it: it.name)
            for name in self._spellings(it.symbol) or [it.name]
        }

    def _declared_variables(self, cubin: Cubin) -> list[VariableInfo]:
        """Without the compiler's and the toolkit's own: literals, local statics, constants."""
        known = self._declarations

        def is_the_users(name: str) -> bool:
            parts = re.fullmatch(r"((?:\w+::)*)([A-Za-z]\w*)", name)
            return bool(parts and parts[1] in known.namespaces and parts[2] not in known.constants)

        return [
            it
            for it in cubin.variables
            if it.name in known.names or self._spellings(it.symbol) or is_the_users(it.name)
        ]

    def _spellings(self, symbol: str) -> list[str]:
        return [name.lstrip("& ") for name, it in self._symbols.items() if it == symbol]

    def _about(
        self, it: KernelInfo | VariableInfo, types: Sequence[str] = ()
    ) -> list[tuple[bool, tuple[Parameter, ...]]]:
        scopes = self._declarations.namespaces if it.name == it.symbol else ("",)
        spellings = *self._spellings(it.symbol), *(f"::{scope}{it.name}" for scope in scopes)
        asked = [*types, *map(_type_of, spellings)]
        return [self._answers[text] for text in asked if text in self._answers]


def _type_of(name: str) -> str:
    # The inner brackets are for `__managed__` variables, which plain decltype refuses.
    return f"decltype(({name.lstrip('& ')}))"


def _pointer_to(name: str) -> str:
    return f"void(::{name}*)"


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
        extents=cxx.extents_of(whole),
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
