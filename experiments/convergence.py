"""Does SGD still converge when workers reconcile their versions?"""

from typing import Any

import pandas as pd

import parsgd
from experiments import race
from experiments.common import Answer, Setup
from experiments.display import describe, figure, listing, ratio, table
from experiments.race import CLASSIFIER, WORD_VECTORS


def _span(rows: dict[str, Any]) -> str:
    progress = [row["progress_per_sample"] for row in rows.values()]
    return f"{min(progress):.2f} to {max(progress):.2f}"


def conclude(results: dict[str, parsgd.Results], cores: int) -> str:
    tables = pd.concat(each.table() for each in results.values())
    missed = sorted(set(tables.query("reached < runs")["family"]))
    if "Sequential" in missed:
        return "These runs cannot tell: even Sequential missed a target with some seed."
    if missed:
        return f"Not always: {listing(missed)} missed a target with some seed."
    linear, words = (race.parallel_rows(results[model]) for model in (CLASSIFIER, WORD_VECTORS))
    return (
        f"Yes: on {cores} cores, all {len(linear)} strategies reach both targets. Their progress "
        f"per row is {_span(linear)} times Sequential's for the classifier, and {_span(words)} "
        "times for word vectors."
    )


def study(setup: Setup) -> Answer:
    results = race.results_of(setup)
    linear, words = (race.parallel_rows(results[model]) for model in (CLASSIFIER, WORD_VECTORS))
    _draw(setup, results)
    cells = [
        (
            name,
            row["workers"],
            *(ratio(each[name], "progress_per_sample") for each in (linear, words)),
            f"{words[name]['mean_staleness']:.1f}",
        )
        for name, row in linear.items()
    ]
    headings = "Strategy", "Workers", "Progress, classifier", "Progress, word vectors", "Staleness"
    steps = "tuned" if setup.full else "automatic"
    note = (
        "Progress is the rows that Sequential needs to reach the target, over the rows that this "
        f"strategy needs. The classifier's target is a gap of {setup.target_gap}, and each "
        "strategy has its tuned learning rate. The target of the word vectors is the loss that "
        f"Sequential has after half of its epoch, and the learning rates are {steps}; a loss is no "
        "measure of the vectors' quality. Few cores make little staleness, so a later answer "
        "simulates many. The table has the mean staleness for word vectors, and this timeline "
        "shows its cause:"
    )
    picture = "![An update of Hogwild, and the writes that overtake it](staleness.png)"
    evidence = "\n\n".join([table(headings, cells), note, picture])
    return Answer(conclude(results, setup.cores), evidence, "convergence.png")


def _draw(setup: Setup, results: dict[str, parsgd.Results]) -> None:
    title = (
        f"{setup.cores} real cores; medians and 90% intervals of {setup.seeds} seeds; the dotted "
        "line is the target"
    )
    headings = {
        CLASSIFIER: f"Classifier: {describe(setup.classifier)}",
        WORD_VECTORS: f"Word vectors: {setup.word_vectors.rows:,} words",
    }
    with figure(setup.folder / "convergence.png", title, 2, 2, (5, 3)) as panels:
        for axes, (model, heading) in zip(panels, headings.items(), strict=True):
            for ax, x in zip(axes, ("epochs", "seconds"), strict=True):
                results[model].plot(ax=ax, x=x).set_title(heading, fontsize=9, loc="left")
        later = results[WORD_VECTORS].history().query("samples > 0")["objective"]
        for ax in panels[1]:  # the untrained start would leave no room to tell the curves apart
            ax.set_ylim(later.min() - 0.05, later.max())
    title = f"Word vectors on {setup.cores} real cores"
    with figure(
        setup.folder / "staleness.png", title, size=(9, 0.8 + 0.3 * min(setup.cores, 24))
    ) as ax:
        results[WORD_VECTORS].plot("timeline", ax, row=race.NAMES.index("Hogwild"))
