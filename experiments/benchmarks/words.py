"""Skip-gram beside gensim on the IMDB reviews, with the settings that are the defaults of both."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import parsgd
from experiments import reviews
from experiments.benchmarks.harness import (
    Bench,
    Table,
    epoch_seconds,
    is_installed,
    seconds,
    spread,
)
from experiments.benchmarks.overheads import PEAK, python
from experiments.common import RESULTS
from experiments.word_scores import SCORES, scores

EPOCHS, RACE_EPOCHS = 5, 3
TRAINS = f"""
import sys, parsgd
problem = parsgd.load(sys.argv[1], model="skip-gram", min_count=int(sys.argv[2]))
parsgd.run(problem, parsgd.Hogwild(), 2, 1)
{PEAK}
"""


def _gensim(**options: Any) -> Any:
    from gensim.models import Word2Vec

    return Word2Vec(sg=1, **options)


def _gensim_epoch(path: Path) -> float:
    """From a file, which is its quickest input. Counting the words is left out."""
    model = _gensim(workers=1)
    model.build_vocab(corpus_file=str(path))
    return seconds(model.train, None, str(path), total_words=model.corpus_total_words, epochs=1)


def _to_vectors(bench: Bench, path: Path) -> Table:
    from gensim.models import KeyedVectors

    def theirs(seed: int) -> Any:
        return _gensim(corpus_file=str(path), workers=2, epochs=EPOCHS, seed=seed)

    def ours(seed: int) -> Any:
        problem = parsgd.load(path, model="skip-gram")
        return parsgd.run(problem, parsgd.Hogwild(), 2, EPOCHS, seed=seed)

    fitted: dict[Any, list[Any]] = {theirs: [], ours: []}

    def fit(side: Any) -> None:
        fitted[side].append(side(len(fitted[side])))

    def read_back(result: Any) -> Any:
        result.save_vectors(bench.scratch / "vectors.txt")
        return KeyedVectors.load_word2vec_format(bench.scratch / "vectors.txt")

    times = bench.interleave({side: partial(seconds, fit, side) for side in fitted})
    table = [_race(f"From the file to vectors in {EPOCHS} epochs, two cores", *times.values())]
    by_theirs = np.transpose([scores(model.wv) for model in fitted[theirs]])
    by_ours = np.transpose([scores(read_back(result)) for result in fitted[ours]])
    for name, *sides in zip(SCORES, by_theirs, by_ours, strict=True):
        table.append([f"{name} after those", *(spread(side, "", 3) for side in sides), ""])
    return table


def _two_workers(bench: Bench, problem: parsgd.Problem) -> list[str]:
    """Two workers make their shortest complete run that ends at one worker's loss."""

    def run(workers: int, epochs: float) -> Any:
        strategy = parsgd.Hogwild() if workers > 1 else parsgd.Sequential()
        return parsgd.run(problem, strategy, workers, epochs, checkpoints=1)

    goal, measure = run(1, RACE_EPOCHS).objective, "Two Hogwild workers over one, to the same loss"
    budgets = (RACE_EPOCHS * 1.03**k for k in range(20))
    if (epochs := next((e for e in budgets if run(2, e).objective <= goal), None)) is None:
        return [measure, "", "not reached", ""]
    times = bench.interleave(
        {1: lambda: run(1, RACE_EPOCHS).seconds, 2: lambda: run(2, epochs).seconds}
    )
    return [measure, "", f"{epochs:.2f} epochs for {RACE_EPOCHS}", spread(times[1] / times[2])]


def _memory(bench: Bench, path: Path, words: int) -> list[str]:
    """Ten copies with ten times the `min_count` have the same vocabulary, and so vectors."""
    longer = bench.scratch / "longer.txt"
    longer.write_bytes(10 * path.read_bytes())
    small, large = (int(python("-c", TRAINS, *given)) for given in ((path, 5), (longer, 50)))
    each = f"{1024 * (large - small) / (9 * words):.1f} bytes"
    return ["Peak memory for each further word, up to ten times the text", "", each, ""]


def _race(measure: str, theirs: Any, ours: Any) -> list[str]:
    medians = (f"{np.median(side):.3g} s" for side in (theirs, ours))
    return [measure, *medians, spread(theirs / ours, digits=1)]


def skip_gram(bench: Bench) -> Table:
    table = [["Measure", "gensim", "parsgd", "Faster by"]]
    if not is_installed("gensim") or not (sentences := reviews.sentences(RESULTS / "data")):
        return [*table, ["gensim or the reviews", "absent", "", ""]]
    path = bench.scratch / "reviews.txt"
    path.write_text("".join(" ".join(sentence) + "\n" for sentence in sentences))
    del sentences
    problem = parsgd.load(path, model="skip-gram")
    epoch = partial(epoch_seconds, problem, parsgd.Sequential(), 1, epochs=1)
    times = bench.interleave({"theirs": partial(_gensim_epoch, path), "ours": epoch})
    table += [_race("An epoch on one core", *times.values()), *_to_vectors(bench, path)]
    table.append(_two_workers(bench, problem))
    return [*table, _memory(bench, path, problem.rows)] if psutil.LINUX else table
