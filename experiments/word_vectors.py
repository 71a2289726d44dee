"""Which strategies keep the serial quality of word vectors? (simulated)"""

import functools
import importlib.util
from typing import Any

import pandas as pd
import psutil

import parsgd
from experiments import reviews
from experiments.common import RESULTS, Answer, Setup, process_pool
from experiments.display import figure, listing, table
from experiments.word_scores import CREDIT, SCORES, keyed_vectors, scores

# A merge passes over all 6.4 M weights, so those that merge after every few words are left out.
LOCAL_STEPS = 20_000
STRATEGIES = {
    "Hogwild": parsgd.Hogwild(),
    "BufferedHogwild": parsgd.BufferedHogwild(),
    "Synchronous": parsgd.Synchronous(),
    "Synchronous (summed)": parsgd.Synchronous(LOCAL_STEPS, merge="sum"),
    "OuterMomentum": parsgd.OuterMomentum(LOCAL_STEPS),
    "ElasticAveraging": parsgd.ElasticAveraging(local_steps=LOCAL_STEPS),
    "Gossip": parsgd.Gossip("one-peer", LOCAL_STEPS),
}
COUNTS, EPOCHS, SERIAL_SEEDS, ALLOWED = (8, 32), 5, 3, 0.02
BYTES_PER_RUN = 8 << 30  # each of 32 simulated workers has several copies of the weights


@functools.cache
def _problem() -> parsgd.Problem:
    return parsgd.Problem.from_text(reviews.sentences(RESULTS / "data") or [])


def _train(name: str, workers: int, seed: int) -> dict[str, Any]:
    strategy = STRATEGIES.get(name, parsgd.Sequential())
    options: dict[str, Any] = {"seed": seed, "checkpoints": 1, "backend": parsgd.Simulator()}
    result = parsgd.run(_problem(), strategy, workers, EPOCHS, progress=False, **options)
    found = [0.0] * len(SCORES) if result.status == "diverged" else scores(keyed_vectors(result))
    row = {"strategy": name, "workers": workers, "seed": seed, "status": result.status}
    return row | {"loss": result.objective} | dict(zip(SCORES, found, strict=True))


def study(setup: Setup) -> Answer | None:
    if not importlib.util.find_spec("gensim") or reviews.table(RESULTS / "data") is None:
        setup.left_out.append("The study of word vectors needs gensim and the IMDB reviews.")
        return None
    runs = [(name, workers, 0) for name in STRATEGIES for workers in COUNTS]
    runs += [("Sequential", 1, seed) for seed in range(SERIAL_SEEDS)]
    at_once = min(len(runs), max(1, psutil.virtual_memory().available // BYTES_PER_RUN))
    with process_pool(at_once) as pool:
        found = pd.DataFrame(pool.map(_train, *zip(*runs, strict=True)))
    found["quality"] = found[list(SCORES)].mean(axis=1)
    found.to_csv(
        setup.folder / "tables" / "word-vector-quality.csv", index=False, float_format="%.6g"
    )
    serial, parallel = found[found["workers"] == 1], found[found["workers"] > 1]
    title = f"Skip-gram on the IMDB reviews after {EPOCHS} epochs, with simulated workers"
    with figure(setup.folder / "word-vectors.png", title, size=(7, 3.4)) as ax:
        _draw(ax, serial, parallel)
    kept = parallel[parallel["quality"] >= serial["quality"].mean() - ALLOWED]
    conclusion = " ".join(
        f"With {count} workers, {listing(list(kept[kept['workers'] == count]['strategy']))} can "
        "keep the serial quality."
        for count in COUNTS
    )
    rows = [_cells(row) for _, row in pd.concat([serial, parallel]).iterrows()]
    evidence = table(("Strategy", "Workers", "Loss", *SCORES), rows)
    note = (
        f"A strategy keeps the quality if the mean of its three scores is at most {ALLOWED} below "
        f"that of Sequential, whose {SERIAL_SEEDS} seeds show the spread. The others have one "
        "seed. Every run has its automatic step. Plain Synchronous chooses its own period, and the "
        f"other round strategies merge after {LOCAL_STEPS:,} words. For a sum over so many, the "
        f"automatic step is tiny, since it must keep the commonest words stable. {CREDIT}"
    )
    return Answer(conclusion, f"{evidence}\n\n{note}", "word-vectors.png")


def _cells(row: Any) -> list[str]:
    figures = [f"{row['loss']:.2f}", *(f"{row[name]:.3f}" for name in SCORES)]
    if row["status"] == "diverged":
        figures = ["diverged", *[""] * len(SCORES)]
    return [row["strategy"], row["workers"], *figures]


def _draw(ax: Any, serial: pd.DataFrame, parallel: pd.DataFrame) -> None:
    low, high = serial["quality"].min(), serial["quality"].max()
    ax.axvspan(low, high, color="#999999", alpha=0.5, label="Sequential")
    for (workers, rows), marker in zip(parallel.groupby("workers"), "os", strict=True):
        ax.plot(rows["quality"], rows["strategy"], marker, alpha=0.8, label=f"{workers} workers")
    ax.set_xlabel("mean of the three scores; 0 if the run diverged")
    ax.invert_yaxis()
