"""Workloads, and the interleaved timing that every benchmark uses."""

import dataclasses
import functools
import importlib.util
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

import parsgd
from experiments import reviews
from experiments.common import RESULTS

Table = list[list[str]]  # the header, then the rows
GENERATED: dict[str, Callable[[], Any]] = {
    "text": lambda: parsgd.make_sparse(400_000, 47_236, 76),
    "wide": lambda: parsgd.make_sparse(800_000, 3_000_000, 30, skew=0),
    "skewed": lambda: parsgd.make_sparse(800_000, 3_000_000, 30),
    "dense": lambda: parsgd.make_dense(500_000, 100),
    "correlated": lambda: _correlated(200_000, 100),
}
FILES = {"a9a": "a9a", "mushrooms": "mushrooms", "w8a": "w8a", "dna": "dna.scale"}


def _correlated(rows: int, columns: int) -> tuple[Any, Any]:
    """Dense columns that have ten factors in common, and logistic labels."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, 10)) @ rng.normal(0, 0.6, (10, columns))
    X += rng.normal(size=X.shape)
    y = np.sign(X @ rng.normal(0, 0.15, columns) + rng.logistic(size=rows))
    return X.astype(np.float32), y.astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Bench:
    folders: tuple[Path, ...]
    repeats: int
    scratch: Path

    def path(self, name: str) -> Path | None:
        return next((p for f in self.folders if (p := f / FILES[name]).exists()), None)

    def present(self, *names: str) -> list[str]:
        return [name for name in names if self._has(name)]

    def _has(self, name: str) -> bool:
        if name == "imdb":
            return reviews.table(RESULTS / "data") is not None
        return name in GENERATED or bool(self.path(name))

    @functools.cache  # noqa: B019
    def arrays(self, name: str) -> tuple[Any, Any]:
        if name in GENERATED:
            return GENERATED[name]()
        if name == "imdb" and (found := reviews.load(RESULTS / "data", longest=2, fewest=1)):
            return found
        X, y = load_svmlight_file(self.path(name), dtype=np.float32)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X, y if name == "dna" else np.where(y == y.max(), 1, -1).astype(np.float32)

    def problem(self, name: str) -> parsgd.Problem:
        loss = {"dense": "squared", "dna": "softmax"}.get(name, "logistic")
        return parsgd.Problem(*self.arrays(name), loss, l2(name), intercept=False, name=name)

    def libsvm_file(self, name: str) -> Path:
        from sklearn.datasets import dump_svmlight_file

        if not (path := self.scratch / f"{name}.svm").exists():
            X, y = self.arrays(name)
            dump_svmlight_file(X, y, str(path), zero_based=False)
        return path

    def interleave(self, contenders: Mapping[Any, Callable[[], float]]) -> dict[Any, Any]:
        """Each contender's measurements. They take turns, after one round that is not counted."""
        found: dict[str, list[float]] = {name: [] for name in contenders}
        for turn in range(1 + self.repeats):
            for name in list(contenders)[:: 1 if turn % 2 else -1]:
                found[name].append(contenders[name]())
        return {name: np.array(values[1:]) for name, values in found.items()}


def l2(name: str) -> float:
    return 2.5e-6 if name in GENERATED else 1e-4


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def epoch_seconds(problem: parsgd.Problem, strategy: Any, workers: int, **options: Any) -> float:
    """On the run's own clock, over enough epochs to last a while."""
    epochs = options.pop("epochs", 3 if problem.rows > 100_000 else 12)
    return parsgd.run(problem, strategy, workers, epochs, checkpoints=1, **options).seconds / epochs


def spread(values: Any, unit: str = "×", digits: int = 2) -> str:
    """The median, and the range in brackets."""
    low, middle, high = (f"{x:.{digits}f}" for x in np.quantile(values, [0, 0.5, 1]))
    return f"{middle}{unit} [{low}, {high}]"


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
