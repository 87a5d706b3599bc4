"""Everything that one compile reads, frozen at one moment."""

import os
import re
from dataclasses import dataclass

from cukiln.compiler.declarations import Declarations, guess_declarations
from cukiln.compiler.files import Place
from cukiln.compiler.request import Request
from cukiln.compiler.scanner import Scan
from cukiln.targets.target import Target
from cukiln.toolchain.choose import Choice
from cukiln.toolchain.toolkit import Toolkit

# A source that tests these would compile without the `a` target, and quietly take its slow path.
_SPECIFIC_MACRO = re.compile(r"\b__CUDA_ARCH_(FEAT_SM\d+_ALL|SPECIFIC__|FAMILY_SPECIFIC__)\b")


@dataclass(frozen=True)
class Header:
    """`path` has no links in it. `shown_as` is its `__FILE__`, and its name in the log."""

    path: str
    text: bytes
    shown_as: str
    place: Place


@dataclass(frozen=True)
class Job:
    """A request with the headers that it can reach, and the folders and links that lead to them."""

    request: Request
    toolkit: Toolkit
    target: Target
    may_specialize: bool
    system_dirs: tuple[str, ...]
    headers: tuple[Header, ...]
    folders: frozenset[str]
    links: tuple[tuple[str, str], ...]
    absolute_includes: tuple[str, ...]
    spellings: frozenset[str]
    unsure: str
    undefined_then_defined: tuple[str, ...]  # of the request's defines
    declarations: Declarations


def make_job(request: Request, choice: Choice, scan: Scan, system_dirs: tuple[str, ...]) -> Job:
    survey = scan.survey
    folders: set[str] = set()
    links: dict[str, str] = {}
    for root in request.roots:
        folders.add(_walk(root, folders, links))
    headers: dict[Place, Header] = {}
    taken = {request.name}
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
        headers[place] = Header(path, text, shown_as, place)

    specialize = choice.may_specialize and any(map(_SPECIFIC_MACRO.search, scan.code))
    return Job(
        request=request,
        toolkit=choice.toolkit,
        target=Target(choice.target.number, "a") if specialize else choice.target,
        may_specialize=choice.may_specialize,
        system_dirs=system_dirs if scan.reaches_toolkit else (),
        headers=tuple(headers.values()),
        folders=frozenset(filter(os.path.isdir, folders)),
        links=tuple(links.items()),
        absolute_includes=tuple(
            it for it in sorted(scan.spellings) if (0, it) in survey.texts and os.path.isabs(it)
        ),
        spellings=frozenset(scan.spellings),
        unsure=scan.unsure,
        undefined_then_defined=tuple(name for name, _ in request.defines if name in scan.replaced),
        declarations=guess_declarations(scan.code),
    )


def _walk(path: str, folders: set[str], links: dict[str, str]) -> str:
    """Follow a path as the kernel would, noting each folder and link on the way."""
    here = "/"
    for part in path.split("/"):
        folders.add(here)
        here = os.path.normpath(os.path.join(here, part))
        if os.path.islink(here):
            here = links.setdefault(here, os.path.realpath(here))
    return here
