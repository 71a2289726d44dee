"""How much of Newton's step to take. The scores are linear in that, so a trial needs no pass."""

import functools
import math
from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.problem.penalty import Penalty
from parsgd.strategies.newton.directions import dot
from parsgd.strategies.newton.shard import Shard
from parsgd.strategies.newton.team import Team

_FLAT_ENOUGH = 0.1  # as a share of the slope at the start
_MOST_TRIALS = 60


class Point(NamedTuple):
    """Weights on the line, and what was measured there."""

    length: float
    w: Array
    objective: float
    is_as_expected: bool  # whether every row has kept most of the curvature that the step assumed


class Line(NamedTuple):
    shard: Shard
    team: Team
    penalty: Penalty
    l2: Array  # for each weight
    l1: Array
    width: float

    def _kinks(self, w: Array, step: Array) -> tuple[float, float]:
        """The L1 penalty's slope along the step, just before w and just after it."""
        if not self.penalty.l1:
            return 0.0, 0.0
        smooth, jump = dot(self.l1 * np.sign(w), step), dot(self.l1 * (w == 0), abs(step))
        return smooth - jump, smooth + jump

    async def search(self, start: Point, gradient: Array, step: Array, slack: float) -> Point:
        """A point near the minimum, by Newton's method within a bracket, or else `start`.

        The step may be far too short, as when a row that is far out dominates the Hessian. `slack`
        is by how much the objective may rise while the rounded one falls.
        """
        flat = -_FLAT_ENOUGH * (dot(gradient, step) + self._kinks(start.w, step)[1])
        bend_of_penalty = dot(self.l2 * step, step)
        downhill, low, high, length = start._replace(length=0.0), 0.0, math.inf, 1.0
        found = await self.team.sweep(functools.partial(self.shard.aim, step, self.width))
        for _ in range(_MOST_TRIALS):
            loss, slope, bend, flattened = found.tolist()
            w = start.w + length * step
            point = Point(length, w, loss + self.penalty.value(w), not flattened)
            slope += dot(self.l2 * w, step)
            before, after = (slope + kink for kink in self._kinks(w, step))
            is_lower = point.objective <= start.objective + slack
            if is_lower and before <= flat and after >= -flat:
                return point
            if is_lower and after < 0:
                downhill, low = point, length
            else:
                high = length
            if low > 0.99 * high or not flat > 0:
                break
            guess = length - (after if low == length else before) / (
                bend + bend_of_penalty + 1e-300
            )
            length = _next_length(guess, low, high)
            found = await self.team.calculate(
                functools.partial(self.shard.along, length, self.width)
            )
        return downhill


def _next_length(guess: float, low: float, high: float) -> float:
    if high == math.inf:
        return min(max(2 * low, guess), 30 * low)
    margin = (high - low) / 20
    if low + margin < guess < high - margin and high < 30 * (low or high):
        return guess
    return math.sqrt(low * high) if low else high / 10
