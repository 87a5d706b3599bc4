"""Lists of targets, as nvcc, PyTorch and CMake spell them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cukiln.errors import InputError
from cukiln.targets.target import Target, parse_target

_ITEM = re.compile(r"(.*?)(\+ptx|-real|-virtual)?")


class TargetList(NamedTuple):
    """A real target stands for a cubin, and a virtual one for PTX.

    `settles_ptx` says that the spelling has its own way to ask for PTX, so none is added.
    """

    targets: tuple[Target, ...]
    settles_ptx: bool


def parse_targets(texts: Iterable[str]) -> TargetList:
    """`sm_80 compute_90`, PyTorch's `8.0;9.0a+PTX`, or CMake's `80-real;90`."""
    words = [it for text in texts for it in re.split(r"[\s,;]+", text.lower()) if it]
    if not words:
        raise InputError("The list of targets is empty", cause="invalid-target", fix="name one")
    targets = dict.fromkeys(it for word in words for it in _meaning(word))
    return TargetList(tuple(targets), not all(re.fullmatch(r"sm\w+", it) for it in words))


def _meaning(word: str) -> list[Target]:
    match = _ITEM.fullmatch(word)
    assert match
    target, mark = parse_target(match[1]), match[2]
    is_cmakes = not mark and re.fullmatch(r"[0-9]+[af]?", word)
    if mark == "-virtual" or target.virtual:
        return [replace(target, virtual=True)]
    return [target, replace(target, virtual=True)] if mark == "+ptx" or is_cmakes else [target]
