"""Finds every header that a source could include.

NVRTC cannot say which files it opened. So each branch of each `#if` is followed, and the compiler
is then shown only what was found (see `mirror.py`): a header that the scan missed gives an error,
never stale code.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from cukiln.compiler import files
from cukiln.compiler.files import Place, Survey
from cukiln.compiler.hostcode import libraries
from cukiln.compiler.lexing import code_of, directives, remembered
from cukiln.compiler.macros import Macros, TooComplexError
from cukiln.compiler.request import Request

_HEADER = r'("[^"\n]+"|<[^>\n]+>)'
_ASKS = r"(?i:\w*has_include\w*)"  # also a toolkit's wrapper, whose definition we never see
_TOOLKIT_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)', re.MULTILINE)
_CLOCK = re.compile(r"\b__(?:DATE|TIME|TIMESTAMP)__\b")


@remembered
def _includes_of(header: bytes) -> list[tuple[bytes, bytes]]:
    return _TOOLKIT_INCLUDE.findall(header)


class Scan:
    """Scans on construction.

    `survey` has every place that was looked at. `code` is the source's and each header's code.
    `found` has, for each folder of includers, the place that each operand leads to.
    `reaches_toolkit` says whether any include fell through the user's folders.
    `unsure` is why headers may be missing from the survey, and `volatile` why no two builds agree.
    """

    def __init__(
        self,
        request: Request,
        sm: int,
        toolkit_dirs: Sequence[str],
        pause: Callable[[], None] = lambda: None,
        also: Iterable[str] = (),
    ) -> None:
        """`pause` is called between files, and may raise to stop the scan. `also` are the names
        that system headers ask for."""
        self._pause = pause
        self.replaced: set[str] = set()  # macros that a file undefines and then defines
        self.survey = Survey(request.roots)
        self.code: list[str] = []
        self.reaches_toolkit = False
        self.unsure = self.volatile = ""
        self.spellings: set[str] = set()
        self.found: dict[Place, dict[str, Place]] = {}
        # NVRTC is never shown PyTorch's headers, and there are thousands of them.
        self._installed = self._installed_roots() if request.compiler != "nvcc" else set()
        self._toolkit_dirs, self._libraries = toolkit_dirs, request.libraries
        self._toolkit_seen: set[str] = set()
        self._visited: dict[tuple[Place, str], Place] = {}
        self.macros = Macros()
        self._computed: dict[tuple[Place, str, str], None] = {}
        # Each item: the includer's folder (None in the toolkit), the operand, is it `_next`.
        self._wanted: deque[tuple[Place | None, str, bool]] = deque()

        for name, value in (("__CUDA_ARCH__", f"{sm}0"), *request.defines):
            self.macros.define(f"{name} {value}")
            self._note_clock(value)
        self._wanted += [((0, ""), f'"{name}"', False) for name in request.pre_includes]
        self._wanted += [(None, f"<{name}>", False) for name in sorted(also)]
        self._read((0, ""), request.source)
        scanned = 0
        while scanned < len(self.code):  # a new header can give a macro another meaning
            self._drain()
            scanned = len(self.code)
            self._expand_computed()
            self._drain()

    def _installed_roots(self) -> set[int]:
        roots = enumerate(self.survey.roots[1:], 1)
        landmarks = [
            (root, name) for root, folder in roots for name in libraries.installed_in(folder)
        ]
        return {root for root, name in landmarks if self.survey.look((root, name))}

    def _read(self, folder: Place, text: bytes) -> None:
        self.code.append(code := code_of(text))
        self._note_clock(code)
        undefined: set[str] = set()
        for name, operand in directives(code):
            if name == "define":
                self.macros.define(operand)
                self.replaced |= undefined & set(operand.split(maxsplit=1)[:1])
            elif name == "undef":
                undefined.add(operand)
            elif name in ("include", "include_next") and (plain := re.match(_HEADER, operand)):
                self._wanted.append((folder, plain[0], name != "include"))
            elif name in ("include", "include_next", "if", "elif"):
                self._computed[folder, name, operand] = None

    def _note_clock(self, code: str) -> None:
        if ("__DATE__" in code or "__TIME" in code) and (clock := _CLOCK.search(code)):
            self.volatile = f"it uses {clock[0]}"

    def _expand_computed(self) -> None:
        for folder, name, operand in self._computed:
            is_include = name.startswith("include")
            words = self.macros.reachable(operand)
            if not is_include and not any(re.fullmatch(_ASKS, word) for word in words):
                continue
            try:
                expansions = [operand, *self.macros.expansions(operand)]
            except TooComplexError:
                self.unsure = f"`#{name} {operand}` has too many possible meanings"
                continue
            pattern = f"^{_HEADER}" if is_include else rf"{_ASKS}\s*\(\s*{_HEADER}"
            if is_include and all(re.match(r"\w+\s*\(", it) for it in expansions):
                self.unsure = f"`#{name} {operand}` depends on a macro of the toolkit's"
            is_next = name == "include_next" or "__has_include_next" in words
            for header in re.findall(pattern, "\n".join(expansions), re.MULTILINE):
                if re.search(r"__CUDA(CC|_ARCH)\w+__|__FILE__|__LINE__|__cplusplus", header):
                    self.unsure = f"`#{name} {operand}` depends on the compiler's own macros"
                self._wanted.append((folder, header, is_next))

    def _drain(self) -> None:
        while self._wanted:
            self._pause()
            self._resolve(*self._wanted.popleft())

    def _resolve(self, folder: Place | None, header: str, is_next: bool) -> None:
        name = header[1:-1]
        if "\0" in name:
            return
        self.spellings.add(name)
        if os.path.isabs(name):
            self._follow_from(folder, header, (0, name))
            return
        places = [(root, name) for root in range(1, len(self.survey.roots))]
        if self._installed and libraries.host_library_of(name):
            places = [place for place in places if place[0] not in self._installed]
        if not is_next and any(os.path.isfile(f"{it}/{name}") for it in self._libraries):
            places.clear()
        if folder and header.startswith('"'):
            places.insert(0, (folder[0], os.path.join(folder[1], name)))
        for place in places:
            if self._follow_from(folder, header, place) and not is_next:
                return
        self.reaches_toolkit = True
        # An include folder can also shadow what the toolkit's headers include from each other.
        if len(self.survey.roots) > 1:
            paths = (os.path.join(it, name) for it in self._toolkit_dirs)
            self._read_toolkit(next(filter(os.path.isfile, paths), None))

    def _follow_from(self, folder: Place | None, header: str, place: Place) -> bool:
        if (is_there := self._follow(place)) and folder:
            self.found.setdefault(folder, {}).setdefault(header, place)
        return is_there

    def _follow(self, place: Place) -> bool:
        """Scan the file at a place, if there is one."""
        root, path = place
        top, slash, _ = path.partition("/")
        # One absent folder stands for all the paths below it, which keeps a hit's checks few.
        if slash and top and not self.survey.look((root, top)):
            return False
        self.survey.look(place)
        if place not in self.survey.texts:
            return False
        folder = root, os.path.dirname(path)
        identity = self.survey.first_alias[place], os.path.realpath(self.survey.path(folder))
        if identity not in self._visited:
            self._visited[identity] = folder
            self._read(folder, self.survey.texts[place])
        elif self._visited[identity] != folder:
            # Skipping it is right only while these two spellings stay one folder.
            self.survey.look(self._visited[identity])
            self.survey.look(folder)
        return True

    def _read_toolkit(self, first: str | None) -> None:
        paths = [first] if first else []
        while paths:
            if (path := os.path.normpath(paths.pop())) in self._toolkit_seen:
                continue
            self._toolkit_seen.add(path)
            for quote, spelling in _includes_of(files.read(path)[1] or b""):
                name = os.fsdecode(spelling)
                beside = os.path.join(os.path.dirname(path), name)
                if quote == b'"' and os.path.isfile(beside):
                    paths.append(beside)
                elif f"<{name}>" not in self._toolkit_seen:
                    self._toolkit_seen.add(f"<{name}>")
                    self._wanted.append((None, f"<{name}>", False))
