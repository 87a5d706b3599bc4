"""Records what some winners were compiled from, and finds what has changed in that since.

Files go by the names that an `#include` gives them, so the record holds in any checkout.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from cukiln.builder.request import ModuleSpec
from cukiln.compiler.build import Build, details_of
from cukiln.compiler.sources import files
from cukiln.errors import listed
from cukiln.winners.file import WinnersFile

_SHA256 = re.compile(r"[0-9a-f]{64}")
_AGAIN = " (again)"  # follows the name of a file, for each earlier file that has the same


def settings_of(module: ModuleSpec) -> dict[str, Any]:
    """Returns, as JSON has them, the settings that bear on the code and are not the defaults."""
    source = module.sources[0]
    settings = {
        "sources": [each.name for each in module.sources],
        "binaries": [_sha256(binary.data) for binary in module.binaries],
        "defines": dict(source.defines),
        "options": source.options,
        "pre_includes": source.pre_includes,
        "variants": [
            [each.name, each.when, each.defines, each.options] for each in module.variants
        ],
        "compiler": source.compiler != "auto" and source.compiler,
        "debug": source.debug,
        "quick": source.quick,
        "lto": module.linkage == "lto",
    }
    return dict(json.loads(json.dumps({name: value for name, value in settings.items() if value})))


def files_of(build: Build) -> dict[str, str]:
    """Returns the SHA-256 of the build's sources, and of the user's headers that they reach."""
    hashes: dict[str, str] = {}
    for source in (each for each in details_of(build).inputs if each.roots):
        headers = [
            (name, state) for (_, name), state in source.states.items() if _SHA256.match(state)
        ]
        for name, sha256 in [(os.path.basename(source.path), _sha256(source.text)), *headers]:
            while hashes.setdefault(name, sha256) != sha256:
                name += _AGAIN
    return dict(sorted(hashes.items()))


def changes_since(tuned: WinnersFile, module: ModuleSpec) -> Iterator[str]:
    """Yields a clause for each way in which the module is not the one that was tuned."""
    folders = {root for source in module.sources for root in source.roots}
    for label, sha256 in tuned.files.items():
        name = label.replace(_AGAIN, "")
        texts = (files.read(os.path.join(folder, name))[1] for folder in folders)
        if sha256 not in (found := [_sha256(text) for text in texts if text is not None]):
            yield f"{name} has {'changed' if found else 'gone'}"
    settings = settings_of(module)
    for name in sorted(settings.keys() | tuned.settings.keys()):
        if (before := tuned.settings.get(name)) != (now := settings.get(name)):
            yield f"they were tuned with {name} = {json.dumps(before)}, and not {json.dumps(now)}"
    if outdated := [f"{each.key_value} on {each.gpu}" for each in tuned.winners if each.outdated]:
        yield f"these have not been tuned again since an edit: {listed(outdated)}"


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
