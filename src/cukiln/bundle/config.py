"""Reads `cukiln.toml`, or `[tool.cukiln]` in `pyproject.toml`."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cukiln.binary.region import naming_damage
from cukiln.builder.variants import Variant
from cukiln.bundle import tables
from cukiln.bundle.tables import COUNT, NAME, NAMES, SECONDS, SWITCH, TABLE, TEXT, TEXTS, Table
from cukiln.compiler.options import refusal_of, sort_options
from cukiln.compiler.request import StrPath, absolute, macros_of, strings_of
from cukiln.errors import InputError
from cukiln.targets.facts import Version, parse_driver
from cukiln.targets.lists import TargetList, parse_targets

MAX_COMBINATIONS = 10_000

_FILE_NAMES = "cukiln.toml", "pyproject.toml"
# Those of `compile`. At the top of the file they hold for every module.
_SETTINGS = {
    **dict.fromkeys(("include_dirs", "options", "names"), TEXTS),
    **dict.fromkeys(("debug", "lineinfo", "lto", "fallback"), SWITCH),
    **dict.fromkeys(("max_registers", "max_spill_bytes", "max_stack_bytes"), COUNT),
    "optimize": tables.one_of("full", "quick"),
    "compiler": tables.one_of("auto", "nvrtc", "nvcc"),
    "defines": TABLE,
    "variants": tables.TABLES,
    "toolkit": NAME,
    "timeout": SECONDS,
}
_OF_THE_BUNDLE = {
    **dict.fromkeys(("output", "fleet"), TEXT),
    "targets": NAMES,
    "driver": NAME,
    "ptx": SWITCH,
    "sources": TEXTS,
    "modules": TABLE,
}
_OF_A_VARIANT = {"name": TEXT, "when": TEXT, "defines": TABLE, "options": TEXTS}


class ModuleConfig(NamedTuple):
    """Paths are as written. `matrix` has each define's values, and `table` is where to blame."""

    name: str
    sources: tuple[str, ...]
    matrix: Mapping[str, tuple[str, ...]]
    settings: Mapping[str, Any]
    table: Table


class Config(NamedTuple):
    """`path`, `output` and `fleet` are absolute."""

    path: str
    output: str
    modules: tuple[ModuleConfig, ...]
    targets: TargetList | None
    fleet: str | None
    driver: Version | None
    ptx: bool | None

    def resolve(self, path: str) -> str:
        return os.path.join(os.path.dirname(self.path), os.path.expanduser(path))


def read_config(given: StrPath) -> Config:
    """`given` is the file, or the folder that holds it."""
    path = _find(*strings_of("config", [given]))
    with naming_damage(path), open(path, "rb") as file:
        document = tables.parse_table(file.read(tables.MAX_CONFIG_BYTES + 1), path)
    return config_of(_cukilns_table(document))


def config_of(top: Table) -> Config:
    values = top.only(_SETTINGS | _OF_THE_BUNDLE)
    folder = os.path.dirname(path := absolute(top.file))
    with top.blaming("targets"):
        targets = parse_targets(map(str, values["targets"])) if "targets" in values else None
    with top.blaming("driver"):
        driver = parse_driver(str(values["driver"])) if "driver" in values else None
    with top.blaming():
        output, fleet = strings_of(
            "paths", [values.get("output", "kernels.kiln"), values.get("fleet", "")]
        )
    return Config(
        path=path,
        output=os.path.join(folder, os.path.expanduser(output)),
        modules=_modules(top, values),
        targets=targets,
        fleet=os.path.join(folder, os.path.expanduser(fleet)) if fleet else None,
        driver=driver,
        ptx=values.get("ptx"),
    )


def _find(given: str) -> str:
    paths = [os.path.join(given, it) for it in _FILE_NAMES] if os.path.isdir(given) else [given]
    if found := next(filter(os.path.isfile, paths), None):
        return found.removeprefix("./")
    raise InputError(
        f"There is no {' or '.join(it.removeprefix('./') for it in paths)}",
        cause="invalid-config",
        fix='write a cukiln.toml with sources = ["kernels.cu"] and targets = ["sm_90"]',
    )


