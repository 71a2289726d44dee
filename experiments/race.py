"""The runs on real cores behind the first two answers: each basic strategy, on two models."""

from typing import Any

import parsgd
from experiments.common import Setup, generated_sentences, process_pool
from parsgd import BufferedHogwild, Hogwild, Locked, Master, Sequential, Synchronous

STRATEGIES = Sequential(), Synchronous(), Master(), Locked(), Hogwild(), BufferedHogwild()
NAMES = [type(strategy).__name__ for strategy in STRATEGIES]
CLASSIFIER, WORD_VECTORS = "classifier", "word vectors"
EPOCHS = 4


def results_of(setup: Setup) -> dict[str, parsgd.Results]:
    """With no number of workers, each strategy fills the cores, and the master has one of them."""
    shared: dict[str, Any] = {"workers": None, "diagnose": True, "checkpoints": 8}
    linear = shared | {"epochs": EPOCHS, "target_gap": setup.target_gap, "min_seconds": 0.05}
    step = "tune" if setup.full else parsgd.schedules.Auto(horizon=False)
    words = shared | {"epochs": 1, "spacing": "linear", "step": step}
    return {
        CLASSIFIER: setup.compare("classifier", setup.classifier, STRATEGIES, **linear),
        WORD_VECTORS: setup.compare("word-vectors", setup.word_vectors, STRATEGIES, **words),
    }


def parallel_rows(results: parsgd.Results) -> dict[str, Any]:
    return {row["family"]: row for _, row in results.table().iloc[1:].iterrows()}


def _compile(strategy: Any, model: str) -> None:
    """Into the cache on disk."""
    if model == WORD_VECTORS:
        problem = parsgd.Problem.from_text(generated_sentences(100))
    else:
        X, y = parsgd.make_sparse(8_000, 5_000, 140)
        problem = parsgd.Problem(X, y, "logistic", 1e-4, intercept=False)
    for trace in False, True:
        parsgd.run(problem, strategy, 1 + strategy.parallel, 1, trace=trace, progress=False)


def compile_while_loading(setup: Setup) -> None:
    """One process would compile the kernels one after another."""
    cases = [(strategy, model) for strategy in STRATEGIES for model in (CLASSIFIER, WORD_VECTORS)]
    with process_pool(len(cases)) as pool:
        compiled = pool.map(_compile, *zip(*cases, strict=True))
        parsgd.optimum(setup.classifier)
        list(compiled)
