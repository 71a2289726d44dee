"""Figures that compare a model's predictions with the labels of the test rows.

To add one, subclass `Metric` in a file that `evaluation.py` imports. The history, tables, plots,
stored results and the command line all loop over the names that they find.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from parsgd.data import labels
from parsgd.fitted.predictor import Predictor
from parsgd.kernels.compiler import Array


class Scored(NamedTuple):
    """Some of the test rows."""

    scores: Array  # rows × outputs
    predictions: Array
    y: Array  # as the user gave them
    classes: Array | None


class Metric:
    name: ClassVar[str]  # it is reported as test_NAME
    higher_is_better: ClassVar[bool] = False
    # True if it needs only `predictions`. That of the best constant is then baseline_NAME.
    has_baseline: ClassVar[bool] = False

    def suits(self, predictor: Predictor, y: Array) -> bool:
        raise NotImplementedError

    def judges(self, predictor: Predictor, y: Array) -> Array:
        """Marks the rows that `of_rows` gives a value for."""
        return np.ones(y.size, bool)

    def of_rows(self, rows: Scored) -> Array:
        """What the figure needs to know about each row."""
        raise NotImplementedError

    def of_all(self, values: Array, weights: Array) -> float:
        """The figure, from what `of_rows` gave for all the rows, and their sample weights."""
        return float(np.sum(values * weights) / np.sum(weights))


class Accuracy(Metric):
    name = "accuracy"
    higher_is_better = has_baseline = True

    def suits(self, predictor: Predictor, y: Array) -> bool:
        return predictor.classes is not None

    def of_rows(self, rows: Scored) -> Array:
        return rows.predictions == rows.y


class RootMeanSquaredError(Metric):
    name = "rmse"
    has_baseline = True

    def suits(self, predictor: Predictor, y: Array) -> bool:
        return predictor.classes is None

    def of_rows(self, rows: Scored) -> Array:
        return (rows.predictions - rows.y.astype(float)) ** 2

    def of_all(self, values: Array, weights: Array) -> float:
        return float(np.sqrt(super().of_all(values, weights)))


class LogLoss(Metric):
    """Minus the log of the probability of each row's class, over the rows of known classes."""

    name = "log_loss"

    def suits(self, predictor: Predictor, y: Array) -> bool:
        return predictor.loss in ("logistic", "softmax")

    def judges(self, predictor: Predictor, y: Array) -> Array:
        assert predictor.classes is not None
        return labels.is_known(y, predictor.classes)

    def of_rows(self, rows: Scored) -> Array:
        assert rows.classes is not None
        known = labels.is_known(rows.y, rows.classes)
        scores, truth = rows.scores[known], np.searchsorted(rows.classes, rows.y[known])
        if scores.shape[1] == 1:
            return np.logaddexp(0, scores[:, 0] * (1 - 2 * truth))
        below = scores - scores.max(1, keepdims=True)
        return np.log(np.exp(below).sum(1)) - below[np.arange(truth.size), truth]


class AreaUnderCurve(Metric):
    """The share of pairs in which the positive row scores above the other. A tie counts half.

    A pair weighs the product of its rows' weights.
    """

    name = "auc"
    higher_is_better = True

    def suits(self, predictor: Predictor, y: Array) -> bool:
        classes = predictor.classes
        return classes is not None and classes.size == 2 and 0 < np.sum(y == classes[1]) < y.size

    def of_rows(self, rows: Scored) -> Array:
        assert rows.classes is not None
        margins = rows.scores[:, 0] if rows.scores.shape[1] == 1 else rows.scores @ [-1, 1]
        return np.column_stack([margins, rows.y == rows.classes[1]])

    def of_all(self, values: Array, weights: Array) -> float:
        margins, positive = values[:, 0], values[:, 1] == 1
        if np.isnan(margins).any():
            return np.nan
        distinct, rank = np.unique(margins, return_inverse=True)
        own, others = (
            np.bincount(rank[side], weights[side], distinct.size) / weights[side].sum()
            for side in (positive, ~positive)
        )
        return float(np.sum(own * (np.cumsum(others) - others / 2)))
