"""What do synchronisation and locking cost?"""

from typing import Any

import parsgd
from experiments import race
from experiments.common import Answer, Setup
from experiments.display import draw_ratios, figure, listing, ratio, table
from experiments.race import CLASSIFIER, WORD_VECTORS

IN_WORDS = {
    "Synchronous": "each worker has a copy, and all merge",
    "Master": "one process makes all the writes",
    "Locked": "one worker writes at a time",
    "Hogwild": "no lock",
}


def _lost(row: Any) -> str:
    return f"{1 - row['computing']:.0%}"


def _verdict(model: str, rows: dict[str, Any]) -> str:
    faster = [name for name in IN_WORDS if rows[name]["throughput_speedup"] > 1]
    rates = [f"{ratio(rows[name])} for {name}" for name in IN_WORDS]
    return (
        f"For the {model}, {listing(faster)} can beat one core: the throughput over Sequential's "
        f"is {listing(rates)}."
    )


def study(setup: Setup) -> Answer:
    results = race.results_of(setup)
    rows = {model: race.parallel_rows(found) for model, found in results.items()}
    _draw_timelines(setup, results[WORD_VECTORS])
    title = f"{setup.cores} real cores; medians and 90% intervals of {setup.seeds} seeds"
    with figure(setup.folder / "costs.png", title, 1, 2, (5, 2.2)) as axes:
        for ax, (model, own) in zip(axes, rows.items(), strict=True):
            draw_ratios(ax, own, "throughput_speedup")
            ax.set_title(model.capitalize(), fontsize=9, loc="left")
            ax.set(xlabel="throughput over Sequential's", xlim=(0, 1.1 * setup.cores))

    conclusion = " ".join(_verdict(model, rows[model]) for model in (WORD_VECTORS, CLASSIFIER))
    headings = ["Strategy", "Workers"]
    for model in WORD_VECTORS, CLASSIFIER:
        headings += [f"Throughput, {model}", "Waiting and merging"]
    cells = [
        (name, row["workers"], ratio(row), _lost(row), ratio(other), _lost(other))
        for (name, row), other in zip(
            rows[WORD_VECTORS].items(), rows[CLASSIFIER].values(), strict=True
        )
    ]
    free, locked = (rows[WORD_VECTORS][name] for name in ("Hogwild", "Locked"))
    lows, highs = ([row[f"throughput_{end}"] for row in (free, locked)] for end in ("low", "high"))
    note = (
        "These are the runs of the first answer, and the shares of the workers' time are from one "
        "further run. The master has a core of its own, so it leaves one worker fewer. Time that "
        "is lost without any wait goes on moving numbers from core to core. For the classifier "
        "those are the weights of the words that nearly every review has. For the master of the "
        "word vectors they are the messages, each of which holds up to 16 vectors."
    )
    if max(lows) <= min(highs):
        note += " For word vectors, these seeds cannot tell a lock from no lock."
    picture = "![The throughput of each strategy](costs.png)"
    return Answer(conclusion, "\n\n".join([table(headings, cells), note, picture]), "timelines.png")


def _draw_timelines(setup: Setup, results: parsgd.Results) -> None:
    rows = race.parallel_rows(results)
    title = f"Four ways to train word vectors on {setup.cores} real cores ({setup.text_name})"
    size = 10, 0.75 + 0.22 * min(setup.cores, 24)
    with figure(setup.folder / "timelines.png", title, len(IN_WORDS), size=size) as axes:
        for ax, (name, words) in zip(axes, IN_WORDS.items(), strict=True):
            results.plot("timeline", ax, row=race.NAMES.index(name))
            rate = rows[name]["throughput_speedup"]
            heading = f"{name}: {words}. {rate:.2f}× the throughput of one worker"
            ax.set_title(heading, fontsize=9, loc="left")
