"""Compiles more of a module's templates, from the very files that the module was made from."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from cukiln.builder.plan import build_module
from cukiln.builder.request import BuildRequest
from cukiln.compiler.build import Build, details_of
from cukiln.compiler.signatures.type_names import headers_for, names_with
from cukiln.errors import CompileError, NotFoundError
from cukiln.loader.code import CompiledCode
from cukiln.loader.templates.nvcc_inputs import NvccInputs


class InstanceCompiler:
    """Repeats a module's build, with another instantiation in its `names`.

    Args:
        request: How to build the module. Its sources' snapshot holds the user's headers.
        build: What the module was built with, just now.
        code_of: Makes a request's build ready for loading.
    """

    def __init__(
        self,
        request: BuildRequest,
        build: Build,
        code_of: Callable[[Build, BuildRequest], CompiledCode],
    ) -> None:
        module = request.module.with_only_variant(build.variant)
        self._request = request._replace(module=module)
        self._build, self.code_of = build, code_of
        self.has_names = any(source.names for source in module.sources)
        self._nvcc_inputs = NvccInputs(build) if build.compiler == "nvcc" else None

    def compile(self, template: str, expression: str, name: str) -> tuple[Build, BuildRequest]:
        """Returns a build of the C++ `expression`, with its request. `name` is for errors."""
        from cukiln.compiler.assembly.parts import distribute_names

        self._require_same_files(name)
        sources = list(self._request.module.sources)
        owners = distribute_names(sources, [f"{template}<>"])
        owner = next(index for index, source in enumerate(owners) if source.names)
        text = sources[owner].source + _epilogue(template, expression)
        sources[owner] = replace(sources[owner], source=text, names=(expression,))
        request = self._request._replace(
            module=self._request.module._replace(sources=tuple(sources))
        )
        try:
            build = build_module(request)
        except CompileError as error:
            if error.cause != "kernel-not-found":
                error.summary += f", as {name}"
                raise
            reasons = (note.message for note in error.diagnostics if note.severity == "error")
            raise NotFoundError(
                f"There is no kernel {name!r}",
                cause="kernel-not-found",
                evidence=f"The compiler says: {next(reasons, error.evidence)}",
                fix="give arguments that the template takes, and types that the source declares",
                log=error.log,
            ) from None
        if change := self._nvcc_inputs and self._nvcc_inputs.change_in(build):
            raise _changed_error(name, change, "call jit again")
        return build, request

    def _require_same_files(self, name: str) -> None:
        """Raises if a file that the compiler reads, and the snapshot lacks, may have changed."""
        for why in details_of(self._build).uncacheable:
            if why.counter == "incomplete_scan":
                raise _changed_error(name, f"Not all of its headers are known: {why.reason}.")
        if change := self._nvcc_inputs and self._nvcc_inputs.change():
            raise _changed_error(name, change, "call jit again")


def _changed_error(name: str, evidence: str, *fixes: str) -> CompileError:
    return CompileError(
        f"{name} cannot be compiled from the files that its module was made from",
        cause="source-changed",
        evidence=evidence,
        fix=[*fixes, f"list it when you call jit, as in {names_with(name)}"],
    )


def _epilogue(template: str, expression: str) -> bytes:
    """Returns what must follow the source for the expression's types and defaults to be found."""
    from cukiln.loader.templates.arguments import scopes_of

    lines = [f"#include <{header}>" for header in headers_for(expression)]
    if re.search(r"[A-Za-z_]", expression.partition("<")[2]):
        lines += (f"using namespace ::{scope[:-2]};" for scope in scopes_of(template))
    return os.fsencode("\n".join(["", "", *lines, ""])) if lines else b""
