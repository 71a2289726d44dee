"""The sizes of the rows and of their targets, from which steps and defaults follow."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from parsgd.data.statistics import Moments
from parsgd.kernels.compiler import Array
from parsgd.problem.ranks import Spread
from parsgd.problem.rows.arrays import RowArrays

_ROWS_AT_ONCE = 1 << 15  # so that no large temporary array is needed


class Targets(NamedTuple):
    """The defaults are those for classes."""

    mean: float = 0.0
    variance: float = 1.0

    @property
    def spread(self) -> float:
        """The standard deviation, or 1 if all are equal."""
        return float(np.sqrt(self.variance)) or 1.0


class Lengths(NamedTuple):
    """Squared norms of rows. All but the first include the intercept and the sample weights."""

    plain: float  # the mean
    mean: float
    longest: float
    typical: float  # a mean in which each row counts by its own squared norm


class ScoreUnits(NamedTuple):
    unit: float
    curvature: float  # of the mean loss, over one unit about the best constant
    tail: float  # how many times sharper the loss is at the far end of the scores' likely range


class KnownTargets(NamedTuple):
    """What all the real targets of a stream say, in place of those of one batch."""

    mean: float
    spread: float
    constant: float  # the best constant score
    units: ScoreUnits | None = None  # those of a user's loss

    def standardised(self, center: float, unit: float) -> "KnownTargets":
        mean, constant = ((each - center) / unit for each in (self.mean, self.constant))
        return KnownTargets(mean, self.spread / unit, constant)


class Stream(NamedTuple):
    """What is known about all the rows so far, if those at hand are only the latest batch."""

    moments: Moments | None = None
    covariance: Array | None = None
    targets: KnownTargets | None = None


class Means:
    """Means over the rows of all processes."""

    def __init__(self, arrays: RowArrays, spread: Spread) -> None:
        self._arrays, self._spread = arrays, spread
        self.count = int(spread.total(arrays.y.size))

    def _pieces(self) -> Iterator[slice]:
        firsts = range(0, self._arrays.y.size, _ROWS_AT_ONCE)
        return (slice(first, first + _ROWS_AT_ONCE) for first in firsts)

    def _mean(self, values: Callable[[slice], Array]) -> float:
        own = float(sum(values(at).sum() for at in self._pieces()))
        return float(self._spread.total(own)) / self.count

    def _weighted(self, values: Array, at: slice) -> Array:
        weights = self._arrays.sample_weight
        return weights[at] * values if weights.size else values

    def of_targets(self) -> Targets:
        y = self._arrays.y
        mean = self._mean(lambda at: self._weighted(y[at].astype(float), at))
        variance = self._mean(lambda at: self._weighted((y[at].astype(float) - mean) ** 2, at))
        return Targets(mean, variance)

    def of_lengths(self, squares: Array, bends: Array | None) -> Lengths:
        """Each row counts by its weight, so a few rows that are much of the loss set the step."""
        bends = np.broadcast_to(1.0, squares.size) if bends is None else bends

        def length(at: slice) -> Array:
            return self._weighted(squares[at] + self._arrays.data.intercept, at)

        longest = max((length(at).max() for at in self._pieces()), default=0.0)
        return Lengths(
            plain=self._mean(lambda at: squares[at]),
            mean=self._mean(lambda at: self._weighted(length(at) * bends[at], at)) or 1.0,
            longest=self._spread.largest(longest),
            typical=self._mean(lambda at: length(at) ** 2) / (self._mean(length) or 1.0),
        )
