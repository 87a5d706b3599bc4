"""What a bundle was made from, by content, so that telling its age takes no compiler."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from cukiln.binary.region import naming_damage
from cukiln.bundle.config import Config
from cukiln.cache.store import digest
from cukiln.compat.rules import Machine
from cukiln.compiler.build import Inputs
from cukiln.compiler.files import NO_FILE
from cukiln.text import clean

_SEVERAL = "builds read different texts"  # which no file will ever match
_HEADER_SUFFIXES = ("", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".cu", ".inc", ".inl", ".tcc")


def described(
    config: Config, fleet: Sequence[Machine], states: Mapping[str, str]
) -> dict[str, Any]:
    """The manifest's `inputs`. A place where a header was looked for in vain is null."""
    prefix = config.resolve("")
    files = {path.removeprefix(prefix): state or None for path, state in states.items()}
    return {"settings": _settings_digest(config, fleet), "files": dict(sorted(files.items()))}


def states_of(read: Iterable[Inputs]) -> dict[str, str]:
    """By path: a file's SHA-256, NO_FILE for a folder, or nothing."""
    states: dict[str, str] = {}
    for it in read:
        aliases = {f"same as {place}": state for place, state in it.states.items()}
        seen = [(it.path, hashlib.sha256(it.text).hexdigest())]
        seen += (
            (os.path.join(it.roots[root], path), aliases.get(state, state))
            for (root, path), state in it.states.items()
        )
        for path, state in seen:
            states[path] = state if states.get(path, state) == state else _SEVERAL
    return states


def changes(config: Config, fleet: Sequence[Machine], inputs: Mapping[str, Any]) -> Iterator[str]:
    if inputs.get("settings") != _settings_digest(config, fleet):
        yield "Its settings, targets or fleet have changed."
    for name, state in dict(inputs.get("files", {})).items():
        now = _states_now(config.resolve(name))
        if state not in now:
            how = "appeared" if state is None else "gone" if None in now else "changed"
            yield f"{name} has {how}."


def _states_now(path: str) -> set[str | None]:
    """A source counts by its clean text, and a compiled part by its bytes."""
    if os.path.isdir(path):  # which shadows nothing, unless it holds a header
        suffixes = (os.path.splitext(it)[1] for _, _, names in os.walk(path) for it in names)
        return {NO_FILE} if any(it in _HEADER_SUFFIXES for it in suffixes) else {NO_FILE, None}
    if not os.path.isfile(path):
        return {NO_FILE if os.path.exists(path) else None}
    with naming_damage(path), open(path, "rb") as file:
        data = file.read()
    return {hashlib.sha256(it).hexdigest() for it in (data, clean(data))}


def _settings_digest(config: Config, fleet: Sequence[Machine]) -> str:
    """Of plain values only, so that a later release computes the same."""

    def plain(key: str, value: Any) -> object:
        if key == "variants":
            return [(it.name, sorted(it.defines.items()), it.options, it.when) for it in value]
        return value

    modules = [
        (it.name, it.sources, sorted(it.matrix.items()), key, plain(key, it.settings.get(key)))
        for it in config.modules
        for key in ["", *sorted(it.settings.keys() - {"timeout"})]
    ]
    targets = config.targets and (
        list(map(str, config.targets.targets)),
        config.targets.settles_ptx,
    )
    machines = sorted({(it.gpu, str(it.driver), it.force_ptx, it.disable_jit) for it in fleet})
    return digest(modules, targets, machines, str(config.driver), config.ptx)
