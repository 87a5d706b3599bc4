"""Reads `cukiln.toml`, or `[tool.cukiln]` in `pyproject.toml`."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cukiln import tables
from cukiln.binary.region import report_read_errors
from cukiln.builder.request import ModuleSpec, module_spec
from cukiln.builder.variants import Variant
from cukiln.compiler.backends import BACKENDS
from cukiln.compiler.sources.options import classify_options, refused_by_cukiln
from cukiln.compiler.sources.spec import checked_defines
from cukiln.errors import InputError, listed
from cukiln.tables import (
    BOOLEAN,
    COUNT,
    SECONDS,
    STRING,
    STRING_OR_NUMBER,
    STRINGS,
    STRINGS_OR_NUMBERS,
    TABLE,
    Table,
)
from cukiln.targets.facts import Version, parse_driver
from cukiln.targets.lists import TargetList, parse_targets
from cukiln.validation import StrPath, absolute_path, strings_of
from cukiln.winners.file import WinnersFile, read_winners

Matrix = Mapping[str, tuple[str, ...]]

MAX_COMBINATIONS = 10_000

_FILE_NAMES = "cukiln.toml", "pyproject.toml"
# The settings that `compile` also takes. At the top of the file, they apply to every module.
_COMPILE_KEYS = {
    **dict.fromkeys(("include_dirs", "options", "names"), STRINGS),
    **dict.fromkeys(("debug", "lineinfo", "lto", "fallback"), BOOLEAN),
    **dict.fromkeys(("max_registers", "max_spill_bytes", "max_stack_bytes"), COUNT),
    "optimize": tables.one_of_strings("full", "quick"),
    "compiler": tables.one_of_strings(*BACKENDS),
    "defines": tables.ValueType("a table, or a list of tables", (dict,), is_list=True),
    "variants": tables.TABLES,
    "toolkit": STRING_OR_NUMBER,
    "timeout": SECONDS,
}
_BUNDLE_KEYS = {
    **dict.fromkeys(("output", "fleet"), STRING),
    "targets": STRINGS_OR_NUMBERS,
    "driver": STRING_OR_NUMBER,
    "ptx": BOOLEAN,
    "sources": STRINGS,
    "modules": TABLE,
}
_VARIANT_KEYS = {"name": STRING, "when": STRING, "defines": TABLE, "options": STRINGS}


class ModuleConfig(NamedTuple):
    """One module, as the configuration describes it. Its paths are as they were written.

    Attributes:
        name: The module's name in the bundle.
        sources: Its source files. Several are linked.
        matrices: Each has the values of some defines. Every combination of those is built.
        settings: Its other settings, merged with those that all modules share.
        table: Where it is declared, so that an error can name the line.
        winners_path: The file of winners that it is built from, if any.
        winners: That file's contents.
    """

    name: str
    sources: tuple[str, ...]
    matrices: Sequence[Matrix]
    settings: Mapping[str, Any]
    table: Table
    winners_path: str = ""
    winners: WinnersFile | None = None


class Config(NamedTuple):
    """A project's configuration, read and checked.

    Attributes:
        path: The absolute path of the configuration file.
        output: The absolute path of the bundle.
        modules: What to compile.
        targets: The targets to compile for. Without them, the fleet decides.
        fleet: The absolute path of the file or folder that lists the machines to cover.
        driver: The oldest driver that must accept the code.
        ptx: Whether to add PTX for later GPUs. With None, the spelling of the targets decides.
    """

    path: str
    output: str
    modules: tuple[ModuleConfig, ...]
    targets: TargetList | None
    fleet: str | None
    driver: Version | None
    ptx: bool | None

    def resolve(self, path: str) -> str:
        """Returns a path from the configuration as an absolute one, starting from its folder."""
        return os.path.join(os.path.dirname(self.path), os.path.expanduser(path))

    def spec_of(self, module: ModuleConfig) -> ModuleSpec:
        """Reads a module's sources. The result does not have the defines of its matrices yet."""
        folders = list(map(self.resolve, module.settings.get("include_dirs", ())))
        paths = [Path(self.resolve(source)) for source in module.sources]
        with module.table.locating_errors():
            return module_spec(
                paths if len(paths) > 1 else paths[0], {**module.settings, "include_dirs": folders}
            )


