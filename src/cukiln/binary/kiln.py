"""The `.kiln` bundle: a zip that starts with its manifest. `docs/bundles.md` has the fields."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from cukiln.binary.image import MAX_ENTRY_BYTES, Label, Payload
from cukiln.binary.packages import open_zip, zip_damage
from cukiln.binary.region import DamageError, Region, check_limit
from cukiln.errors import InputError
from cukiln.targets.facts import Version
from cukiln.targets.target import parse_target

if TYPE_CHECKING:
    from zipfile import ZipFile

VERSION = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 64 << 20

_FORMAT = "cukiln-bundle"
_START = re.compile(rb'(?s)PK\x03\x04.{26}manifest\.json.{0,100}"cukiln-bundle"')


class Piece(NamedTuple):
    """An entry to be written. `version` is as an Entry's, and `signatures` is JSON."""

    kind: str
    target: str
    version: Version
    toolkit: str
    variant: str | None
    code: bytes
    signatures: bytes


class Contents(NamedTuple):
    """A module to be written. `stem` is an identifier that no other in the bundle has."""

    label: Label
    stem: str
    pieces: Sequence[Piece]


def is_bundle(head: bytes) -> bool:
    return bool(_START.match(head))


def pack(modules: Sequence[Contents], inputs: Mapping[str, object]) -> bytes:
    """The same modules give the same bytes. Nothing is compressed, as a wheel does that itself."""
    import zipfile

    members: dict[bytes, dict[str, Any]] = {}  # by content, which entries may share

    def member(path: str, data: bytes) -> dict[str, object]:
        if data not in members:
            members[data] = {
                "path": path,
                "size": len(data),
                "sha256": hashlib.sha256(data).hexdigest(),
            }
        return members[data]

    def entry(stem: str, it: Piece) -> dict[str, object]:
        return {
            "kind": it.kind,
            "target": it.target,
            "version": str(it.version),
            "toolkit": it.toolkit,
            "variant": it.variant,
            "code": member(f"{stem}/{it.target}.{it.kind}", it.code),
            "signatures": member(f"{stem}/{it.target}.json", it.signatures),
        }

    described = [
        {
            "name": label.name,
            "defines": label.defines,
            "entries": [entry(stem, it) for it in pieces],
        }
        for label, stem, pieces in modules
    ]
    manifest = {"format": _FORMAT, "version": VERSION, "modules": described, "inputs": inputs}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        paths = ((it["path"], data) for data, it in members.items())
        for path, data in [(MANIFEST, json.dumps(manifest).encode()), *paths]:
            info = zipfile.ZipInfo(path)
            info.external_attr = 0o644 << 16
            archive.writestr(info, data)
    return buffer.getvalue()


class Bundle:
    """Reads the manifest on construction, and a member when it is used. Raises DamageError."""

    def __init__(self, region: Region, name: str) -> None:
        self._archive = open_zip(region)
        try:
            with zip_damage():
                size = self._archive.getinfo(MANIFEST).file_size
                check_limit("bytes in a manifest", size, MAX_MANIFEST_BYTES)
                manifest = json.loads(self._archive.read(MANIFEST))
            if manifest["version"] > VERSION:
                raise InputError(
                    f"{name} is a bundle of format {manifest['version']}",
                    cause="bundle-too-new",
                    evidence=f"This cukiln reads formats up to {VERSION}.",
                    fix=["update cukiln", "build the bundle again with this one"],
                )
            self.inputs = dict(manifest["inputs"])
            self.modules = [
                (Label(str(it["name"]), dict(it["defines"])), list(self._entries(it["entries"])))
                for it in manifest["modules"]
            ]
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise DamageError(f"its manifest is malformed ({error!r:.100})") from None

    def _entries(self, entries: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        """The fields of each Entry."""
        for it in entries:
            code = self._region(it["code"])
            yield {
                "kind": str(it["kind"]),
                "size": code.size,
                "stored_size": code.size,
                "relocatable": False,
                "grouped": False,
                "arch": parse_target(it["target"]),
                "version": Version.parse(it["version"]),
                "payload": Payload(code, None, code.size),
                "variant": it["variant"],
                "signatures": self._region(it["signatures"]),
            }

    def _region(self, fields: Mapping[str, Any]) -> Region:
        size = self._archive.getinfo(fields["path"]).file_size
        check_limit("bytes in one entry", size, MAX_ENTRY_BYTES)
        return Region(_Member(self._archive, fields["path"], fields["sha256"]), 0, size)


class _Member:
    def __init__(self, archive: "ZipFile", path: str, sha256: str) -> None:
        self._archive, self._path, self._sha256 = archive, path, sha256

    def __getitem__(self, span: slice) -> bytes:
        return self._data[span]

    @cached_property
    def _data(self) -> bytes:
        with zip_damage():
            data = self._archive.read(self._path)
        if hashlib.sha256(data).hexdigest() != self._sha256:
            raise DamageError(f"its member {self._path} fails its checksum")
        return data
