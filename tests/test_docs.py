"""Every Python example in the manual runs, page by page, as a script would."""

import re
from pathlib import Path

import pytest
from helpers import python

import parsgd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    if "from torch import" in page.read_text():
        pytest.importorskip("torch")
    if "from tensorboardX import" in page.read_text():
        pytest.importorskip("tensorboardX")
    (tmp_path / "example.py").write_text("\n".join(examples(page)))
    done = python("example.py", cwd=tmp_path, timeout=600)
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("results/README.md"), *ROOT.glob("results/claims/README.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#\s]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


@pytest.mark.slow
def test_the_site_builds_with_no_broken_link_and_has_every_public_name(tmp_path):
    pytest.importorskip("sphinx")
    arguments = "--fail-on-warning", "--quiet", "--conf-dir", ROOT / "docs/site", ROOT, tmp_path
    done = python("-m", "sphinx", *arguments, timeout=600)
    assert done.returncode == 0, done.stderr
    reference = (tmp_path / "docs/site/reference.html").read_text()
    assert not [name for name in parsgd.__all__ if f'id="parsgd.{name}"' not in reference]
    assert "--trace" in (tmp_path / "docs/site/commands.html").read_text()
