"""A claim states its test and its control before it runs, and returns what it measured."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import parsgd

Outcome = tuple[bool, str]  # whether the effect was there, and the figures
MEASURED = {"color": "#0072B2", "marker": "o"}
RIVAL = {"color": "#D55E00", "marker": "s"}
THEORY = {"color": "black", "linestyle": "--", "linewidth": 1}
# The better side of a comparison must end within this gap, or two failures are being compared.
TRAINED = 0.05
# The tests were written with seeds below 100. One that was changed after its verdict gets new ones.
SEEDS, NEW_SEEDS = range(100, 105), range(200, 205)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One go at a claim. Its seed draws the data and every run."""

    seed: int
    is_control: bool
    ax: Any

    def run(
        self, problem: Any, strategy: Any, workers: int, epochs: int, step: Any, **options: Any
    ) -> Any:
        """`seed` tells apart several runs within the trial."""
        usual: dict[str, Any] = {
            "backend": parsgd.Simulator("exponential"),
            "checkpoints": 1,
            "progress": False,
        }
        options["seed"] = 1000 * self.seed + options.get("seed", 0)
        result = parsgd.run(problem, strategy, workers, epochs, step, **usual | options)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        return result

    def gap(self, problem: Any, *arguments: Any, **options: Any) -> float:
        return float(gaps(problem, self.run(problem, *arguments, **options))[-1])


@dataclasses.dataclass(frozen=True)
class Claim:
    check: Callable[[Trial], Outcome]
    source: str
    statement: str
    test: str
    control: str  # the change under which the same test must fail
    timed: bool  # on real cores, so that nothing else may run beside it
    seeds: range

    @property
    def name(self) -> str:
        return self.check.__name__.replace("_", "-")


CLAIMS: list[Claim] = []


def claim(
    source: str, statement: str, test: str, control: str, timed: bool = False, seeds: range = SEEDS
) -> Callable[[Callable[[Trial], Outcome]], Claim]:
    def register(check: Callable[[Trial], Outcome]) -> Claim:
        CLAIMS.append(Claim(check, source, statement, test, control, timed, seeds))
        return CLAIMS[-1]

    return register


def gaps(problem: Any, result: Any) -> Any:
    """The relative gap at each checkpoint."""
    objectives, best = result.history["objective"].to_numpy(), parsgd.optimum(problem)
    assert best is not None
    return np.nan_to_num(
        (objectives - best.objective) / (objectives[0] - best.objective), nan=np.inf
    )


@functools.cache
def text(seed: int, rows: int = 8192, features: int = 1000, skew: float = 1.0) -> parsgd.Problem:
    X, y = parsgd.make_sparse(rows, features, 20, skew=skew, seed=seed)
    return parsgd.Problem(X, y, "logistic", 1e-4, intercept=False, dtype="float64")


@functools.cache
def regression(seed: int, noise: float = 1.0) -> parsgd.Problem:
    X, y = parsgd.make_dense(8192, 20, noise=noise, seed=seed)
    return parsgd.Problem(X, y, "squared", 0, intercept=False, dtype="float64")


def parabola(rows: int, curvature: float = 1.0) -> parsgd.Problem:
    """curvature · (w − 1)² / 2 in every row, so that a row's gradient is the whole gradient."""
    y = np.full(rows, np.sqrt(curvature))
    return parsgd.Problem(y[:, None], y, "squared", 0, False, dtype="float64")


def worst_error(measured: Any, theory: Any) -> float:
    return float(np.max(np.abs(np.divide(measured, theory) - 1)))
