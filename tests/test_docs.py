import re

import pytest
from support.manual import PAGES, ROOT, pages_with, run_page

import cukiln
from cukiln.diagnose.causes import catalogue


def test_every_cause_is_in_the_manual():
    code = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    causes = set(re.findall(r'(?:cause=|_fails\(|_error\()\s*"([a-z-]+)"', code))
    assert len(causes) > 40
    listed = re.findall(r"`([a-z-]+)`", (ROOT / "docs/errors.md").read_text())
    assert causes <= {*listed, *catalogue()}  # which the troubleshooting page is made from


@pytest.mark.parametrize("page", pages_with("python", "sh"), ids=lambda page: page.name)
def test_snippets_run(page, computing_standin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, tmp_path, on_gpu=False)


def test_wrong_launch_on_pytorch_tensors_is_noticed(standin, tmp_path):
    (page := tmp_path / "page.md").write_text("""```python
import cukiln, torch
module = cukiln.jit("__global__ void fill(int* x) {}")
module["fill"][1, 1](torch.ones(1, device="cuda"))
```""")
    with pytest.raises(cukiln.ArgumentError, match="float32 given"):
        run_page(page, tmp_path, on_gpu=False)


@pytest.mark.parametrize(
    "snippet", ["```python\nassert 0\n```", "```sh\ncukiln inspect absent\n```"]
)
def test_wrong_snippet_is_noticed(snippet, tmp_path):
    (page := tmp_path / "page.md").write_text(snippet)
    with pytest.raises(AssertionError):
        run_page(page, tmp_path, on_gpu=False)


def test_links_lead_somewhere():
    """Checks them as a git host follows them. `make docs` checks them in the site."""

    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    broken = []
    for page in {*PAGES, *ROOT.glob("*.md"), *ROOT.glob("examples/*/*.md")}:
        prose = re.sub(r"```.*?```|`[^`]*`", "code", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / path if path else page
            if not linked.exists() or (anchor and anchor not in anchors(linked)):
                broken.append((page.name, path, anchor))
    assert broken == []
