"""What the studies share: their size, their problems, and the processes that run them."""

import dataclasses
import functools
import logging
import multiprocessing
import subprocess
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import parsgd
from experiments import reviews

RESULTS = Path(__file__).parents[1] / "results"
_REVIEWS, _REVIEWS_FOR_A_CORE = 25_000, 1_000  # so that a run of word vectors lasts for 0.3 s


class Answer(NamedTuple):
    conclusion: str  # with its figures; only those may differ between two runs
    evidence: str  # the table behind it, and how sure that is
    picture: str


@dataclasses.dataclass
class Setup:
    folder: Path
    full: bool
    warnings: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    studies: dict[str, parsgd.Results] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.seeds = 9 if self.full else 5
        self.cores = max(2, parsgd.usable_cores())

    def compare(self, name: str, problem: parsgd.Problem, strategies: Any, **options: Any) -> Any:
        """Run a comparison unless an earlier answer has, and keep its table as `name`.csv."""
        if name not in self.studies:
            usual: dict[str, Any] = {"workers": self.cores, "seeds": self.seeds}
            results = parsgd.compare(problem, strategies, **usual | options)
            if results.interrupted:
                raise KeyboardInterrupt
            (self.folder / "tables" / f"{name}.csv").write_text(results.to_csv())
            self.studies[name] = results
        self.warnings += self.studies[name].warnings
        return self.studies[name]

    def rates(self, name: str, problem: parsgd.Problem, strategies: Any, **options: Any) -> Any:
        """A comparison of throughput, which needs neither a tuned step nor the optimum."""
        usual: dict[str, Any] = {"step": "auto", "checkpoints": 1, "optimum": False}
        usual["min_seconds"] = 0.1 if self.full else 0.03
        return self.compare(name, problem, strategies, **usual | options)

    def for_another_process(self) -> "Setup":
        """One with only the classifier, which is quick to send."""
        light = Setup(self.folder, self.full)
        light.classifier, light.has_reviews = self.classifier, self.has_reviews
        return light

    @functools.cached_property
    def has_reviews(self) -> bool:
        if not (found := reviews.table(RESULTS / "data") is not None):
            self.left_out.append(
                "The IMDB reviews could not be downloaded, so generated text stands in for them."
            )
        return found

    @property
    def text_name(self) -> str:
        return "IMDB reviews" if self.has_reviews else "generated text"

    @property
    def target_gap(self) -> float:
        """One that Sequential reaches within a few epochs; generated text is the harder."""
        return 3e-3 if self.has_reviews else 3e-2

    @functools.cached_property
    def classifier(self) -> parsgd.Problem:
        """Logistic regression on tf-idf."""
        found = reviews.load(RESULTS / "data") if self.has_reviews else None
        X, y = found or parsgd.make_sparse(_REVIEWS, 27_000, 130)
        return parsgd.Problem(X, y, "logistic", 1e-4, intercept=False, name=self.text_name)

    @functools.cached_property
    def word_vectors(self) -> parsgd.Problem:
        """Skip-gram, on more of the reviews where there are more cores."""
        count = _REVIEWS if self.full else min(_REVIEWS, _REVIEWS_FOR_A_CORE * self.cores)
        found = reviews.sentences(RESULTS / "data", count) if self.has_reviews else None
        return parsgd.Problem.from_text(found or generated_sentences(count), name=self.text_name)


def generated_sentences(count: int) -> list[list[str]]:
    """Each has the words of one generated row."""
    X, _ = parsgd.make_sparse(count, 7_000, 230)
    return [list(map(str, words)) for words in np.split(X.indices, X.indptr[1:-1])]


def answer_of(study: Callable[[Setup], Answer | None], setup: Setup) -> tuple[Any, list[str]]:
    """A study's answer, and its own warnings."""
    setup.warnings = []
    return study(setup), setup.warnings


def at_commit() -> str:
    try:
        command = ["git", "-C", str(RESULTS.parent), "rev-parse", "--short", "HEAD"]
        name = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
        return f" at commit {name.strip()}"
    except (OSError, subprocess.CalledProcessError):
        return ""


def be_quiet() -> None:
    logging.getLogger("parsgd").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", parsgd.ParsgdWarning)  # each answer lists its own


def process_pool(tasks: int) -> ProcessPoolExecutor:
    """For work whose real time is not measured."""
    count = min(tasks, parsgd.usable_cores())
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), be_quiet)