def _cukilns_table(document: Table) -> Table:
    tool = document.values.get("tool")
    if isinstance(tool, dict) and "cukiln" in tool:
        return document.child("tool", tool).child("cukiln", tool["cukiln"])
    if os.path.basename(document.file).lower() == "pyproject.toml":
        raise InputError(
            f"{document.file} has no [tool.cukiln]",
            cause="invalid-config",
            fix=["add that table", "write a cukiln.toml"],
        )
    return document


def _modules(top: Table, values: Mapping[str, Any]) -> tuple[ModuleConfig, ...]:
    modules = tuple(_each_module(top, values))
    names = [it.name for it in modules]
    count = sum(math.prod(map(len, it.matrix.values())) for it in modules)
    with top.blaming("sources" if "sources" in values else "modules"):
        if not modules:
            raise InputError("It names no source", fix='add sources = ["kernels.cu"]')
        if len(set(names)) < len(names):
            twice = next(it for it in names if names.count(it) > 1)
            raise InputError(f"Two modules are called {twice}", fix="name one as [modules.NAME]")
        if count > MAX_COMBINATIONS:
            raise InputError(
                f"Its defines make {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}",
                fix="pass some values to the kernels as arguments",
            )
    return modules


def _each_module(top: Table, values: Mapping[str, Any]) -> Iterator[ModuleConfig]:
    shared = _settings(top, values)
    for source in values.get("sources", ()):
        name = os.path.splitext(os.path.basename(source))[0]
        yield _module(name, [source], shared, {}, top._replace(keys=(*top.keys, "sources")))
    listed = top.child("modules", values.get("modules", {}))
    for name, fields in listed.values.items():
        table = listed.child(name, fields)
        own = table.only(_SETTINGS | {"source": TEXTS})
        with table.blaming():
            if not own.get("source"):
                raise InputError(f"The module {name} has no source", fix='add source = "k.cu"')
        yield _module(name, own["source"], shared, _settings(table, own), table)


def _module(
    name: str, sources: list[str], shared: dict[str, Any], own: dict[str, Any], table: Table
) -> ModuleConfig:
    settings = shared | own
    for key in {"include_dirs", "options"} & shared.keys() & own.keys():
        settings[key] = shared[key] + own[key]
    settings.pop("defines", None)
    matrix = shared.get("defines", {}) | own.get("defines", {})
    with table.blaming():
        _refuse_overridden(matrix, settings)
    return ModuleConfig(name, tuple(sources), matrix, settings, table)


def _refuse_overridden(matrix: Mapping[str, Sequence[str]], settings: Mapping[str, Any]) -> None:
    """A bundle's modules are found by their defines, so those must be the true ones."""
    variants = settings.get("variants", ())
    options = [*settings.get("options", ()), *(each for it in variants for each in it.options)]
    others = [
        *dict(sort_options(options).defines),
        *(name for it in variants for name in it.defines),
    ]
    if name := next((it for it in others if it in matrix), None):
        raise InputError(
            f"{name} is among the defines, and is also set by a variant or an option",
            fix="keep one; a value that depends on the variant goes into every variant",
        )


def _settings(table: Table, values: Mapping[str, Any]) -> dict[str, Any]:
    settings = {key: it for key, it in values.items() if key in _SETTINGS}
    if "defines" in settings:
        defines = table.child("defines", settings["defines"])
        settings["defines"] = {name: _values_of(name, defines) for name in defines.values}
    if "variants" in settings:
        settings["variants"] = [_variant(table.child("variants", it)) for it in values["variants"]]
    if "toolkit" in settings:
        settings["toolkit"] = str(settings["toolkit"])
    with table.blaming("options"):
        _refuse_folders(settings.get("options", ()))
    return settings


def _values_of(name: str, defines: Table) -> tuple[str, ...]:
    given = defines.values[name]
    with defines.blaming(name):
        if given == []:
            raise InputError(f"{name} has no value", fix="give it one, or take it out")
        values = given if isinstance(given, list) else [given]
        return tuple(dict.fromkeys(macros_of({name: it})[name] for it in values))


def _variant(table: Table) -> Variant:
    fields = table.only(_OF_A_VARIANT)
    with table.blaming():
        _refuse_folders(fields.get("options", ()))
        return Variant(fields.pop("name", None), **fields)


def _refuse_folders(options: list[str]) -> None:
    for folder in sort_options(strings_of("options", options)).include_dirs:
        if not os.path.isabs(folder):
            reason = "Its folder would depend on where the build is run."
            raise refusal_of(f"-I{folder}", reason, "move it to include_dirs")
