"""What do more workers add to the throughput?"""

import numpy as np

import parsgd
from experiments.common import Answer, Setup, describe, figure, pick, ratio
from experiments.convergence import PARALLEL


def study(setup: Setup) -> Answer:
    problems = {"text": setup.text, "wide": setup.wide, "dense": setup.generated("dense")}
    names, rows = [type(strategy).__name__ for strategy in PARALLEL], {}
    for kind, problem in problems.items():
        options = {"workers": setup.workers, "epochs": 1}
        results = setup.rates(
            f"scaling-{kind}", problem, [parsgd.Sequential(), *PARALLEL], **options
        )
        rows[kind] = {name: pick(results, s) for name, s in zip(names, PARALLEL, strict=True)}
    labels = [name + ("†" if rows["text"][name]["oversubscribed"] else "") for name in names]
    title = (
        f"Throughput of {setup.cores} real workers over Sequential's; medians of "
        f"{setup.seeds} seeds, with 90% intervals; † had more processes than cores"
    )
    with figure(setup.folder / "scaling.png", title, 1, 3, (3.9, 2.3)) as axes:
        for ax, (kind, found) in zip(axes, rows.items(), strict=True):
            low, middle, high = (
                np.array([row[f"throughput_speedup{side}"] for row in found.values()])
                for side in ("_low", "", "_high")
            )
            colours = list(map(parsgd.plots.colour, names))
            ax.barh(labels, middle, xerr=[middle - low, high - middle], color=colours)
            ax.axvline(1, color="black", linewidth=1, label="Sequential")
            ax.set_title(describe(problems[kind]), fontsize=9)
            ax.set(
                xlabel="throughput over Sequential's", xlim=(0, 1.4 * setup.cores), axisbelow=True
            )
            ax.invert_yaxis()

    def rate(kind: str, name: str) -> float:
        return rows[kind][name]["throughput_speedup"]

    buffering = min(rate(kind, "BufferedHogwild") for kind in rows) > 1
    plain = rate("wide", "Hogwild") > 1 > max(rate("text", "Hogwild"), rate("dense", "Hogwild"))
    conclusion = (
        f"BufferedHogwild {'beats' if buffering else 'does not beat'} one worker on every kind of "
        "data, and plain Hogwild "
        + ("does so only where rows hardly overlap." if plain else "varies; see the table.")
    )
    lines = [f"| | {' | '.join(rows)} |", "|---|---|---|---|"]
    for label, name in zip(labels, names, strict=True):
        lines.append(f"| {label} | {' | '.join(ratio(rows[kind][name]) for kind in rows)} |")
    note = "The conclusion rests on the medians. An interval that includes 1 leaves its case open."
    return Answer(conclusion, "\n".join([*lines, "", note]), "scaling.png")
