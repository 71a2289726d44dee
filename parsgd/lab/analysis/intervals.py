"""Intervals for a median over seeds, and for the ratio of two such medians.

They are made from ranks, so they hold for any distribution: also if some runs are slow, or never
reach their target.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

MARGIN = 1.05  # a ratio closer to 1 than this is never called a difference
CLOSE = 1.1  # an interval within this factor of 1 shows that there is little difference
ENOUGH_SEEDS = 5  # for an interval of 90%


class Median(NamedTuple):
    value: float
    low: float
    high: float


def coverage(seeds: int) -> int:
    """The percentage that an interval is labelled with. Few values' whole range covers less."""
    return min(90, math.floor(100 * (1 - 2.0 ** (1 - seeds))))


def interval_rank(count: int) -> int:
    """How many of the lowest and highest values a 90% interval for the median leaves out."""
    return max(0, int(np.sum(special.bdtr(np.arange(count), count, 0.5) <= 0.05)) - 1)


def median_and_interval(values: Sequence[float]) -> Median:
    """For up to 7 values, the interval is their whole range."""
    if not len(values) or np.isnan(values).any():
        return Median(math.nan, math.nan, math.nan)
    ordered, k = sorted(values), interval_rank(len(values))
    middle = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    return Median(middle, ordered[k], ordered[-1 - k])


class Ratio(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan
    seeds: int = 1

    @property
    def is_above_one(self) -> bool:
        return self.low > MARGIN

    @property
    def is_below_one(self) -> bool:
        return self.high < 1 / MARGIN

    @property
    def is_settled(self) -> bool:
        return self.is_above_one or self.is_below_one

    def __str__(self) -> str:
        if math.isnan(self.low):
            return f"{self.value:.2f}×"
        interval = f"{coverage(self.seeds)}% interval {self.low:.2f} to {self.high:.2f}"
        return f"{self.value:.2f}× ({interval})"


def ratio_of(top: Median, bottom: Median, seeds: int) -> Ratio:
    """The medians must be positive and finite, but their intervals need not be.

    The two errors are added as independent ones are, on a logarithmic scale. With few seeds they
    are added in full, since each interval alone misses too often.
    """
    value = top.value / bottom.value
    if seeds < 2:
        return Ratio(value)
    with np.errstate(divide="ignore"):
        down = np.log([top.value, bottom.high]) - np.log([top.low, bottom.value])
        up = np.log([top.high, bottom.value]) - np.log([top.value, bottom.low])
    order = 2 if seeds >= ENOUGH_SEEDS else 1
    below, above = (math.exp(np.linalg.norm(errors, order)) for errors in (down, up))
    return Ratio(value, value / below, value * above, seeds)
