"""The estimator for real targets."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from parsgd.errors import one_of
from parsgd.estimators.incremental import IncrementalSGD
from parsgd.kernels.compiler import Array
from parsgd.problem.arguments import check_sample_weight
from parsgd.steps.stream import Seen
from parsgd.strategies import Strategy


class ParallelSGDRegressor(RegressorMixin, IncrementalSGD):
    """Linear regression with the squared loss or a `parsgd.Loss`.

    The default `l2` is that of `Problem`: 1e-4 for the squared loss, and for your own loss 1e-4
    times its curvature on the targets, so that the fit does not depend on their unit.
    The other arguments are those of `ParallelSGDClassifier`.

    Example:
        >>> from parsgd.estimators import ParallelSGDRegressor
        >>> X, y = parsgd.make_dense(2_000, 8)
        >>> ParallelSGDRegressor(l1=0.01).fit(X, y).score(X, y)
        0.93
    """

    def __init__(
        self,
        strategy: Strategy | None = None,
        *,
        loss: Any = "squared",
        l2: float | None = None,
        l1: float = 0.0,
        fit_intercept: bool = True,
        workers: int | None = None,
        epochs: int | None = None,
        step: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        shared = {"workers": workers, "epochs": epochs, "step": step, "random_state": random_state}
        super().__init__(strategy, loss=loss, l2=l2, l1=l1, fit_intercept=fit_intercept, **shared)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ParallelSGDRegressor":
        X, y = self._checked(X, y, y_numeric=True)
        if isinstance(self.loss, str):
            one_of("loss", self.loss, ["squared"])
        weights = check_sample_weight(sample_weight, y.size)
        self.coef_, self.intercept_ = self._train(X, y, self.loss, weights)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over a batch, from the weights so far."""
        first = not hasattr(self, "coef_")
        X, y = self._checked(X, y, y_numeric=True, reset=first)
        if isinstance(self.loss, str):
            one_of("loss", self.loss, ["squared"])
        weights = check_sample_weight(sample_weight, y.size)
        if first:
            self.coef_, self.intercept_, self._seen = np.zeros(X.shape[1]), 0.0, Seen()
        self._train_further(X, [y], self.loss, weights)
        return self

    def predict(self, X: Any) -> Array:
        return self._scores(X)
