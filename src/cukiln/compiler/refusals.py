"""NVRTC's refusal of a source that nvcc would take, and the warning that may replace it."""

from collections.abc import Sequence

from cukiln.errors import CompileError, Diagnostic, Error

TEMPLATES_NEED_NVCC = "templates-not-instantiated"
ONLY_TEMPLATES = "only-templates"
WARNED_OF = TEMPLATES_NEED_NVCC, ONLY_TEMPLATES
LIBRARY_KERNELS = "cub::*"  # stands for those that Thrust and CUB launch for host code
_MOST_LISTED = 100


class NeedsNvccError(CompileError):
    """nvcc may succeed where NVRTC cannot. `limit` says what stops NVRTC."""

    limit = ""


def needs_nvcc(error: Error, limit: str, cause: str = "needs-nvcc") -> NeedsNvccError:
    """The builder adds the fix, which depends on whether an nvcc is installed."""
    is_explained = cause == error.cause
    evidence = (
        error.evidence if is_explained else f"{limit[0].upper()}{limit[1:]}.\n{error.evidence}"
    )
    fix = error.fix if is_explained else ""
    refusal = NeedsNvccError(error.summary, cause=cause, evidence=evidence, fix=fix, log=error.log)
    refusal.diagnostics, refusal.limit = getattr(error, "diagnostics", ()), limit
    return refusal


def missing_templates(source: str, templates: Sequence[str]) -> NeedsNvccError:
    refusal = NeedsNvccError(f"{source} launches templates", cause=TEMPLATES_NEED_NVCC)
    refusal.limit = f"its host code instantiates {_listed(templates)}"
    return refusal


def template_warning(
    file: str, templates: Sequence[str], uninstantiated: Sequence[str], *, has_kernels: bool
) -> Diagnostic | None:
    """Says which kernels a user might expect in the build, and will not find."""
    if uninstantiated:
        cause, names = TEMPLATES_NEED_NVCC, uninstantiated
        message = f"the build lacks the kernels that the host code makes of {_listed(names)}"
    elif templates and not has_kernels:
        cause, names = ONLY_TEMPLATES, templates
        message = f"the build has no kernels, as there are only templates: {_listed(names)}"
    else:
        return None
    fix = 'list each instantiation that you need in names=, or with --name, as "kernel<float, 128>"'
    return Diagnostic(file, None, "warning", message, cause=cause, fix=fix)


def _listed(templates: Sequence[str]) -> str:
    names = [
        f"{name} (for Thrust or CUB)" if name == LIBRARY_KERNELS else name for name in templates
    ]
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
