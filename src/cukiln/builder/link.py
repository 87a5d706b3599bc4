"""Links an order's parts once. Each part has been cached by itself."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cukiln.binary.ptx import Ptx
from cukiln.builder.order import MissError, Order, Terms
from cukiln.builder.ptx import assemble_locally, assemblers_for
from cukiln.cache import fingerprints
from cukiln.cache.claims import claim
from cukiln.cache.store import default_store, digest
from cukiln.compat.rules import gpu_refusal
from cukiln.compiler import failures, linker, placing, usage
from cukiln.compiler.binaries import DEVICE_RUNTIME, Binary
from cukiln.compiler.build import Build, Inputs, build_from
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.messages import IN_PTX, fold, read_messages
from cukiln.compiler.outline import Outline
from cukiln.compiler.ptx_options import RELOCATABLE, parse_ptx_options
from cukiln.compiler.request import RECIPE
from cukiln.compiler.traps import with_cure
from cukiln.errors import CompileError, InputError, LoadError
from cukiln.log import log
from cukiln.targets.target import Target
from cukiln.toolchain.choose import Choice
from cukiln.toolchain.toolkit import Toolkit
from cukiln.toolchain.tools import Assembler

_DEVICE_RUNTIME_CALL = re.compile(rb"[\0\s](__cudaCDP|cuda[A-Z])\w+[\0\s(]")


def linked(
    order: Order, parts: Sequence[Build], choice: Choice, terms: Terms, deadline: Deadline
) -> Build:
    job = _link_job(order, parts, choice)
    store = default_store()
    key = digest(
        RECIPE,
        str(job.target),
        job.options,
        fingerprints.of_files(store, [job.linker.path]),
        tuple((it.kind, hashlib.sha256(it.data).hexdigest()) for it in job.pieces),
        tuple(repr((it.kernels, it.variables)) for it in parts),
    )
    entry = None if terms.refresh else store.read("linked", key)
    cached = all(it.cached for it in parts)
    if not entry:
        if terms.cached_only:
            raise MissError
        with claim(store, "linked", key, pause=deadline.check, refresh=terms.refresh) as turn:
            if not (entry := turn.found):
                log(f"miss for the link of {order.name}: {key}")
                entry = linker.link(_with_ptx_assembled(job, deadline), deadline).to_sections()
                turn.publish(entry)
                cached = False
    inputs = [it for part in parts for it in part._inputs]
    inputs += [Inputs(it.path, it.data) for it in order.binaries if it.path]
    routes = dict.fromkeys(it.reason.removeprefix(choice.reason) for it in parts)
    reason = f"{choice.reason}\nlinked by {job.linker}{''.join(routes)}"
    build = build_from(entry, (), reason, cached=cached, inputs=tuple(inputs))
    _require_names(order, build)
    spots = {symbol: it for part in parts for symbol, it in part._spots().items()}
    messages = [it for each in (*parts, build) for it in each.diagnostics]
    return replace(
        build,
        log="".join(it.log for it in (*parts, build)),
        diagnostics=fold([*messages, *placing.concerns(build.kernels, spots)]),
        compiler=parts[0].compiler if parts else build.compiler,
        templates=tuple(dict.fromkeys(name for part in parts for name in part.templates)),
        _spots=spots.copy,
    )


def _link_job(order: Order, parts: Sequence[Build], choice: Choice) -> linker.Link:
    if choice.target.virtual or not choice.linker:
        raise InputError(
            f"Linking gives machine code, and {choice.target} asks for PTX",
            cause="invalid-target",
            fix=f"use sm_{choice.target.number}",
        )
    ptx = [Ptx(it.data) for it in order.binaries if it.kind == "ptx"]
    made_for = [*(it.target for it in parts), *(str(it.target) for it in ptx)]
    is_specific = choice.may_specialize and any(it.endswith("a") for it in made_for)
    _require_target(order.binaries, choice.target)
    kind = "lto-ir" if order.linkage == "lto" else "cubin"
    pieces = [
        Binary(source.name, kind, part._lto or part.cubin)
        for source, part in zip(order.sources, parts, strict=True)
    ]
    pieces += order.binaries
    pieces += _device_runtime(order, parts, choice.toolkit)
    is_countable = all(it.kind in ("ptx", "lto-ir") for it in order.binaries)
    return linker.Link(
        name=order.name,
        linker=choice.linker,
        target=Target(choice.target.number, "a") if is_specific else choice.target,
        options=linker.options_for(order.sources, pieces, choice.toolkit),
        parts=parts,
        pieces=pieces,
        described=[kernel for it in ptx for kernel in it.kernels],
        accounts="\n".join(it._accounts for it in parts if not it._lto) if is_countable else None,
    )


def _device_runtime(order: Order, parts: Sequence[Build], toolkit: Toolkit) -> list[Binary]:
    """The toolkit's library for kernels that launch kernels, if one does and none was given."""
    code = [*(it.cubin for it in parts), *(it.data for it in order.binaries)]
    is_given = any(it.name == DEVICE_RUNTIME for it in order.binaries)
    if is_given or not any(map(_DEVICE_RUNTIME_CALL.search, code)):
        return []
    folders = (f"{it}/../{lib}" for it in toolkit.include_dirs for lib in ("lib64", "lib"))
    path = next(filter(os.path.isfile, (f"{it}/{DEVICE_RUNTIME}" for it in folders)), None)
    return [Binary(DEVICE_RUNTIME, "static library", Path(path).read_bytes())] if path else []


