"""How `CurvatureMerge` finds the loss's second derivative, summed over the rows of a round.

The largest that the loss can have is far too much for a confident model, and would turn the merge
into a mere average. So the workers add up what they meet.
"""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, methods, u64
from parsgd.models.losses import Loss
from parsgd.problem.compiled.objective import Objective


class _Sums(NamedTuple):
    sums: Array  # for each output
    spare: Array  # room for one score


@methods
class BendSums(_Sums):
    """Takes the loss at its largest curvature, which is exact for the squared loss."""

    def add(self, objective: Objective, i: Index, length: Real, score: Real, slopes: Array) -> None:
        """Count row i, which has this first score and these weighted slopes, `length` times."""

    def total(self, loss: Loss, rows: float, sums: list[float]) -> float:
        """In Python, from the rows and the sums of all workers."""
        return rows * loss.curvature


@methods
class _FromSlopes(BendSums):
    def add(self, objective: Objective, i: Index, length: Real, score: Real, slopes: Array) -> None:
        weight = objective.weight(i)
        for output in range(u64(objective.data.outputs)):
            size = abs(slopes[output])
            if size != 0:
                self.sums[output] += length * objective.loss.bend_of_slope(size, weight)

    def total(self, loss: Loss, rows: float, sums: list[float]) -> float:
        # Softmax has no curvature along the sum of the scores, so the other directions share it.
        return max(sums) * len(sums) / max(1, len(sums) - 1)


@methods
class _AcrossCorners(BendSums):
    """A corner bends the mean loss as much as the scores crowd around it.

    So a row counts by how much its slope rises over one unit of the score, the hinge's margin.
    """

    def add(self, objective: Objective, i: Index, length: Real, score: Real, slopes: Array) -> None:
        for side in (-1.0, 1.0):
            self.spare[0] = score + side / 2
            objective.loss.row_slopes(self.spare, objective.y[i], objective.weight(i))
            self.sums[0] += side * length * self.spare[0]

    def total(self, loss: Loss, rows: float, sums: list[float]) -> float:
        # A short round may have no row near a corner, which does not mean that there is none.
        return max(sums[0], loss.curvature)


def bends_for(objective: Objective, loss: Loss) -> BendSums:
    outputs = objective.data.outputs
    kind = BendSums if loss.smooth or outputs > 1 else _AcrossCorners
    kind = _FromSlopes if loss.has("bend_of_slope") else kind
    return kind(np.zeros(outputs), np.zeros(1, objective.y.dtype))
