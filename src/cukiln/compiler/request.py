"""What a user asked to compile, checked and put in one spelling."""

import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from cukiln.compiler import files
from cukiln.compiler.options import sort_options
from cukiln.errors import InputError
from cukiln.text import clean

StrPath = str | os.PathLike[str]
Defines = Mapping[str, str | int | float | bool | None]

# Raise this when the same request would now compile to something else: a new prelude or default
# option, or more facts about each kernel. It is part of every key.
RECIPE = 5

STRING_SOURCE_NAME = "cukiln_source.cu"

_FILE_NAME = re.compile(r"[^\n;{}#()]*\.(cu|cuh|c|cc|cpp|cxx|h|hpp|ptx|cubin|fatbin)\s*", re.I)
_SYSTEM = "--system-include="
_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?", re.ASCII)


@dataclass(frozen=True)
class Request:
    """`roots` are the source's folder, then the include folders, all absolute.

    `linkage` is `relocatable` or `lto` for a part that will be linked with others.
    `libraries` are folders of installed headers. They are searched before the include folders,
    and fingerprinted whole, as the toolkit's are. With `may_redefine`, the source's own `#define`
    prevails over one of the `defines`.
    """

    source: bytes
    name: str
    roots: tuple[str, ...]
    defines: tuple[tuple[str, str], ...]
    pre_includes: tuple[str, ...]
    options: tuple[str, ...]
    names: tuple[str, ...]
    debug: bool
    lineinfo: bool
    quick: bool = False
    compiler: str = "auto"
    linkage: str = ""
    libraries: tuple[str, ...] = ()
    may_redefine: bool = False

    @property
    def path(self) -> str:
        return f"{self.roots[0].removesuffix('/')}/{self.name}"

    @property
    def sets_speed(self) -> bool:
        """Whether an option already says how hard to optimise."""
        return any(re.match(r"--?(Ofc|Ofast-compile)\b", it) for it in self.options)

    @property
    def defaults_to_device(self) -> bool:
        """Whether an option makes device code of whatever has no annotation."""
        return any(
            re.fullmatch(r"--?(default-device|device-as-default-\S+)", it) for it in self.options
        )

    @property
    def keeps_paths(self) -> bool:
        """Whether the code will hold the sources' full paths, for a debugger or profiler."""
        return self.debug or self.lineinfo

    def key_parts(self) -> tuple[object, ...]:
        """All but the source's text that bears on the code. Where the folders lie rarely does."""
        roots = self.roots if self.keeps_paths else len(self.roots)
        flags = self.options, self.debug, self.lineinfo, self.quick, self.compiler, self.linkage
        parts = RECIPE, self.name, roots, self.defines, self.pre_includes, self.names, flags
        if not self.libraries and not self.may_redefine:
            return parts
        # A manifest holds nvcc's headers by their paths.
        libraries = self.libraries if self.compiler == "nvcc" else len(self.libraries)
        return *parts, libraries, self.may_redefine

    @property
    def fixed_defines(self) -> tuple[tuple[str, str], ...]:
        """Those that the source may not define again."""
        return () if self.may_redefine else self.defines


def make_request(
    source: StrPath,
    *,
    defines: Defines | None = None,
    include_dirs: Iterable[StrPath] = (),
    options: Iterable[str] = (),
    names: Iterable[str] = (),
    debug: bool = False,
    lineinfo: bool = False,
    quick: bool = False,
    compiler: str = "auto",
    linkage: str = "",
) -> Request:
    text, path = _read_source(source)
    folder, name = os.path.split(path)
    roots = folder, *map(absolute, strings_of("include_dirs", include_dirs))
    wanted = tuple(dict.fromkeys(map(str.strip, strings_of("names", names))))
    how = bool(debug), bool(lineinfo), quick, compiler, linkage
    request = Request(text, name, roots, (), (), (), wanted, *how)
    return request if defines is None and options == () else varied(request, defines, options)


