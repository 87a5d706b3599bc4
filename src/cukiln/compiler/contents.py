"""Lists what compiled code holds, as the tables that a notebook shows for a build or a module."""

from collections.abc import Iterable, Sequence

from cukiln.binary.signature import KernelInfo, Kernels, Variables
from cukiln.compiler.messages.refusals import MISSING_TEMPLATE_CAUSES
from cukiln.errors import Diagnostic
from cukiln.html_tables import Cell, Code, HtmlTable, tables_html

_KERNEL_HEADINGS = "Kernel", "Registers", "Shared bytes", "Stack bytes", "Spill bytes"


def contents_html(
    title: str,
    kernels: Kernels,
    templates: Sequence[str],
    variables: Variables,
    diagnostics: Iterable[Diagnostic],
) -> str:
    variable_rows = [
        (Code(name), variable.dtype, " by ".join(map(str, variable.shape)))
        for name, variable in variables.items()
    ]
    messages = [(message.headline, message.fix) for message in worth_showing(diagnostics)]
    tables = (
        HtmlTable(_KERNEL_HEADINGS, list(map(_kernel_row, kernels.values()))),
        HtmlTable(["Template"], [[Code(template)] for template in templates]),
        HtmlTable(["Variable", "Type", "Shape"], variable_rows),
        HtmlTable(["Compiler message", "Fix"], messages),
    )
    return tables_html(title if kernels or templates else f"{title}, with no kernels", tables)


def worth_showing(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Leaves out the remarks on templates that a module compiles as soon as they are used."""
    return [
        message
        for message in diagnostics
        if message.severity != "remark" or message.cause not in MISSING_TEMPLATE_CAUSES
    ]


def _kernel_row(kernel: KernelInfo) -> tuple[Cell, ...]:
    resources = kernel.registers, kernel.shared_bytes, kernel.stack_bytes, kernel.spill_bytes
    # PTX has no resources until it is assembled, and zeros would read as a measurement.
    return Code(kernel.signature), *(resources if kernel.registers else [None] * len(resources))
