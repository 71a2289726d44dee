"""What the estimators share: their settings, and how a fit becomes a run."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from parsgd.errors import OptionError, ParsgdWarning, real_number, whole_number
from parsgd.kernels.compiler import Array
from parsgd.problem.problem import Problem
from parsgd.steps.periods import useful_workers
from parsgd.steps.stream import Seen
from parsgd.strategies import BufferedHogwild, CurvatureMerge, Sequential, Strategy
from parsgd.support.interrupts import raise_interruption
from parsgd.support.machine import default_cores
from parsgd.support.values import nested_settings, with_settings
from parsgd.training.launch import check_strategy
from parsgd.training.options import FEWEST_EPOCHS
from parsgd.training.result import Result
from parsgd.training.run import run

# Starting workers takes about a second, in which one core visits about this many values.
WORTH_WORKERS = 1e9
_MOST_BUFFERED = 8  # with more workers, BufferedHogwild makes less progress for each row
_WIDE_BELOW = 16  # values for each weight; merging them all then takes as long as 8 workers' epoch


class ParallelSGD(BaseEstimator):
    loss: Any
    coef_: Array
    intercept_: Any
    _seen: Seen

    def __init__(
        self,
        strategy: Strategy | None = None,
        *,
        loss: Any,
        l2: float = 1e-4,
        l1: float = 0.0,
        fit_intercept: bool = True,
        workers: int | None = None,
        epochs: int | None = None,
        step: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.strategy, self.loss, self.fit_intercept = strategy, loss, fit_intercept
        self.l2, self.l1 = l2, l1
        self.workers, self.epochs, self.step, self.random_state = (
            workers,
            epochs,
            step,
            random_state,
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, this includes settings such as `strategy__batch_size`."""
        params = super().get_params(deep)
        return params | nested_settings(params) if deep else params

    def set_params(self, **params: Any) -> Self:
        """Strategies, schedules and losses are frozen, so a nested setting makes a new one."""
        own = self.get_params(deep=False)
        changed = with_settings(type(self).__name__, own, params)
        return super().set_params(**changed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, *y: Any, **options: Any) -> Any:
        dtypes = [np.float64, np.float32]
        return validate_data(self, X, *y, accept_sparse="csr", dtype=dtypes, **options)

    def _centres(self, X: Any) -> bool:
        # The intercept has no penalty, so centring speeds SGD up without changing the optimum.
        return self.fit_intercept and not sp.issparse(X)

    def _train(self, X: Any, y: Array, loss: Any, weights: Array) -> tuple[Array, Any]:
        epochs = FEWEST_EPOCHS if self.epochs is None else whole_number("epochs", self.epochs)
        seen = Seen().after(X, weights, self._centres(X), epochs)
        center = np.asarray(seen.center, X.dtype)
        problem = self._problem(X - center if self._centres(X) else X, y, loss, weights)
        result = self._run(problem, X.size * epochs, self.epochs, self.step)
        if result.message:
            warnings.warn(result.message, ParsgdWarning, stacklevel=3)
        self._seen = seen
        return result.weights, result.intercept - (result.weights * center).sum(-1)

    def _problem(self, X: Any, y: Array, loss: Any, weights: Array) -> Problem:
        l2, l1 = (real_number(name, getattr(self, name), least=0) for name in ("l2", "l1"))
        given = weights if weights.size else None
        return Problem(
            X, y, loss, l2, self.fit_intercept, l1=l1, sample_weight=given, dtype=X.dtype
        )

    def _strategy_and_workers(self, problem: Problem, is_large: bool) -> tuple[Strategy, int]:
        strategy, workers = self.strategy, self.workers
        risk, is_buffered = problem.risk, False
        if strategy is None:
            # Only BufferedHogwild keeps the zeros of an L1 penalty, and it never merges the rare
            # weights of a wide model.
            is_few = workers is None or whole_number("workers", workers) <= _MOST_BUFFERED
            is_buffered = problem.l1 > 0 or (is_few and risk.entries < _WIDE_BELOW * risk.size)
            strategy = BufferedHogwild() if is_buffered else CurvatureMerge()
        if workers is None and is_large and check_strategy(strategy).parallel:
            useful = _MOST_BUFFERED if is_buffered else useful_workers(risk.entries, risk.size)
            workers = max(1, min(useful, default_cores() - strategy.has_server))
        workers = 1 if workers is None else workers
        return Sequential() if self.strategy is None and workers == 1 else strategy, workers

    def _run(
        self,
        problem: Problem,
        values: int,  # that the run will visit, at least
        epochs: int | None,
        step: Any,
        initial: Any = None,
        skip: int = 0,
    ) -> Result:
        strategy, workers = self._strategy_and_workers(problem, values > WORTH_WORKERS)
        seed = int(check_random_state(self.random_state).randint(2**31)) + skip
        with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
            result = run(
                problem, strategy, workers, epochs, step, seed, checkpoints=1, initial=initial
            )
        if result.status == "interrupted":
            raise_interruption()
        if result.status == "diverged":
            raise OptionError(result.message)
        self.n_iter_, self.objective_ = result.settings["epochs"], result.objective
        return result

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._checked(X, reset=False) @ self.coef_.T + self.intercept_
