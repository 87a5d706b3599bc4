"""Finds the kernel templates that host code instantiates, which nvcc would put in the build."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cukiln.binary.cxx import split_list
from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.declarations import is_operator, mentions
from cukiln.compiler.hostcode.program import Item, Program, Side, Unit, flattened
from cukiln.compiler.refusals import LIBRARY_KERNELS
from cukiln.errors import CompileError

# Host code that has a library launch kernel templates of its own.
_LIBRARY_LAUNCH = re.compile(r"thrust::((device|universal)\w*|cuda)|cub::Device[A-Z]\w+")
_BUILT_IN_TYPE = re.compile(r"(un)?signed|char|short|int|long|float|double|bool|const|true|false")
_USE = "__cukiln_use_"
_ARGUMENTS = r'(?:\s*<(?!<)([^;{}"]*?)>\s*(?:<<<|[,)]))?'
_DECLARES_LOCALS = re.compile(r"using|typedef|enum|struct|class|\w*DISPATCH\w*")
_CONSTANT = re.compile(r"\bconst(expr)?\b[^;()*&]*=")
_TOOLKIT_TYPE = re.compile(r"u?int\d+_t|size_t|(__)?half2?|(__)?nv_\w+|u?[a-z]+[1-4]")
_PASTED = re.compile(r"\w+(?:\s*##\s*\w+)+")


class Launch(NamedTuple):
    """A use that spells out all of a template's arguments. It means the same outside its function,
    so NVRTC can be given it at the same place."""

    template: str
    unit: Unit
    offset: int
    spelling: str

    @property
    def code(self) -> str:
        """A function that instantiates the kernel and leaves no trace of its own."""
        name = f"{_USE}{zlib.crc32(self.unit.file.text):x}_{self.offset}"
        return f"__device__ inline void {name}() {{ (void)&{self.spelling}; }}"


class Launches(NamedTuple):
    """`unresolved` names the templates that have other uses, whose arguments only nvcc knows."""

    explicit: list[Launch]
    unresolved: list[str]

    def are_at_fault(self, error: CompileError) -> bool:
        errors = (message for message in error.diagnostics if message.severity == "error")
        return bool(self.explicit) and any(_USE in message.excerpt for message in errors)

    def given_up(self) -> "Launches":
        return Launches([], sorted({*self.unresolved, *(use.template for use in self.explicit)}))


def _kernel_templates(program: Program) -> list[Item]:
    kernels = (item for item in program.items if item.side is Side.KERNEL)
    return [item for item in kernels if item.declaration.is_template]


def find_launches(program: Program) -> Launches:
    templates: dict[str, list[Item]] = defaultdict(list)
    for template in _kernel_templates(program):
        templates[template.name].append(template)
    if not templates and not any(word.startswith(("cub", "thrust")) for word in program.words):
        return Launches([], [])
    explicit: list[Launch] = []
    unresolved: set[str] = set()
    for item, words in _host_code(program):
        code = item.declaration.text
        if ("cub" in words or "thrust" in code) and _LIBRARY_LAUNCH.search(code):
            unresolved.add(LIBRARY_KERNELS)
        for name in (words | _pasted_names(program, words, templates)) & templates.keys():
            if templates[name][0].qualified_name in unresolved:
                continue
            if (found := _explicit_launches(program, item, templates[name])) is not None:
                explicit += found
            else:
                unresolved.update(template.qualified_name for template in templates[name])
    return Launches(explicit, sorted(unresolved))


def _host_code(program: Program) -> Iterator[tuple[Item, set[str]]]:
    """Each declaration that nvcc may compile for the host, with the words that it mentions.

    Those are the host functions that are no templates, the operators, and whatever they lead to.
    """
    by_name: dict[str, list[Item]] = defaultdict(list)
    for item in program.items:
        if item.side in (Side.HOST, Side.EITHER) or item.kind == "function":
            for name in (*item.names, item.owner):
                by_name[name].append(item)
    queue = [item for item in program.items if _starts_on_the_host(item)]
    seen = set(queue)
    while queue:
        item = queue.pop()
        words = program.macros.reach(item.declaration.contents.words)
        yield item, words
        named = [other for word in words for other in by_name.pop(word, ())]
        for other in [*named, *flattened(item.members)]:
            if other not in seen and other.side is not Side.KERNEL:
                seen.add(other)
                queue.append(other)


def _starts_on_the_host(item: Item) -> bool:
    found = item.declaration
    is_named_when_used = found.is_template and not is_operator(item.name)
    if is_named_when_used or item.side in (Side.KERNEL, Side.DEVICE):
        return False
    if item.kind == "type" and not found.is_instantiation:
        return any(map(_starts_on_the_host, item.members))
    is_code = item.side is Side.HOST or item.kind in ("function", "variable")
    return is_code or found.is_instantiation


def _pasted_names(program: Program, words: set[str], templates: dict[str, list[Item]]) -> set[str]:
    """The templates whose names a launching macro could paste together."""
    known = program.macros.definitions
    macros = [macro for word in words & known.keys() for macro in known[word] if "##" in macro.body]
    if not macros:
        return set()
    patterns = [
        "".join(
            r"\w*" if it in (macro.parameters or ()) else it for it in re.findall(r"\w+", pasted)
        )
        for macro in macros
        for pasted in _PASTED.findall(macro.body)
    ]
    return {name for name in templates if any(re.fullmatch(it, name) for it in patterns)}


def _explicit_launches(
    program: Program, function: Item, templates: list[Item]
) -> list[Launch] | None:
    """All of a function's uses of a template, or None if one of them is not explicit."""
    found, name = function.declaration, templates[0].name
    body = found.code[found.body or found.start : found.end]
    others = program.macros.reach(mentions(body).words - {name})
    if name in others or _pasted_names(program, others, {name: templates}):
        return None
    # A call is of a launcher that has its kernel's name.
    uses = list(re.finditer(rf"(?:\w*::)*\b{name}\b(?!\s*\(){_ARGUMENTS}", body))
    if not uses:
        return []
    definitions = [template.declaration for template in templates if template.declaration.body]
    if (
        len(definitions) != 1
        or not _is_plain_function(function)
        or any(map(_DECLARES_LOCALS.fullmatch, others))
    ):
        return None
    if any(_CONSTANT.search(macro.body) for macro in program.macros.macros_reached(body)):
        return None
    parameters = definitions[0].template_parameters
    launches = []
    for use in uses:
        arguments = use[1] or ""
        is_whole = len(split_list(arguments)) == len(split_list(parameters))
        is_whole &= arguments.count("<") == arguments.count(">") and "..." not in parameters
        if not is_whole or _may_be_local(program, arguments, found.text):
            return None
        spelling = " ".join(body[use.start() : use.end(1) + 1].split())
        offset = found.end - len(body) + use.start()
        launches.append(Launch(templates[0].qualified_name, function.unit, offset, spelling))
    return launches


def _is_plain_function(item: Item) -> bool:
    """Whether it is a host function that is no template, no member, and not made by a macro."""
    found = item.declaration
    is_special = found.is_template or found.qualifiers or found.is_specialization
    is_host_function = item.kind == "function" and item.side is Side.HOST
    return is_host_function and not is_special and item in item.unit.items


def _may_be_local(program: Program, arguments: str, function: str) -> bool:
    """Whether the arguments have a name that only the function may know, or seems to declare."""
    words = program.macros.reach(mentions(arguments).words) - program.macros.definitions.keys()
    names = [word for word in words if word and not _BUILT_IN_TYPE.fullmatch(word)]
    known = program.declared_names | libraries.providers().keys()
    scopes = set(re.findall(r"(\w+)\s*::", arguments))
    if not all(name in known or name in scopes or _TOOLKIT_TYPE.fullmatch(name) for name in names):
        return True
    declared = (
        rf"(?:\w\s+|[*&>]\s*)\b{name}\s*[,)]|[\w*&>,]\s*\b{name}\s*(?:=[^=]|[({{\[])"
        for name in names
    )
    return any(re.search(pattern, function) for pattern in declared)
