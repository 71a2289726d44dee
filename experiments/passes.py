"""Gradient descent, mini-batches or single rows: what does a pass over the data buy?"""

from typing import Any

from experiments.common import Answer, Setup
from experiments.display import describe, figure, gap, listing, pick, table
from parsgd import DualAscent, GradientDescent, Sequential, Simulator

METHODS = {
    "gradient descent": GradientDescent(),
    "batches of 64": Sequential(batch_size=64),
    "single rows": Sequential(),
    "dual ascent": DualAscent(),
}


def study(setup: Setup) -> Answer:
    options: dict[str, Any] = {
        "workers": 1,
        "epochs": 8,
        "checkpoints": 8,
        "spacing": "linear",
        "target_gap": 1e-3,
    }
    options["backend"] = Simulator()  # one worker gets the same weights there, and no time is used
    results = setup.compare("passes", setup.classifier, list(METHODS.values()), **options)
    title = (
        f"{describe(setup.classifier)}; one worker, tuned learning rates; bands span "
        f"{setup.seeds} seeds; the dotted line is the gap that they were tuned for"
    )
    with figure(setup.folder / "passes.png", title, size=(7.5, 3.4)) as ax:
        results.plot(ax=ax, x="epochs")
    rows = {name: pick(results, method) for name, method in METHODS.items()}
    gaps = [f"{row['gap']:.1e} with {name}" for name, row in rows.items()]
    conclusion = f"Eight passes leave a gap of {listing(gaps)}."
    cells = [(name, f"`{METHODS[name]!r}`", gap(row)) for name, row in rows.items()]
    note = (
        f"The learning rates are tuned to reach a gap of {options['target_gap']} soon, and not for "
        "the last gap. Gaps whose intervals overlap cannot be told apart."
    )
    evidence = table(("Method", "Strategy", "Gap"), cells)
    return Answer(conclusion, f"{evidence}\n\n{note}", "passes.png")
