"""Reads TOML tables, checks the types of their values, and reports each mistake at its line."""

import contextlib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from cukiln.errors import InputError, nearest
from cukiln.text import clean

MAX_CONFIG_BYTES = 1 << 20


class Table(NamedTuple):
    """A table of a TOML file, with what is needed to find its lines.

    Attributes:
        file: The file's path.
        text: The whole file. It is empty for a table that was made in code.
        keys: The keys that lead from the top of the file to this table.
        values: The table's contents, as parsed and not yet checked.
    """

    file: str
    text: str
    keys: tuple[str, ...]
    values: Mapping[str, Any]

    def checked_values(self, schema: Mapping[str, "ValueType"]) -> dict[str, Any]:
        """Returns the values, after checking that each key is in `schema` and has that type.

        Keys are returned in lower case, with underscores in place of hyphens.
        """
        checked: dict[str, Any] = {}
        for key, value in self.values.items():
            normalized = key.lower().replace("-", "_")
            with self.locating_errors(key):
                if normalized not in schema:
                    raise InputError(f"There is no key {key!r}", fix=nearest(normalized, schema))
                if normalized in checked:
                    raise InputError(f"{normalized} is given twice", fix="keep one")
                checked[normalized] = schema[normalized].checked(key, value)
        return checked

    def child(self, key: str, values: object) -> "Table":
        """Returns `values` as the table that is nested under `key`. Raises if it is no table."""
        with self.locating_errors(key):
            return self._replace(keys=(*self.keys, key), values=TABLE.checked(key, values))

    @contextlib.contextmanager
    def locating_errors(self, key: str = "") -> Iterator[None]:
        """Reports any InputError from its block at the line of `key`, or else of the table."""
        try:
            yield
        except InputError as error:
            error.cause = error.cause or "invalid-config"
            if not self.text:
                raise
            line = self._line_of((*self.keys, key))
            quoted = f"{line:>4} | {self.text.split(chr(10))[line - 1][:200]}"
            raise InputError(
                f"{self.file}:{line}: {error.summary}",
                cause=error.cause,
                evidence=f"{quoted}\n{error.evidence}".rstrip(),
                fix=error.fix,
            ) from None

    def _line_of(self, keys: tuple[str, ...]) -> int:
        """Returns the line number of a nested key.

        tomllib keeps no positions, so each key is searched for in the text after the one before.
        """
        string_or_comment = r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*')|#.*"""
        uncommented = re.sub(string_or_comment, lambda match: match[1] or "", self.text)
        offset = 0
        for key in filter(None, keys):
            word = re.escape(key).replace("_", "[-_]")
            pattern = rf"""(?:^|[\[{{,.])[ \t]*["']?({word})["']?[ \t]*[=.\]]"""
            search = re.compile(pattern, re.MULTILINE | re.IGNORECASE).search
            if match := search(uncommented, max(0, offset - 1)):
                offset = match.end(1)
        return uncommented.count("\n", 0, offset) + 1


class ValueType(NamedTuple):
    """What a key's value must be.

    Attributes:
        description: How an error names this type, after "must be".
        types: The Python types that the value, or each element of a list, may have.
        is_list: Whether the value is a list. A single value then stands for a list of one.
        allows: A further test of the value, or of each element of a list.
    """

    description: str
    types: tuple[type, ...]
    is_list: bool = False
    allows: Callable[[Any], bool] = lambda _: True

    def checked(self, key: str, value: Any) -> Any:
        """Returns the value of `key`, as a list if `is_list`. Raises if it has another type."""
        elements = value if self.is_list and isinstance(value, list) else [value]
        if not all(type(element) in self.types and self.allows(element) for element in elements):
            raise InputError(
                f"{key} must be {self.description}",
                cause="invalid-config",
                fix=f"give {self.description}",
            )
        return elements if self.is_list else value


TABLE = ValueType("a table", (dict,))
TABLES = ValueType("a list of tables", (dict,), is_list=True)
STRING = ValueType("text in quotes", (str,))
STRINGS = ValueType("a list of texts in quotes", (str,), is_list=True)
BOOLEAN = ValueType("true or false", (bool,))
COUNT = ValueType("a whole number from 0", (int,), allows=lambda number: number >= 0)
SECONDS = ValueType("a number above 0", (int, float), allows=lambda number: number > 0)
STRING_OR_NUMBER = ValueType("text or a number", (str, int, float))
STRINGS_OR_NUMBERS = ValueType("a list of texts or numbers", STRING_OR_NUMBER.types, is_list=True)


def one_of_strings(*choices: str) -> ValueType:
    description = " or ".join(f'"{choice}"' for choice in choices)
    return ValueType(description, (str,), allows=choices.__contains__)


def parse_table(data: bytes, file: str) -> Table:
    """Parses a TOML file's bytes, and returns its top-level table."""
    try:
        if len(data) > MAX_CONFIG_BYTES:
            raise ValueError(f"It is larger than {MAX_CONFIG_BYTES:,} bytes")
        # A comment may be in any encoding, and pasted text may have no-break spaces.
        text = clean(data).decode(errors="replace").replace("\xa0", " ")
        return Table(file, text, (), tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file} is not valid TOML",
            cause="invalid-config",
            evidence=f"{error}.",
            fix='correct that line; text needs straight quotes, as in targets = ["sm_90"]',
        ) from None