def varied(request: Request, defines: Defines | None, options: Iterable[str]) -> Request:
    """With more defines and options. A define replaces the request's own of that name."""
    flags = sort_options(strings_of("options", options))
    macros = dict(request.defines) | macros_of({} if defines is None else defines, flags.defines)
    rest = *request.options, *flags.rest
    if request.compiler != "nvcc":  # NVRTC has one kind of include folder
        flags.include_dirs += (it.partition("=")[2] for it in rest if it.startswith(_SYSTEM))
        rest = tuple(it for it in rest if not it.startswith(_SYSTEM))
    for macro in macros:
        if f"--undefine-macro={macro}" in rest:
            raise InputError(
                f"{macro} is both defined and undefined", cause="invalid-option", fix="keep one"
            )
    return replace(
        request,
        roots=(*request.roots, *map(absolute, flags.include_dirs)),
        defines=tuple(sorted(macros.items())),
        pre_includes=(*request.pre_includes, *flags.pre_includes),
        options=rest,
        debug=request.debug or flags.debug,
        lineinfo=request.lineinfo or flags.lineinfo,
    )


def absolute(path: str) -> str:
    # Not abspath: folding "link/.." by its spelling can lead to another folder.
    try:
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except FileNotFoundError:
        raise InputError(
            "The working directory has been deleted",
            cause="source-missing",
            evidence="Relative paths, and the includes of a str, start from it.",
            fix="change to one that exists",
        ) from None


def _read_source(source: StrPath) -> tuple[bytes, str]:
    if isinstance(source, str):
        if len(source) < 4096 and _FILE_NAME.fullmatch(source) and not source.startswith("//"):
            raise InputError(
                f"{source!r} looks like a file name, but a str is compiled as code",
                cause="invalid-source",
                fix=f"pass Path({source!r})",
            )
        path, label = absolute(STRING_SOURCE_NAME), "The source"
        files.check_size(label, len(source))
        text: bytes | None = clean(source.encode(errors="replace"))
    elif isinstance(source, os.PathLike):
        (label,) = strings_of("source", [source])
        path = absolute(label)
        status, text = files.read(path)
    else:
        raise wrong("source", "a Path to a file or a str of code", source)
    if text is None:
        raise InputError(
            f"{label} {'is not a file' if status else 'does not exist'}",
            cause="source-missing",
            evidence=f"Looked at {path}",
            fix="give the path of a .cu file",
        )
    if b"\0" in text or not text or text.isspace():
        raise InputError(
            f"{label} holds no source code",
            cause="invalid-source",
            evidence="It has NUL bytes, as binary files do." if b"\0" in text else "It is empty.",
            fix="give CUDA C++ text",
        )
    return text, path


def strings_of(what: str, values: Iterable[StrPath]) -> list[str]:
    if values == ():
        return []
    if isinstance(values, (str, bytes)) or not hasattr(values, "__iter__"):
        raise wrong(what, "a list", values)
    texts = [os.fspath(it) if isinstance(it, os.PathLike) else it for it in values]
    for text in texts:
        if not isinstance(text, str) or "\0" in text or "\n" in text:
            raise wrong(f"Each of {what}", "one line of text", text)
    return texts


def macros_of(given: Defines, from_options: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
    if not hasattr(given, "items"):
        raise wrong("defines", "a dict", given)
    merged: dict[str, str] = {}
    for name, value in (*given.items(), *from_options):
        if not isinstance(name, str) or not _MACRO_NAME.fullmatch(name):
            raise wrong("A define's name", "a C identifier", name)
        text = macro_text(name, value)
        if merged.setdefault(name, text) != text:
            raise InputError(
                f"{name} is defined twice",
                cause="invalid-option",
                evidence=f"Its values are {merged[name]} and {text}.",
                fix="keep one of them",
            )
    return merged


def macro_text(name: str, value: object) -> str:
    if value is None:
        return "1"
    if isinstance(value, str) and not re.search(r"[\0\r\n]|\\$", value):
        return value.strip()
    if isinstance(value, (int, numbers.Integral)):
        return str(int(value))
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return repr(float(value))
    raise wrong(f"The define {name}", "a finite number or one line of text", value)


def wrong(what: str, wanted: str, given: object) -> InputError:
    return InputError(
        f"{what} must be {wanted}",
        cause="invalid-option",
        evidence=f"Given: {given!r:.200}",
        fix=f"pass {wanted}",
    )
