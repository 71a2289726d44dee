"""Every Python example in the manual runs, page by page, as a script would."""

import json
import re
from pathlib import Path

import pytest
from helpers import public_names, python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GALLERY = sorted(ROOT.glob("examples/gallery/*.py"))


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


@pytest.mark.slow
@pytest.mark.parametrize("script", GALLERY, ids=lambda script: script.name)
def test_the_gallery_draws_its_pictures(script, tmp_path):
    done = python(script, cwd=tmp_path, timeout=600)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / f"{script.stem}.png").exists()
    assert f"(pictures/{script.stem}.png)" in (ROOT / "docs/gallery.md").read_text()


@pytest.mark.slow
def test_the_lecture_runs(tmp_path):
    cells = json.loads((ROOT / "examples/lecture.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    (tmp_path / "lecture.py").write_text("\n".join(code))
    done = python("lecture.py", cwd=tmp_path, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("throughput over one worker") == 5


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    others = "CHANGELOG.md", "results/README.md", "results/claims/README.md"
    for page in [*PAGES, *(ROOT / name for name in others)]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            assert not anchor or anchor in anchors(target), (page, name, anchor)


@pytest.mark.slow
def test_the_site_builds_with_no_broken_link_and_has_every_public_name(tmp_path):
    pytest.importorskip("sphinx")
    arguments = "--fail-on-warning", "--quiet", "--conf-dir", ROOT / "docs/site", ROOT, tmp_path
    done = python("-m", "sphinx", *arguments, timeout=600)
    assert done.returncode == 0, done.stderr
    reference = "".join(page.read_text() for page in tmp_path.glob("docs/site/reference/*.html"))
    assert not [name for name in public_names() if f'id="{name}"' not in reference]
    assert "--trace" in (tmp_path / "docs/site/commands.html").read_text()