def read_config(location: StrPath) -> Config:
    """Reads a configuration, given its file or the folder that holds it."""
    path = _find_config_file(*strings_of("config", [location]))
    with report_read_errors(path), open(path, "rb") as file:
        document = tables.parse_table(file.read(tables.MAX_CONFIG_BYTES + 1), path)
    return config_from_table(_cukiln_table(document))


def config_from_table(top: Table) -> Config:
    """Checks cukiln's top-level table, and returns the configuration that it describes."""
    if "winners" in top.values:
        with top.locating_errors("winners"):
            raise InputError(
                "winners belong to one module",
                fix="move the key to a table [modules.NAME], beside its source",
            )
    values = top.checked_values(_COMPILE_KEYS | _BUNDLE_KEYS)
    folder = os.path.dirname(path := absolute_path(top.file))
    with top.locating_errors("targets"):
        targets = parse_targets(map(str, values["targets"])) if "targets" in values else None
    with top.locating_errors("driver"):
        driver = parse_driver(str(values["driver"])) if "driver" in values else None
    with top.locating_errors():
        output, fleet = strings_of(
            "paths", [values.get("output", "kernels.kiln"), values.get("fleet", "")]
        )
    return Config(
        path=path,
        output=os.path.join(folder, os.path.expanduser(output)),
        modules=_checked_modules(top, values),
        targets=targets,
        fleet=os.path.join(folder, os.path.expanduser(fleet)) if fleet else None,
        driver=driver,
        ptx=values.get("ptx"),
    )


def _find_config_file(location: str) -> str:
    paths = [location]
    if os.path.isdir(location):
        paths = [os.path.join(location, name) for name in _FILE_NAMES]
    if existing := next(filter(os.path.isfile, paths), None):
        return existing.removeprefix("./")
    raise InputError(
        f"There is no {' or '.join(path.removeprefix('./') for path in paths)}",
        cause="invalid-config",
        fix='write a cukiln.toml with sources = ["kernels.cu"] and targets = ["sm_90"]',
    )


def _cukiln_table(document: Table) -> Table:
    """Returns `[tool.cukiln]` if the file has it, and otherwise the whole file."""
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


def _checked_modules(top: Table, values: Mapping[str, Any]) -> tuple[ModuleConfig, ...]:
    modules = tuple(_declared_modules(top, values))
    names = [module.name for module in modules]
    count = sum(
        math.prod(map(len, each.values())) for module in modules for each in module.matrices
    )
    with top.locating_errors("sources" if "sources" in values else "modules"):
        if not modules:
            raise InputError("It names no source", fix='add sources = ["kernels.cu"]')
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise InputError(f"Two modules are called {repeated}", fix="name one as [modules.NAME]")
        if count > MAX_COMBINATIONS:
            raise InputError(
                f"Its defines make {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}",
                fix="pass some values to the kernels as arguments",
            )
    return modules


def _declared_modules(top: Table, values: Mapping[str, Any]) -> Iterator[ModuleConfig]:
    """Yields a module for each file in `sources`, and then one for each `[modules.NAME]`."""
    shared = _compile_settings(top, values)
    for source in values.get("sources", ()):
        name = os.path.splitext(os.path.basename(source))[0]
        yield _merged_module(name, [source], shared, {}, top._replace(keys=(*top.keys, "sources")))
    modules_table = top.child("modules", values.get("modules", {}))
    for name, fields in modules_table.values.items():
        table = modules_table.child(name, fields)
        own = table.checked_values(_COMPILE_KEYS | {"source": STRINGS, "winners": STRING})
        with table.locating_errors():
            if not own.get("source"):
                raise InputError(f"The module {name} has no source", fix='add source = "k.cu"')
        module = _merged_module(name, own["source"], shared, _compile_settings(table, own), table)
        yield _with_winners(module, own["winners"]) if "winners" in own else module


def _merged_module(
    name: str, sources: list[str], shared: dict[str, Any], own: dict[str, Any], table: Table
) -> ModuleConfig:
    """Lays a module's own settings over the shared ones. Folders and options are appended."""
    settings = shared | own
    for key in {"include_dirs", "options"} & shared.keys() & own.keys():
        settings[key] = shared[key] + own[key]
    settings.pop("defines", None)
    with table.locating_errors():
        matrices = _each_with_each(shared.get("defines", [{}]), own.get("defines", [{}]))
        _refuse_overridden_defines(matrices, settings)
        if settings.get("fallback") and not settings.get("variants"):
            fix = "take it out", 'add variants = [{ name = "fast" }, { name = "plain" }]'
            raise InputError("It has fallback, but no variants to fall back on", fix=fix)
    return ModuleConfig(name, tuple(sources), matrices, settings, table)


