"""Records which source some winners were tuned with, and finds what has changed in it since.

Files go by the names that an `#include` gives them, so the record holds in any checkout.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence

from cukiln.compiler.build import Build, details_of
from cukiln.compiler.sources import files
from cukiln.errors import listed
from cukiln.winners.file import WinnersFile

_SHA256 = re.compile(r"[0-9a-f]{64}")


def files_of(build: Build) -> dict[str, str]:
    """Returns the SHA-256 of the build's sources, and of the user's headers that they reach."""
    hashes: dict[str, str] = {}
    for source in details_of(build).inputs:
        hashes |= {
            name: state for (_, name), state in source.states.items() if _SHA256.match(state)
        }
        if source.roots:  # which a part that is compiled already lacks
            hashes[os.path.basename(source.path)] = hashlib.sha256(source.text).hexdigest()
    return dict(sorted(hashes.items()))


def changes_since(
    tuned: WinnersFile, folders: Sequence[str], options: Sequence[str]
) -> Iterator[str]:
    """Yields a clause for each way in which a source, in those folders, is not the tuned one."""
    for name, sha256 in tuned.files.items():
        texts = (files.read(os.path.join(folder, name))[1] for folder in folders)
        found = [hashlib.sha256(text).hexdigest() for text in texts if text is not None]
        if sha256 not in found:
            yield f"{name} has {'changed' if found else 'gone'}"
    if sorted(options) != sorted(tuned.options):
        yield f"they were tuned with the options {list(tuned.options)}, and not {list(options)}"
    if outdated := [f"{each.key_value} on {each.gpu}" for each in tuned.winners if each.outdated]:
        yield f"these have not been tuned again since an edit: {listed(outdated)}"
