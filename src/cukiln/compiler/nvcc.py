"""Runs nvcc on a job.

nvcc pastes its arguments into shell commands. So it is given only names of our own: a scratch
folder with the text to compile, and with a link to each of the user's folders.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cukiln.compiler import files, programs
from cukiln.compiler.attempt import (
    NAME_LIST,
    OURS,
    Attempt,
    Reply,
    after_source,
    before_source,
    early_defines,
)
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.failures import missing_header
from cukiln.compiler.job import Job, Preprocessed
from cukiln.compiler.mirror import line_directive, mirror, scratch_folder
from cukiln.compiler.nvcc_setup import environment_of

# nvcc has no call that mangles a name, so each is read back from a pointer to it in the PTX.
_ANSWER = "template <class> __device__ char __cukiln_answer;"
_POINTER = re.compile(rb"__cukiln_symbol_([0-9]+) = (?:generic\()?([\w$]+)")
_OUR_VARIABLES = re.compile(rb"^(?:\.\w+ )*\.global .*__cukiln_(?:symbol|answer).*;$", re.MULTILINE)
_INCLUDE = re.compile(rb'#[ \t]*include\w*[ \t]*[<"]([^>"\n\0]+)')
_PROBE = re.compile(rb'(?:has_include|HAS_INCLUDE)\w*\s*\(\s*[<"]([^>"\n\0]+)')
_SYSTEM_FOLDERS = "/usr/include", f"/usr/include/{os.uname().machine}-linux-gnu"
_PLAIN = re.compile(r"[\w.=+-]*", re.ASCII)
_CHILD_DIED = re.compile(r"'[^']*' died .*|^Killed$|^Segmentation fault.*", re.MULTILINE)


def run(job: Job, attempt: Attempt, root: str, deadline: Deadline) -> Reply:
    """In two steps, so that our pointers can be taken out of the PTX in between."""
    with _session(job, attempt, root, deadline) as nvcc:
        if attempt.stage == "lto":
            code, log = nvcc.step(["-ltoir", "-dlto"], nvcc.source, "lto")
            return Reply(log, "" if code else "nvcc failed", code=code)
        trace = [f"--fdevice-time-trace={attempt.trace_in}/trace"] if attempt.trace_in else []
        trace = trace if job.toolkit.version >= (12, 8) else []
        source, log = nvcc.source, ""
        if job.preprocessed and job.preprocessed.attempt == attempt:
            _, text, log = job.preprocessed
            if not text:
                return Reply(log, "nvcc failed")
            (source := source.with_suffix(".cup")).write_bytes(text)
        ptx, more = nvcc.step(["-ptx", *trace], source, "compute")
        log += more
        if not ptx:  # CUDA 13 checks the PTX in this step, and leaves what failed
            return Reply(log, "nvcc failed", nvcc.leftover())
        symbols = {nvcc.names[int(at)]: it.decode() for at, it in _POINTER.findall(ptx)}
        if not job.request.debug:  # whose tables refer to them
            ptx = _OUR_VARIABLES.sub(b"", ptx)
        if attempt.stage == "syntax":
            return Reply(log, ptx=ptx, symbols=symbols)
        (path := nvcc.source.with_suffix(".ptx")).write_bytes(ptx)
        cubin, more = nvcc.step(["-cubin", "-Xptxas=-v"], path, "sm")
        return Reply(log + more, "" if cubin else "nvcc failed", ptx, cubin, symbols)


class Outside(NamedTuple):
    """`paths` are the files that nvcc reads besides the user's, and the places that are probed.

    `spellings` are all that those files include or probe, which the user's folders may hold.
    """

    paths: tuple[str, ...]
    spellings: frozenset[str]


def preprocess(
    job: Job, attempt: Attempt, deadline: Deadline
) -> tuple[Preprocessed, Outside | None]:
    """The outside files are None if the source does not preprocess, unless for want of a header."""
    with mirror(job) as root, _session(job, attempt, root, deadline) as nvcc:
        text, log = nvcc.step(["-E"], nvcc.source, "compute")
    for link, folder in nvcc.libraries.items():
        text = text.replace(os.fsencode(f'"{link}/'), os.fsencode(f'"{folder}/'))
    missing = missing_header(log)
    if not text and not missing:
        return Preprocessed(attempt, text, log), None
    # Flag 1 marks a file that is being entered, and no #line directive has it.
    entered = set(re.findall(rb'\n# [0-9]+ "(.*)" 1\b', text))
    names = {os.fsdecode(re.sub(rb"\\(.)", rb"\1", it)) for it in entered}
    ours = str(nvcc.source.parent), "<", *([] if attempt.unsure else [f"{root}/"])
    paths = {os.path.join(nvcc.folder, it) for it in names if not it.startswith(ours)}
    spellings: set[str] = set()
    probes = {("", it) for file in job.files for it in _probed_by(file.text)}
    probes |= {("", missing)} if missing else set()
    for path in paths:
        header = files.read(path)[1] or b""
        spellings |= _names(_INCLUDE, header) if len(job.request.roots) > 1 else set()
        probes |= {(os.path.dirname(path), it) for it in _probed_by(header)}
    for beside, name in probes:
        folders = filter(None, (beside, *job.toolkit.include_dirs, *_SYSTEM_FOLDERS))
        paths.update(os.path.join(it, name) for it in folders)
        spellings.add(name)
    return Preprocessed(attempt, text, log), Outside(tuple(sorted(paths)), frozenset(spellings))


def _probed_by(text: bytes) -> set[str]:
    return _names(_PROBE, text) if b"has_include" in text or b"HAS_INCLUDE" in text else set()


def _names(pattern: re.Pattern[bytes], text: bytes) -> set[str]:
    return set(map(os.fsdecode, pattern.findall(text)))


class _Session:
    def __init__(
        self, job: Job, attempt: Attempt, root: str, deadline: Deadline, scratch: str
    ) -> None:
        self.job, self.attempt, self.deadline = job, attempt, deadline
        self.names = [*job.request.names, *attempt.questions.expressions().values()]
        # Relative paths in options and variables start from the user's folder.
        self.folder = job.toolkit.folder if os.path.isdir(job.toolkit.folder) else scratch
        self.links = {f"{scratch}/{at}": root + it for at, it in enumerate(job.request.roots)}
        self.libraries = {f"{scratch}/lib{at}": it for at, it in enumerate(job.request.libraries)}
        for link, folder in (self.links | self.libraries).items():
            os.symlink(folder, link)
        # The names of a part's static functions come from its file's, and must differ to link.
        unique = hashlib.sha256(
            job.source.text + ascii((job.request.name, job.request.defines)).encode()
        )
        self.source = Path(scratch, f"cukiln_{unique.hexdigest()[:12]}.cu")
        self.source.write_bytes(self._text())

    def step(self, flags: list[str], source: Path, kind: str) -> tuple[bytes, str]:
        """The output, which is empty on failure, and the log."""
        output, toolkit = self.source.with_suffix(".out"), self.job.toolkit
        target = f"-arch={kind}_{self.attempt.target.number}{self.attempt.target.suffix}"
        command = [toolkit.nvcc, *flags, target, *self._options(), str(source), "-o", str(output)]
        variables = environment_of(toolkit) | {"TMPDIR": str(source.parent)}
        result = programs.run(command, self.deadline, self.folder, variables)
        log = result.stdout.replace(f"{self.source}p", str(self.source))
        log = log.replace(str(self.source), self.job.source.shown_as)
        own = zip(self.links, self.job.request.roots, strict=True)
        for link, folder in (*own, *self.libraries.items()):
            log = log.replace(f"{link}/", f"{folder}/")
        if result.returncode and (death := _CHILD_DIED.search(log)):
            raise programs.crashed(toolkit.nvcc, death[0], log)
        return b"" if result.returncode else self.leftover(), log

    def leftover(self) -> bytes:
        output = self.source.with_suffix(".out")
        return output.read_bytes() if output.exists() else b""

    def _text(self) -> bytes:
        own = len(self.job.request.names)
        pointers = [
            f"__device__ const void* __cukiln_symbol_{at} = (const void*)&{it.lstrip('& ')};\n"
            for at, it in enumerate(self.names)
        ]
        if self.attempt.stage == "lto":  # host code instantiates them and leaves no trace
            pointers = [it.replace("__device__ ", "", 1) for it in pointers]
        asked = self.attempt.questions.epilogue(_ANSWER) + "".join(pointers[own:])
        named = line_directive(NAME_LIST) + os.fsencode("".join(pointers[:own]))
        # The names come first, or a wrong one would be blamed on the question about it.
        epilogue = os.fsdecode(named + line_directive(OURS)) + asked
        return before_source(self.job) + self.job.source.text + after_source(self.job, epilogue)

    def _options(self) -> list[str]:
        request, (beside, *folders) = self.job.request, self.links
        switches = {
            "--device-debug": request.debug,
            "--generate-line-info": request.lineinfo and not request.debug,
            "--Ofast-compile=mid": request.quick,
            "--relocatable-device-code=true": bool(request.linkage),
            f"--time={self.attempt.trace_in}/times.csv": bool(self.attempt.trace_in),
        }
        return [
            f"--compiler-options=-iquote{beside}",
            *(f"-I{it}" for it in (*self.libraries, *folders)),
            *(f"-D{it}" for it in early_defines(self.job) if _PLAIN.fullmatch(it)),
            *request.options,
            *(switch for switch, is_on in switches.items() if is_on),
        ]


@contextlib.contextmanager
def _session(job: Job, attempt: Attempt, root: str, deadline: Deadline) -> Iterator[_Session]:
    with scratch_folder() as scratch:
        yield _Session(job, attempt, "" if attempt.unsure else root, deadline, scratch)
