"""Reads and writes a winners file, as `docs/searches.md` has it. Add fields, but rename none."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cukiln.binary.region import report_read_errors
from cukiln.errors import InputError, listed
from cukiln.tables import BOOLEAN, COUNT, STRING, TABLE, TABLES, Table, ValueType
from cukiln.targets.target import parse_target
from cukiln.text import clean
from cukiln.winners.expressions import Expression

VERSION = 1
MAX_BYTES = 16 << 20

_FORMAT = "cukiln-winners"
_TEXTS = ValueType(
    "a table of texts", (dict,), allows=lambda table: {*map(type, table.values())} <= {str}
)
_FILE_FIELDS = {
    **dict.fromkeys(("format", "kernel"), STRING),
    "version": COUNT,
    "settings": TABLE,
    "files": _TEXTS,
    "winners": TABLES,
}
_WINNER_FIELDS = {
    **dict.fromkeys(("gpu", "target", "toolkit", "key", "instantiation", "where"), STRING),
    **dict.fromkeys(("arrays", "launch"), _TEXTS),
    **dict.fromkeys(("configuration", "defines"), TABLE),
    "key_value": ValueType("a value", (list, str, int, float, bool, type(None))),
    "microseconds": ValueType("a number", (int, float)),
    "outdated": BOOLEAN,
}
_OPTIONAL_SETTINGS = "shared_bytes", "cluster", "cooperative", "programmatic", "carveout"
_LAUNCH_FIELDS = dict.fromkeys(("grid", "block", *_OPTIONAL_SETTINGS), STRING)


class Winner(NamedTuple):
    """The fastest configuration for one GPU model and key. Its rules are `Expression` texts."""

    gpu: str
    target: str
    toolkit: str
    arrays: Mapping[str, str]
    key: str
    key_value: object
    configuration: Mapping[str, Any]
    launch: Mapping[str, str]
    microseconds: float
    defines: Mapping[str, Any] = {}
    instantiation: str = ""
    where: str = "True"
    outdated: bool = False

    @property
    def purpose(self) -> str:
        """What it won for. A file holds one winner for each."""
        return json.dumps([self.gpu, sorted(self.arrays.items()), self.key_value])


class WinnersFile(NamedTuple):
    """A kernel's winners, with the compile's `settings` and the SHA-256 of the source's `files`."""

    kernel: str
    settings: Mapping[str, Any]
    files: Mapping[str, str]
    winners: Sequence[Winner]

    def to_json(self) -> dict[str, Any]:
        winners = [
            {
                name: value
                for name, value in winner._asdict().items()
                if (name, value) not in Winner._field_defaults.items()
            }
            for winner in self.winners
        ]
        return {"format": _FORMAT, "version": VERSION, **self._asdict(), "winners": winners}

    def to_text(self) -> str:
        """Returns JSON with a line for each source file and each of a winner's fields."""
        return f"{_laid_out(self.to_json(), depth=0)}\n"


def read_winners(path: str) -> WinnersFile:
    with report_read_errors(path), open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"It is larger than {MAX_BYTES:,} bytes")
        fields = json.loads(clean(data))
    except (ValueError, RecursionError) as error:
        raise _invalid(path, f"It is not valid JSON: {error}.") from None
    return winners_from_json(fields, path)


def winners_from_json(fields: object, name: str) -> WinnersFile:
    """Checks a file's contents. `name` is for errors."""
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise _invalid(name, f'It lacks "format": "{_FORMAT}".')
    if isinstance(version := fields.get("version"), int) and version > VERSION:
        raise InputError(
            f"{name} holds winners in format {version}",
            cause="invalid-winners",
            evidence=f"This cukiln reads formats up to {VERSION}.",
            fix="update cukiln",
        )
    try:
        top = _checked(fields, _FILE_FIELDS, {})
        winners = [
            Winner(**_checked(each, _WINNER_FIELDS, Winner._field_defaults))
            for each in top["winners"]
        ]
        for winner in winners:
            parse_target(winner.target)
            for text in (winner.key, winner.where, *winner.launch.values()):
                Expression(text)
            _checked(winner.launch, _LAUNCH_FIELDS, dict.fromkeys(_OPTIONAL_SETTINGS))
    except InputError as error:
        raise _invalid(name, f"{error.summary}. {error.evidence}") from None
    if not winners:
        raise _invalid(name, "It has no winner.")
    return WinnersFile(top["kernel"], top["settings"], top["files"], winners)


def _checked(
    fields: Mapping[str, Any], types: Mapping[str, ValueType], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    values = {**defaults, **Table("", "", (), fields).checked_values(types)}
    if missing := types.keys() - values.keys():
        raise InputError(f"It lacks {listed(sorted(missing))}")
    return values


def _invalid(name: str, evidence: str) -> InputError:
    return InputError(
        f"{name} is no usable file of winners",
        cause="invalid-winners",
        evidence=evidence,
        fix=["correct it", "delete it, and write it again with the tuned kernel's save()"],
    )


def _laid_out(value: Any, depth: int) -> str:
    if isinstance(value, dict) and value and depth < 3:
        items = [
            f"{json.dumps(name)}: {_laid_out(item, depth + 1)}" for name, item in value.items()
        ]
        opening, closing = "{}"
    elif isinstance(value, list) and value and depth < 2:
        items, (opening, closing) = [_laid_out(item, depth + 1) for item in value], "[]"
    else:
        return json.dumps(value)
    indent = "\n" + "  " * depth
    return f"{opening}{indent}  {f',{indent}  '.join(items)}{indent}{closing}"