def _require_target(binaries: Sequence[Binary], target: Target) -> None:
    for it in binaries:
        if it.targets and all(gpu_refusal(each, target.number) for each in it.targets):
            raise CompileError(
                f"{it.name} has no code that can be linked for {target}",
                cause="needs-other-target",
                evidence=f"It holds {', '.join(map(str, it.targets))}.",
                fix=[f"build it for {target}", "link its PTX or its source"],
            )


def _require_names(order: Order, build: Build) -> None:
    """A template that a part only declares gives no error of the compiler's."""
    made = {it.replace(" ", "") for it in (*build.kernels, *build.variables)}
    made |= {it.name.replace(" ", "") for it in build.kernels.values()}
    for source in order.sources:
        for name in (it for it in source.names if it.lstrip("& ").replace(" ", "") not in made):
            raise CompileError(
                f"{name} is not defined in {source.name}, where it was instantiated",
                cause="kernel-not-found",
                fix="put the source that includes its definition first",
            )


def _with_ptx_assembled(job: linker.Link, deadline: Deadline) -> linker.Link:
    """Through the cache, so that an edit to another part does not assemble it again."""
    version = job.linker.version
    tools = [it for it in assemblers_for(job.target.number, "") if it.version == version]
    # CUDA 12's nvJitLink cannot stop at a relocatable cubin.
    tool = next((it for it in tools if it.name == "ptxas" or version.major >= 13), None)
    pieces, accounts = list(job.pieces), job.accounts
    for index, piece in enumerate(pieces):
        if piece.kind == "ptx" and tool:
            code, text = _assembled(piece, tool, job, deadline)
            pieces[index] = piece._replace(kind="cubin", data=code)
            accounts = None if accounts is None else f"{accounts}\n{usage.accounts(text)}"
        elif piece.kind == "ptx":
            pieces[index] = piece._replace(data=Ptx(piece.data).text.encode())
    return job._replace(pieces=pieces, accounts=accounts)


def _assembled(
    part: Binary, tool: Assembler, job: linker.Link, deadline: Deadline
) -> tuple[bytes, str]:
    options = parse_ptx_options([it for it in job.options if re.match("-(g|line|maxr|Xptxas)", it)])
    options = replace(options, others=(*options.others, RELOCATABLE))
    try:
        return assemble_locally(tool, Ptx(part.data).text, job.target, options, deadline)[:2]
    except LoadError as error:
        raise _in_the_part(error, part, job.target) from None


def _in_the_part(error: LoadError, part: Binary, target: Target) -> CompileError:
    outline = Outline(part.data)
    messages = [
        replace(it, file=part.path or part.name, excerpt=outline.excerpt(it.line or 0))
        if it.file == IN_PTX
        else it
        for it in read_messages(error.log)
    ]
    errors = [with_cure(it, target) for it in messages if it.severity == "error"]
    summary = f"{part.name} does not assemble for {target}"
    verdict = failures.by_first_error(errors, error.cause)
    return failures.compile_error(summary, errors, error.log, *verdict)
