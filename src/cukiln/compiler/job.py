"""Everything that one compile reads, frozen at one moment."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cukiln.compiler.declarations import Declarations, guess_declarations
from cukiln.compiler.files import Place
from cukiln.compiler.lexing import remembered
from cukiln.compiler.request import STRING_SOURCE_NAME, Request
from cukiln.compiler.scanner import Scan
from cukiln.errors import Diagnostic
from cukiln.targets.target import Target
from cukiln.toolchain.choose import Choice
from cukiln.toolchain.toolkit import QUICK_SINCE, Toolkit

# A source that tests these would compile without the `a` target, and quietly take its slow path.
_SPECIFIC_MACRO = re.compile(r"\b__CUDA_ARCH_(FEAT_SM\d+_ALL|SPECIFIC__|FAMILY_SPECIFIC__)\b")
_SPECIFIC_INSTRUCTION = re.compile(r'"[^"\n]*\b(wgmma|setmaxnreg)\.')


@dataclass(frozen=True)
class File:
    """`path` has no links in it. `shown_as` is its `__FILE__`, and its name in the log.

    `includes` has each operand, as `"util.h"`, that leads to a file of the user's, with its `path`.
    """

    path: str
    text: bytes
    shown_as: str
    place: Place
    includes: tuple[tuple[str, str], ...] = ()


class Prelude(NamedTuple):
    """What NVRTC reads before the source: `text`, then the `headers`. `as_nvcc` gives the 64-bit
    integers nvcc's types, and `default_device` takes unannotated code for device code. With
    `own_std`, the stand-in headers leave room for the source's own declarations in `std`."""

    text: str = ""
    headers: tuple[str, ...] = ()
    as_nvcc: bool = False
    default_device: bool = False
    own_std: bool = False


class Preprocessed(NamedTuple):
    """What nvcc's preprocessor made of an attempt. The `text` is empty if it failed."""

    attempt: object
    text: bytes
    log: str


@dataclass(frozen=True)
class Job:
    """A request with the headers that it can reach, and the folders and links that lead to them.

    `keep_in` is where the mirror stays afterwards, for a debugger to find the sources.
    `included_first` are the paths of the user's headers that an option includes, and
    `system_fingerprint` is that of the headers in `system_dirs`.

    The route that it takes sets the `prelude`, and says in `route` and `notes` what it did.
    `uninstantiated` are the kernel templates that host code would have added.
    """

    request: Request
    toolkit: Toolkit
    target: Target
    may_specialize: bool
    system_dirs: tuple[str, ...]
    source: File
    headers: tuple[File, ...]
    folders: frozenset[str]
    links: tuple[tuple[str, str], ...]
    absolute_includes: tuple[str, ...]
    spellings: frozenset[str]
    unsure: str
    undefined_then_defined: tuple[str, ...]  # of the request's defines
    declarations: Declarations
    included_first: tuple[str, ...]
    keep_in: str | None = None
    system_fingerprint: str = ""
    preprocessed: Preprocessed | None = None
    prelude: Prelude = field(default_factory=Prelude)
    route: str = ""
    notes: tuple[Diagnostic, ...] = ()
    uninstantiated: tuple[str, ...] = ()

    @property
    def files(self) -> tuple[File, ...]:
        return self.source, *self.headers

    @property
    def can_be_quick(self) -> bool:
        request = self.request
        return self.toolkit.version >= QUICK_SINCE and not (request.debug or request.sets_speed)

    @property
    def places(self) -> dict[str, Place]:
        files = self.headers if self.request.name == STRING_SOURCE_NAME else self.files
        return {it.shown_as: it.place for it in files}


def make_job(request: Request, choice: Choice, scan: Scan) -> Job:
    survey = scan.survey
    folders: set[str] = set()
    links: dict[str, str] = {}
    for root in request.roots:
        folders.add(_walk(root, folders, links))
    headers: dict[Place, File] = {}
    taken = {name := os.path.realpath(request.path) if request.keeps_paths else request.name}
    for place, text in survey.texts.items():
        path = _walk(survey.path(place), folders, links)
        if first := headers.get(survey.first_alias[place]):
            if path != first.path:  # a hard link
                links[path] = first.path
            continue
        shown_as = path if request.keeps_paths else os.path.normpath(place[1])
        while shown_as in taken:
            shown_as = f"./{shown_as}"
        taken.add(shown_as)
        headers[place] = File(path, text, shown_as, place)

    def includes(folder: Place) -> tuple[tuple[str, str], ...]:
        found = scan.found.get(folder, {}).items()
        return tuple((operand, headers[survey.first_alias[place]].path) for operand, place in found)

    beside = dict(includes((0, "")))
    specialize = choice.may_specialize and bool(
        any(map(_tests_specific_macro, scan.code)) or _SPECIFIC_INSTRUCTION.search(scan.code[0])
    )
    return Job(
        request=request,
        toolkit=choice.toolkit,
        target=Target(choice.target.number, "a") if specialize else choice.target,
        may_specialize=choice.may_specialize,
        system_dirs=(),
        source=File(request.path, request.source, name, (0, request.name), includes((0, ""))),
        headers=tuple(
            replace(file, includes=includes((root, os.path.dirname(path))))
            for (root, path), file in headers.items()
        ),
        folders=frozenset(filter(os.path.isdir, folders)),
        links=tuple(links.items()),
        absolute_includes=tuple(
            it for it in sorted(scan.spellings) if (0, it) in survey.texts and os.path.isabs(it)
        ),
        spellings=frozenset(scan.spellings),
        unsure=scan.unsure,
        undefined_then_defined=tuple(it for it, _ in request.fixed_defines if it in scan.replaced),
        declarations=guess_declarations(scan.code, scan.macros),
        included_first=tuple(filter(None, (beside.get(f'"{it}"') for it in request.pre_includes))),
    )


def with_files(job: Job, rewritten: Mapping[File, File]) -> Job:
    """The job with some of its files exchanged."""
    source, *headers = (rewritten.get(file, file) for file in job.files)
    return replace(job, source=source, headers=tuple(headers))


def kept_in(job: Job, folder: str) -> Job:
    """A source that was given as a str has no file but its copy in the mirror."""
    source = job.source
    if job.request.name == STRING_SOURCE_NAME:
        source = replace(source, shown_as=os.path.realpath(folder + source.path))
    return replace(job, source=source, keep_in=folder, preprocessed=None)


def traced(job: Job, *, quick: bool) -> Job:
    """A twin whose PTX says where each line came from, by file names that it cannot garble."""
    source, *headers = (replace(it, shown_as=f"/cukiln/{at}") for at, it in enumerate(job.files))
    request = replace(job.request, lineinfo=True, quick=quick)
    twin = replace(job, request=request, source=source, headers=tuple(headers))
    return replace(twin, keep_in=None, preprocessed=None)


@remembered
def _tests_specific_macro(code: str) -> bool:
    return "__CUDA_ARCH_" in code and bool(_SPECIFIC_MACRO.search(code))


def _walk(path: str, folders: set[str], links: dict[str, str]) -> str:
    """Follow a path as the kernel would, noting each folder and link on the way."""
    here = "/"
    for part in path.split("/"):
        folders.add(here)
        here = os.path.normpath(os.path.join(here, part))
        if os.path.islink(here):
            here = links.setdefault(here, os.path.realpath(here))
    return here
