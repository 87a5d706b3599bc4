import os
import pty
import subprocess
import sys

import pytest

CODE = """
import sys, time
from cukiln import progress
with progress.showing("[red]k\\x1b.cu", 3, after=0) as tally:
    tally.done = 2
    sys.stdin.read()
"""


def test_terminal_shows_the_title_as_text_and_the_count():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", CODE], stdin=subprocess.PIPE, stderr=theirs, env=environment
    ):
        os.close(theirs)
        seen = b""
        while b"2/3" not in seen:
            seen += os.read(ours, 4096)
    os.close(ours)
    assert rb"[red]k\x1b.cu, " in seen


@pytest.mark.parametrize(("is_terminal", "setting"), [(False, "1"), (True, "0")])
def test_pipe_or_the_switch_gets_no_painter(monkeypatch, is_terminal, setting):
    from cukiln import progress

    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("CUKILN_PROGRESS", setting)
    with progress.showing("k", after=0):
        assert not progress._terminal.locked()
