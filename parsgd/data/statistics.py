"""The mean and spread of columns. Standardising, preconditioning and streams all use this."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from parsgd.kernels.compiler import Array

_NOISE = 1e-13  # a spread below this share of the mean is only the rounding of float64


class Moments(NamedTuple):
    """In the kernels' order of columns. Sample weights are allowed for."""

    center: Array  # 0 for a column that most rows lack, so that it stays sparse
    # The root mean square distance from the centre. That of a sparse column leaves out its zeros.
    spread: Array


def _ratio(sums: Any, weight: Any) -> Array:
    return sums / np.where(weight > 0, weight, 1)


class ColumnStatistics(NamedTuple):
    """Of each column's stored values. The default stands for no rows.

    Squares are taken about the mean, so that a column of timestamps keeps its spread.
    """

    weight: Any = 0.0  # of the rows that hold the column
    mean: Any = 0.0
    squares: Any = 0.0  # the weighted sum of squared distances from the mean

    @classmethod
    def of(cls, X: Any, weights: Array | None = None) -> Self:
        """X is an array or a CSR matrix."""
        rows, width = X.shape
        weights = np.ones(rows) if weights is None else weights.astype(np.float64)
        if sp.issparse(X):
            values, at, each = X.data, X.indices, np.repeat(weights, np.diff(X.indptr))
            weight = np.bincount(at, each, width)
        else:
            values, at, weight = X, slice(None), np.full(width, weights.sum())

        def sums(terms: Array) -> Array:
            if sp.issparse(X):
                return np.bincount(at, each * terms, width)
            return np.einsum("i,ij->j", weights, terms)

        mean = _ratio(sums(values), weight)
        distances = values - mean[at]
        left_over = _ratio(sums(distances), weight)  # the rounding error of the mean
        squares = sums(np.square(distances, out=distances)) - weight * left_over**2
        return cls(weight, mean + left_over, np.maximum(squares, 0))

    def joined(self, other: "ColumnStatistics") -> "ColumnStatistics":
        """Those of both sets of rows. Chan, Golub and LeVeque (1979)."""
        weight, apart = self.weight + other.weight, other.mean - self.mean
        share = _ratio(other.weight, weight)
        squares = self.squares + other.squares + self.weight * share * apart**2
        return ColumnStatistics(weight, self.mean + share * apart, squares)

    def across(self, total: Callable[[Any], Any]) -> "ColumnStatistics":
        """Those of the rows of all processes, given a function that adds up over them."""
        weight = total(self.weight)
        mean = _ratio(total(self.weight * self.mean), weight)
        mean += _ratio(total(self.weight * (self.mean - mean)), weight)
        return ColumnStatistics(
            weight, mean, total(self.squares + self.weight * (self.mean - mean) ** 2)
        )

    def with_zeros(self, weight: float) -> "ColumnStatistics":
        """Count a 0 for each row that lacks a column. `weight` is that of all the rows."""
        lacking = weight - self.weight
        return self.joined(ColumnStatistics(np.where(lacking > 1e-9 * weight, lacking, 0)))

    def standard_units(self) -> tuple[Array, Array]:
        """The centres and scales that give a mean of 0 and a variance of 1. A constant keeps 1."""
        center = np.nan_to_num(self.mean, posinf=0, neginf=0)
        deviation = np.sqrt(np.nan_to_num(self.variance, posinf=1))
        return center, np.where(deviation > _NOISE * abs(center), deviation, 1.0)

    @property
    def variance(self) -> Array:
        return _ratio(self.squares, self.weight)

    @property
    def mean_square(self) -> Array:
        return self.variance + self.mean**2
