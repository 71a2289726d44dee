"""Draws the pictures of docs/traces.md. They are simulated, so any computer gives the same."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import parsgd

FOLDER = Path(__file__).parents[1] / "docs" / "pictures"


def timelines() -> Figure:
    problem = parsgd.Problem(*parsgd.make_sparse(100_000, 5_000, 60), loss="logistic")
    cases = [
        (parsgd.Sequential(), 1, 0),
        (parsgd.Synchronous(2_000), 4, 1),
        (parsgd.Master(), 3, 0),
        (parsgd.Locked(), 4, 0),
        (parsgd.Hogwild(), 4, 0),
    ]
    figure = Figure(figsize=(9.5, 9.5), layout="constrained")
    panels = figure.subplots(len(cases), height_ratios=[1, 4, 4, 4, 4])
    for ax, (strategy, workers, stragglers) in zip(panels, cases, strict=True):
        backend = parsgd.Simulator(machine="xeon-gold-6242", stragglers=stragglers, slowdown=3)
        parsgd.run(problem, strategy, workers, 2, backend=backend, trace=True).plot("timeline", ax)
    return figure


def path() -> Figure:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2)) @ [[1, 0.6], [0, 0.6]]
    problem = parsgd.Problem(X, X @ [2, -1.5] + rng.normal(size=600), "squared", intercept=False)
    options: dict[str, Any] = {"shards": "label", "backend": parsgd.Simulator(), "trace": True}
    result = parsgd.run(problem, parsgd.Synchronous(25), 3, 1, 0.03, **options)
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    result.plot("path", figure.subplots())
    return figure


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for draw in timelines, path:
        draw().savefig(FOLDER / f"{draw.__name__}.png", dpi=110)
