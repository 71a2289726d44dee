"""Each update's share of the penalty.

The update for a sparse row must not touch every weight. So if n_j of the n rows use weight j, each
of those rows applies n / n_j times that weight's penalty, and over an epoch this adds up to exactly
the full penalty. It is applied as a proximal step, which is stable at any step size. Plain SGD on
a sparse linear model has a quicker form, in `scale.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, inline, methods, u64
from parsgd.kernels.curve import Curve
from parsgd.kernels.intrinsics import is_single, like
from parsgd.problem.penalty import Penalty
from parsgd.problem.usage import Table, Usage

# In float32, 1 + shrinkage rounds away anything under 6e-8. So the shrinkage is rounded up or down
# to a multiple of this unit, with dithering that keeps its mean correct.
_UNIT = 2.0**-17


def per_row(penalty: Penalty, rows: int, usage: Usage) -> "PerWeight":
    """The form of the penalty that compiled code uses."""
    inverse_counts, uneven = usage.inverse_counts, usage.penalty_table
    real = inverse_counts.values.dtype.type
    if penalty.l1:
        kind = UnevenElasticPenalty if uneven else ElasticPenalty
        return kind(real(rows), inverse_counts, real(penalty.l2), real(penalty.l1), uneven or 0)
    if uneven:
        return UnevenRowPenalty(real(penalty.l2 * rows), uneven)
    return RowPenalty(real(penalty.l2 * rows), inverse_counts)


@inline
def dither(position: Index) -> Real:
    """Map a position to [0, 1). Multiples of the golden ratio cover that range evenly."""
    return np.float32((u64(position) * u64(0x9E3779B97F4A7C15)) >> u64(40)) * np.float32(2.0**-24)


@methods
class ProximalStep(NamedTuple):
    """One coordinate's whole update: a gradient step, and then the penalty's proximal map."""

    change: Real
    divisor: Real

    def moved(self, weight: Real) -> Real:
        return (weight - self.change) / self.divisor

    def as_affine(self) -> tuple[Real, Real]:
        """The factor that is applied after the change, and the change."""
        return like(self.divisor, 1) / self.divisor, self.change


@methods
class SoftThreshold(NamedTuple):
    """The same with an L1 penalty, which sets a weight within `threshold` of 0 to exactly 0."""

    change: Real
    threshold: Real
    divisor: Real

    def moved(self, weight: Real) -> Real:
        stepped = weight - self.change
        if abs(stepped) <= self.threshold:
            return like(weight, 0)
        pull = self.threshold if stepped > 0 else -self.threshold
        return (weight - (self.change + pull)) / self.divisor


@inline
def _divisor(step: Real, due: Real, phase: Real) -> Real:
    """1 + step·due. In float32, `phase` from `dither` decides how that is rounded."""
    if is_single(step):
        return like(step, 1) + np.floor(step * like(step, 1 / _UNIT) * due + phase) * like(
            step, _UNIT
        )
    return like(step, 1) + step * due


class PenaltyForm:
    """How a task applies the penalty. Only the form in `scale.py` needs these steps."""

    def follow(self, curve: Curve, rows: Index, position: Index, steps: Array) -> None:
        """The task has claimed rows with these steps, of which the first has this position."""

    def refresh(self, curve: Curve, rows: Index, position: Index) -> None:
        """The worker was held up, and the others have reached this position."""

    def score(self, objective: Any, w: Array, row: Index, k: Index, scratch: Array) -> None:
        """Put the scores of the k-th claimed row into the scratch."""
        objective.score(w, row, scratch)

    def take_step(self, step: Real, scratch: Array) -> None:
        """In the simulator, an update is about to be written."""

    def for_update(self, scratch: Array) -> Any:
        """What a `Writer` asks for each weight's `due` and `proximal_step`."""
        return self


class PerWeight(PenaltyForm):
    strength: Real
    inverse_counts: Table  # negative for the weights that have no penalty

    def is_felt(self) -> bool:
        """False if `proximal_step` is known to be a plain gradient step."""
        return self.strength != 0

    def due(self, j: Index) -> Real:
        """The strength of the penalty that one row applies to coordinate j."""
        return self.strength * max(self.inverse_counts.at(j), like(self.strength, 0))

    def due_in_run(self, j: Index, of_first: Real) -> Real:
        """The same, for a coordinate that the same rows hold as the first of its run."""
        return of_first


class _RowFields(NamedTuple):
    strength: Real  # l2 times the number of rows
    inverse_counts: Table


@methods
class RowPenalty(_RowFields, PerWeight):
    def pull(self, j: Index, weight: Real, due: Real) -> Real:
        """The size of the gradient of the penalty that is due."""
        return due * abs(weight)

    def proximal_step(self, j: Index, change: Real, step: Real, due: Real, phase: Real) -> Any:
        return ProximalStep(change, _divisor(step, due, phase))


@methods
class UnevenRowPenalty(RowPenalty):
    def due_in_run(self, j: Index, of_first: Real) -> Real:
        return self.due(j)


class _ElasticFields(NamedTuple):
    strength: Real  # the number of rows, so that what is due is a multiple of both penalties
    inverse_counts: Table
    l2: Real
    l1: Real
    scaled: Any


@methods
class ElasticPenalty(_ElasticFields, PerWeight):
    """L1 and L2 together."""

    def factor(self, j: Index) -> Real:
        return like(self.l2, 1)

    def pull(self, j: Index, weight: Real, due: Real) -> Real:
        factor = self.factor(j)
        return due * (self.l2 * factor * abs(weight) + self.l1 * np.sqrt(factor))

    def proximal_step(self, j: Index, change: Real, step: Real, due: Real, phase: Real) -> Any:
        factor = self.factor(j)
        threshold = step * due * self.l1 * np.sqrt(factor)
        return SoftThreshold(change, threshold, _divisor(step, due * self.l2 * factor, phase))


@methods
class UnevenElasticPenalty(ElasticPenalty):
    def factor(self, j: Index) -> Real:
        """Rescaling a weight multiplies its l2 by this, and its l1 by the square root."""
        return self.scaled.at(j) / self.inverse_counts.at(j)
