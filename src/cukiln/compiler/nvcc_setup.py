"""Finds each nvcc, and everything outside the source that decides what it makes."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cukiln.compiler import programs
from cukiln.compiler.deadline import NO_DEADLINE
from cukiln.errors import Error, InputError, ToolkitError
from cukiln.targets.facts import NEWEST, architectures_of
from cukiln.toolchain.choose import pinned_version
from cukiln.toolchain.find import listing
from cukiln.toolchain.toolkit import NVCC_VARIABLES, Toolkit
from cukiln.toolchain.tools import find_programs


def find_nvccs(pin: str) -> list[Toolkit]:
    """Each that runs, or those that a version or folder pins."""
    wanted, on_path = pinned_version(pin), shutil.which("nvcc")
    found = []
    for path in find_programs("nvcc", "" if wanted else pin):
        if version := programs.release_of(path):
            how = "PATH" if on_path and os.path.samefile(on_path, path) else "nvcc"
            known = architectures_of(min(version, NEWEST))
            found.append(Toolkit(version, path, how, (path,), (), (), known, nvcc=path))
    return [it for it in found if it.version[: len(wanted)] == wanted]


def examined(toolkit: Toolkit, options: Sequence[str]) -> Toolkit:
    """With the programs that nvcc would run for these options, and its environment.

    nvcc is asked, because the one on the path is often a script that runs another.
    """
    variables = tuple((it, os.environ[it]) for it in NVCC_VARIABLES if it in os.environ)
    toolkit = replace(toolkit, environment=variables, folder=os.getcwd())
    command = [toolkit.nvcc, "--dryrun", "-cubin", *options, "probe.cu"]
    result = programs.run(command, NO_DEADLINE, None, environment_of(toolkit))
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)", result.stdout, re.MULTILINE))
    preprocessor = re.search(r"^#\$ (.*) -E (.*)", result.stdout, re.MULTILINE)
    if result.returncode or not preprocessor:
        raise _unusable(toolkit, options, result.stdout)
    host = shutil.which(shlex.split(preprocessor[1])[0], path=settings.get("PATH")) or ""
    answers = (
        programs.run([host, it], NO_DEADLINE).stdout.strip()
        for it in ("--version", "-print-prog-name=cc1plus")
    )
    banner, front_end = answers
    here, top = settings.get("_HERE_", ""), settings.get("TOP", "")
    cicc = settings.get("CICC_PATH", f"{top}/nvvm/bin")
    files = [
        toolkit.nvcc,
        *(f"{here}/{it}" for it in ("nvcc", "nvcc.profile", "ptxas")),
        f"{cicc}/cicc",
        f"{settings.get('NVVMIR_LIBRARY_DIR')}/libdevice.10.bc",
        host,
        front_end,
    ]
    return replace(
        toolkit,
        libraries=tuple(dict.fromkeys(os.path.abspath(it) for it in files if os.path.isfile(it))),
        include_dirs=_added_folders(
            shlex.split(preprocessor[1] + " " + preprocessor[2]), dict(variables)
        ),
        host_compiler=banner.partition("\n")[0],
    )


def hidden_options(options: Sequence[str], toolkit: Toolkit) -> str:
    """Why the result may not be cached, if a file of options is named."""
    words = " ".join([*options, *(it for name, it in toolkit.environment if "FLAGS" in name)])
    named = re.search(r"(?<![^\s,=])(@|--?optf|--?options-file)\S*", words)
    return f"{named[0]} reads options from a file" if named else ""


def with_rivals(headers: Sequence[str], toolkit: Toolkit) -> tuple[str, ...]:
    """Those that are there now, and each file in a folder searched first that could hide one."""
    present = list(filter(os.path.isfile, headers))
    rivals: list[str] = []
    for folder in toolkit.include_dirs:
        names = set(listing(folder))
        for parts in (it.split("/") for it in present) if names else ():
            spellings = ("/".join(parts[at:]) for at, it in enumerate(parts) if it in names)
            rivals += filter(os.path.isfile, (f"{folder}/{it}" for it in spellings))
    return tuple(dict.fromkeys([*present, *rivals]))


def _added_folders(command: Sequence[str], variables: Mapping[str, str]) -> tuple[str, ...]:
    """Where the preprocessor looks before the system's own folders."""
    flagged = re.findall(r"\0-(?:I|isystem)\0?([^\0]+)", "\0".join(command))
    listed = (variables[it].split(":") for it in ("CPATH", "CPLUS_INCLUDE_PATH") if it in variables)
    folders = [*flagged, *itertools.chain(*listed), "/usr/local/include"]
    return tuple(dict.fromkeys(map(os.path.abspath, folders)))


def environment_of(toolkit: Toolkit) -> dict[str, str]:
    """This process's, with the variables that were in force when the toolkit was examined."""
    others = {name: it for name, it in os.environ.items() if name not in NVCC_VARIABLES}
    return others | dict(toolkit.environment) | {"LC_ALL": "C"}  # messages that we can read


def _unusable(toolkit: Toolkit, options: Sequence[str], output: str) -> Error:
    log = re.sub(r"(?m)^#\$ .*\n", "", output)
    if "host compiler" in log:
        return ToolkitError(
            f"{toolkit.nvcc} finds no host compiler that works",
            cause="host-compiler-unsupported",
            fix=["install g++", "name one with NVCC_CCBIN or the option -ccbin"],
            log=log,
        )
    given = [*options, *(f"{name}={it}" for name, it in toolkit.environment if "FLAGS" in name)]
    return InputError(
        f"nvcc {toolkit.version} refuses an option",
        cause="invalid-option",
        evidence=f"Given: {' '.join(given)}",
        fix="correct it or leave it out",
        log=log,
    )
