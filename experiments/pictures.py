"""Draws the manual's pictures. They are simulated, so any computer gives the same."""

import contextlib
import re
import runpy
import shutil
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import parsgd

MANUAL = Path(__file__).parents[1] / "docs"
FOLDER = MANUAL / "pictures"


def draw_timelines() -> None:
    problem = parsgd.Problem(*parsgd.make_sparse(100_000, 5_000, 60), loss="logistic")
    cases = [
        (parsgd.Synchronous(2_000), 4, 1),
        (parsgd.Master(), 3, 0),
        (parsgd.Locked(), 4, 0),
        (parsgd.Hogwild(), 4, 0),
    ]
    for strategy, workers, stragglers in cases:
        backend = parsgd.Simulator(machine="xeon-gold-6242", stragglers=stragglers, slowdown=3)
        result = parsgd.run(problem, strategy, workers, 2, backend=backend, trace=True)
        figure = Figure(figsize=(9.5, 2.3), layout="constrained")
        result.plot("timeline", figure.subplots())
        figure.savefig(FOLDER / f"{type(strategy).__name__.lower()}.png", dpi=110)


def draw_examples(page: Path) -> None:
    """Run the page's examples, and keep those of their pictures that it shows."""
    text = page.read_text()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), {})
        for picture in Path().glob("*.png"):
            if f"(pictures/{picture.name})" in text:
                shutil.copy(picture, FOLDER)


if __name__ == "__main__":
    draw_timelines()
    draw_examples(MANUAL / "tutorial.md")
    with contextlib.chdir(FOLDER):
        for script in sorted(MANUAL.parent.glob("examples/gallery/*.py")):
            runpy.run_path(str(script))
