"""Writes docs/troubleshooting.md from the catalogue of causes that `doctor` and `explain` read."""

import re
import textwrap
from pathlib import Path

from cukiln.diagnose.causes import catalogue
from cukiln.files import write_output

PAGE = Path(__file__).parents[1] / "docs/troubleshooting.md"
TOPICS = {
    "startup": "CUDA does not start",
    "libraries": "A library is missing or wrong",
    "compilation": "Code does not compile",
    "load": "Code does not load",
    "run": "A kernel does not launch, or fails",
    "machine": "What only `doctor` sees",
}
INTRODUCTION = """\
# Troubleshooting

<!-- Do not edit: scripts/causes_page.py writes this page from the catalogue of causes. -->

This page lists the causes of CUDA failures, in any program, with a way to confirm each cause and
the ways to fix it. Two commands can find the cause for you:

```console
$ cukiln explain train.log    # from a log or an error message
$ cukiln doctor               # by examining this machine
```

[`explain`](explain.md) and [`doctor`](doctor.md) print the cause's name in brackets, such as
`[stub-driver]`. Each name is a heading below. You can also search this page for an error's number.
The causes that only cukiln's own exceptions have, such as `[template-conflict]`, are listed in
[Errors](errors.md#exceptions-and-causes).

Where a cause has several fixes, any one of them is enough, and those that need no root access come
first. In a command, replace `FILE`, `LIBRARY`, `HEADER` or `PROGRAM` with your own.

The causes are grouped by when the failure shows:"""
MARKDOWN_SYNTAX = re.compile(r"[*<]|(?<![A-Za-z0-9])_+|_+(?![A-Za-z0-9])")


def escaped(text):
    """Escapes what Markdown would take for emphasis or a tag, so that commands show as typed."""
    return MARKDOWN_SYNTAX.sub(lambda match: "\\".join(["", *match[0]]), text)


def wrapped(text, indent=""):
    """Wraps text at 100 columns, and never splits a path or a flag."""
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def contents_line(title):
    anchor = re.sub(r"[^\w ]", "", title.lower()).replace(" ", "-")
    return f"- [{title}](#{anchor})"


def paragraphs_of(cause):
    paragraphs = [
        f"### {cause.name}",
        wrapped(f"**{escaped(cause.summary)}.** {escaped(cause.meaning)}"),
        wrapped(f"How to tell: {escaped(cause.test)}"),
    ]
    if len(cause.fix) == 1:
        return [*paragraphs, wrapped(f"Fix: {escaped(cause.fix[0])}")]
    fixes = "\n".join(wrapped(f"- {escaped(fix)}", "  ") for fix in cause.fix)
    return [*paragraphs, "Fix, any one of:", fixes]


def page():
    causes_by_topic = {topic: [] for topic in TOPICS}
    for cause in catalogue().values():
        causes_by_topic[cause.topic].append(cause)
    paragraphs = [INTRODUCTION, "\n".join(map(contents_line, TOPICS.values()))]
    for topic, causes in causes_by_topic.items():
        paragraphs.append(f"## {TOPICS[topic]}")
        for cause in causes:
            paragraphs += paragraphs_of(cause)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    write_output(PAGE, page().encode())
