"""Records the files and settings that a bundle was made from, and finds what has changed since.

Files are compared by content, so the check needs no compiler and does not trust timestamps.
`toolchains` does the same for what is installed.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from cukiln.binary.region import report_read_errors
from cukiln.bundle.config import Config, ModuleConfig
from cukiln.cache.store import digest
from cukiln.compat.rules import Machine
from cukiln.compiler.build import CompileInputs
from cukiln.compiler.sources.files import NO_FILE, alias_state
from cukiln.text import clean

# The state of a file that was edited between two compiles. No file will ever match it.
_INCONSISTENT = "builds read different texts"
_EXPORTED_CODE = re.compile(r".+\.(sm_\w+\.cubin|compute_\w+\.ptx|fatbin|kiln)")


def describe_inputs(
    config: Config, fleet: Sequence[Machine], states: Mapping[str, str]
) -> dict[str, Any]:
    """Returns those `inputs` of the bundle's manifest that stand for its settings and files.

    A path where a header was looked for and not found is recorded as null.
    """
    prefix = config.resolve("")
    files = {path.removeprefix(prefix): state or None for path, state in states.items()}
    return {
        "settings": _settings_digest(config, fleet),
        "files": dict(sorted(files.items())),
        "aliases": _aliases(prefix, files),
    }


def file_states(sources: Iterable[CompileInputs]) -> dict[str, str]:
    """Returns what the compiles found at each path: a file's SHA-256, `NO_FILE` or "".

    `NO_FILE` stands for a folder, and the empty string for nothing at all.
    """
    states: dict[str, str] = {}
    for source in sources:
        # A second path to one file has a state that names the first. Here it gets the hash.
        aliases = {alias_state(header): state for header, state in source.states.items()}
        observed = [(source.path, _sha256(source.text))]
        observed += (
            (os.path.join(source.roots[root], path), aliases.get(state, state))
            for (root, path), state in source.states.items()
        )
        for path, state in observed:
            states[path] = state if states.get(path, state) == state else _INCONSISTENT
    return states


def changes(config: Config, fleet: Sequence[Machine], inputs: Mapping[str, Any]) -> Iterator[str]:
    """Yields a sentence for each difference between the recorded `inputs` and the project now."""
    if inputs.get("settings") != _settings_digest(config, fleet):
        yield "Its settings, targets or fleet have changed."
    folder, files = config.resolve(""), dict(inputs.get("files", {}))
    aliases = _aliases(folder, files)
    recorded_aliases = dict(inputs.get("aliases", aliases))  # which the first bundles lack
    for name, state in files.items():
        matching = _matching_states(os.path.join(folder, name))
        if state not in matching:
            change = "appeared" if state is None else "gone" if None in matching else "changed"
            yield f"{name} has {change}."
        elif (first := aliases.get(name)) != (recorded := recorded_aliases.get(name)):
            change = "now" if first else "no longer"
            yield f"{name} is {change} the same file as {first or recorded}."


def states_on_disk(paths: Iterable[str]) -> dict[str, str]:
    """Returns the SHA-256 of each of the paths that is a file."""
    return {path: _sha256(_read(path)) for path in paths if os.path.isfile(path)}


def _aliases(folder: str, files: Mapping[str, str | None]) -> dict[str, str]:
    """Returns each path that leads to an earlier one's file or folder, with that earlier path.

    `#pragma once` tells a link from a copy, so equal contents do not make an equal compile.
    """
    first_names: dict[tuple[int, int], str] = {}
    aliases = {}
    for name in sorted(filter(files.get, files)):
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(folder, name))
            if (first := first_names.setdefault((status.st_dev, status.st_ino), name)) != name:
                aliases[name] = first
    return aliases


def _matching_states(path: str) -> set[str | None]:
    """Returns every recorded state that the path matches now. None stands for nothing there.

    A source is recorded by the hash of its cleaned text, and a compiled part by that of its bytes.
    """
    if os.path.isdir(path):
        return {NO_FILE, None} if _holds_only_exports(path) else {NO_FILE}
    if not os.path.isfile(path):
        return {NO_FILE if os.path.exists(path) else None}
    data = _read(path)
    return {_sha256(data), _sha256(clean(data))}


def _holds_only_exports(folder: str) -> bool:
    """Tells whether a folder shadows no header, as when the build itself made it for its output.

    An `#include` can name any file, so a header cannot be told by its suffix.
    """
    with report_read_errors(folder), os.scandir(folder) as entries:
        return all(
            _holds_only_exports(entry.path)
            if entry.is_dir(follow_symlinks=False)
            else _EXPORTED_CODE.fullmatch(entry.name)
            for entry in entries
        )


def _read(path: str) -> bytes:
    with report_read_errors(path), open(path, "rb") as file:
        return file.read()


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _settings_digest(config: Config, fleet: Sequence[Machine]) -> str:
    """Hashes the settings, the targets and the fleet.

    Only plain values go into the hash, so that a later release computes the same one.
    """
    modules = [
        (module.name, module.sources, *_plain_defines(module), key, _plain_value(module, key))
        for module in config.modules
        # The empty key gives a row to a module that has no settings.
        for key in ["", *sorted(module.settings.keys() - {"timeout"})]
    ]
    targets = config.targets and (
        list(map(str, config.targets.targets)),
        config.targets.specifies_ptx,
    )
    machines = {
        (machine.gpu, str(machine.driver), machine.force_ptx, machine.disable_jit)
        for machine in fleet
    }
    return digest(modules, targets, sorted(machines), str(config.driver), config.ptx)


def _plain_defines(module: ModuleConfig) -> list[object]:
    matrices = [sorted(matrix.items()) for matrix in module.matrices]
    return [*matrices, module.winners.to_text()] if module.winners else [*matrices]


def _plain_value(module: ModuleConfig, key: str) -> object:
    """Returns a module's setting, with any variants as tuples."""
    if key != "variants":
        return module.settings.get(key)
    return [
        (variant.name, sorted(variant.defines.items()), variant.options, variant.when)
        for variant in module.settings[key]
    ]
