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
from parsgd.schedules import as_schedule
from parsgd.steps.periods import useful_workers
from parsgd.steps.stream import Seen
from parsgd.strategies import Strategy
from parsgd.support.interrupts import raise_interruption
from parsgd.support.machine import default_cores
from parsgd.support.values import nested_settings, with_settings
from parsgd.training.launch import check_strategy
from parsgd.training.methods import workers_worth_having
from parsgd.training.options import FEWEST_EPOCHS
from parsgd.training.result import Result
from parsgd.training.run import run

# Starting workers takes about a second, in which one core visits about this many values.
_WORTH_WORKERS = 1e9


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
        l2: float | None = 1e-4,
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
        # The automatic step centres a copy of its own, and Newton's method needs the exact rows.
        automatic = as_schedule(self.step).automatic()
        centres = self._centres(X) and not (automatic and automatic.precondition)
        center = np.asarray(seen.center if centres else 0, X.dtype)
        problem = self._problem(X - center if centres else X, y, loss, weights)
        result = self._run(problem, X.size * epochs)
        if result.message:
            warnings.warn(result.message, ParsgdWarning, stacklevel=3)
        self._seen = seen.with_targets(y, weights) if problem.classes is None else seen
        return result.weights, result.intercept - (result.weights * center).sum(-1)

    def _penalties(self) -> tuple[float | None, float]:
        """An l2 of None is left to the problem."""
        l2 = None if self.l2 is None else real_number("l2", self.l2, least=0)
        return l2, real_number("l1", self.l1, least=0)

    def _problem(self, X: Any, y: Array, loss: Any, weights: Array) -> Problem:
        l2, l1 = self._penalties()
        given = weights if weights.size else None
        return Problem(
            X, y, loss, l2, self.fit_intercept, l1=l1, sample_weight=given, dtype=X.dtype
        )

    def _workers(self, problem: Problem, values: int) -> int:
        """For a run that will visit at least so many values."""
        if self.workers is not None:
            return whole_number("workers", self.workers)
        strategy = self.strategy and check_strategy(self.strategy)
        if values <= _WORTH_WORKERS or (strategy and not strategy.parallel):
            return 1
        if strategy is None:
            return min(workers_worth_having(problem), default_cores())
        useful = useful_workers(problem.risk.entries, problem.risk.size)
        return max(1, min(useful, default_cores() - strategy.has_server))

    def _run(self, problem: Problem, values: int) -> Result:
        workers, seed = self._workers(problem, values), check_random_state(self.random_state)
        arguments = self.strategy, workers, self.epochs, self.step, int(seed.randint(2**31))
        with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
            result = run(problem, *arguments, checkpoints=1)
        if result.status == "interrupted":
            raise_interruption()
        if result.status == "diverged":
            raise OptionError(result.message)
        self.n_iter_, self.objective_ = result.settings["epochs"], result.objective
        self.method_ = result.strategy
        return result

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._checked(X, reset=False) @ self.coef_.T + self.intercept_