def _each_with_each(shared: Sequence[Matrix], own: Sequence[Matrix]) -> list[Matrix]:
    if len(shared) * len(own) > MAX_COMBINATIONS:
        raise InputError(f"It has over {MAX_COMBINATIONS:,} sets of defines", fix="list fewer")
    return [{**first, **second} for first in shared for second in own]


def _with_winners(module: ModuleConfig, file: str) -> ModuleConfig:
    """Returns the module with the winners' sets of defines, each added to the module's own."""
    folder = os.path.dirname(module.table.file)
    with module.table.locating_errors("winners"):
        winners = read_winners(
            os.path.join(folder, os.path.expanduser(*strings_of("winners", [file])))
        )
        own, *others = module.matrices
        if others or any(len(values) > 1 for values in own.values()):
            raise InputError(
                "It has winners, and also a list of defines", fix="put those values in tune's space"
            )
        tuned = [_matrix_of(winner.defines) for winner in winners.winners]
        if both := {name for matrix in tuned for name in matrix} & own.keys():
            raise InputError(
                f"{listed(both)} is tuned, and is also given here", fix="take it out here"
            )
        by_option = dict(classify_options(module.settings.get("options", ())).defines)
        fixed = _matrix_of(winners.settings.get("defines", {}))
        own = {**{name: values for name, values in fixed.items() if name not in by_option}, **own}
        matrices = _each_with_each([own], tuned)
        _refuse_overridden_defines(matrices, module.settings)
    return module._replace(matrices=matrices, winners_path=file, winners=winners)


def _matrix_of(defines: Mapping[str, Any]) -> Matrix:
    return {name: (text,) for name, text in checked_defines(defines).items()}


def _refuse_overridden_defines(matrices: Sequence[Matrix], settings: Mapping[str, Any]) -> None:
    """Raises if a variant or an option also sets one of the defines.

    A bundle's modules are looked up by their defines, so those must be the values compiled.
    """
    variants = settings.get("variants", ())
    options = [*settings.get("options", ())]
    options += (option for variant in variants for option in variant.options)
    set_elsewhere = [
        *dict(classify_options(options).defines),
        *(name for variant in variants for name in variant.defines),
    ]
    if name := next(
        (macro for macro in set_elsewhere for matrix in matrices if macro in matrix), None
    ):
        raise InputError(
            f"{name} is among the defines, and is also set by a variant or an option",
            fix="keep one; a value that depends on the variant goes into every variant",
        )


def _compile_settings(table: Table, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the compile settings among a table's values, with defines and variants parsed."""
    settings = {key: value for key, value in values.items() if key in _COMPILE_KEYS}
    if "defines" in settings:
        sets = [table.child("defines", fields) for fields in settings["defines"] or [{}]]
        settings["defines"] = [
            {name: _define_values(name, each) for name in each.values} for each in sets
        ]
    if "variants" in settings:
        variant_tables = (table.child("variants", fields) for fields in values["variants"])
        settings["variants"] = list(map(_read_variant, variant_tables))
    if "toolkit" in settings:
        settings["toolkit"] = str(settings["toolkit"])
    with table.locating_errors("options"):
        _refuse_relative_include_options(settings.get("options", ()))
    return settings


def _define_values(name: str, defines: Table) -> tuple[str, ...]:
    """Returns a define's values as the compiler will see them, without repeats."""
    written = defines.values[name]
    with defines.locating_errors(name):
        if written == []:
            raise InputError(f"{name} has no value", fix="give it one, or take it out")
        values = written if isinstance(written, list) else [written]
        return tuple(dict.fromkeys(checked_defines({name: value})[name] for value in values))


def _read_variant(table: Table) -> Variant:
    fields = table.checked_values(_VARIANT_KEYS)
    with table.locating_errors():
        _refuse_relative_include_options(fields.get("options", ()))
        return Variant(fields.pop("name", None), **fields)


def _refuse_relative_include_options(options: list[str]) -> None:
    for folder in classify_options(strings_of("options", options)).include_dirs:
        if not os.path.isabs(folder):
            reason = "Its folder would depend on where the build is run."
            raise refused_by_cukiln(f"-I{folder}", reason, "move it to include_dirs")
