import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_cause_is_in_the_manual():
    code = "".join(it.read_text() for it in (ROOT / "src").rglob("*.py"))
    causes = set(re.findall(r'(?:cause=|_fails\(|_error\()\s*"([a-z-]+)"', code))
    assert len(causes) > 40
    assert causes <= set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/errors.md").read_text()))
