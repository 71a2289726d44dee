"""Gradient descent, mini-batches or single rows: what does a pass over the data buy?"""

from typing import Any

from experiments.common import Answer, Setup, describe, figure, pick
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
        "checkpoints": 8,
        "spacing": "linear",
        "target_gap": 1e-3,
    }
    options["backend"] = Simulator()  # one worker gets the same weights there, and no time is used
    results = setup.compare("passes", setup.reviews, list(METHODS.values()), **options)
    title = (
        f"{describe(setup.reviews)}; one worker, tuned steps; bands span {setup.seeds} seeds; "
        "the dotted line is the gap that the steps were tuned for"
    )
    with figure(setup.folder / "passes.png", title, size=(7.5, 3.4)) as ax:
        results.plot(ax=ax, x="epochs")
    rows = {name: pick(results, method) for name, method in METHODS.items()}
    full, batches, single, dual = rows.values()
    if full["gap_low"] > 10 * max(batches["gap_high"], single["gap_high"]):
        conclusion = "Eight passes of SGD leave less than a tenth of gradient descent's gap"
    else:
        conclusion = "SGD is not clearly ten times better than gradient descent here"
    beats = dual["gap_high"] < min(batches["gap_low"], single["gap_low"])
    conclusion += ", and dual ascent leaves less than SGD." if beats else "."
    gaps = "; ".join(
        f"{row['gap']:.1e} [{row['gap_low']:.1e}, {row['gap_high']:.1e}] with {name}"
        for name, row in rows.items()
    )
    evidence = f"The gap after 8 passes, with its 90% interval, is {gaps}."
    return Answer(conclusion, evidence, "passes.png")
