"""The losses of some rows as functions of their scores alone, to second order and in float64."""

from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.parts import pack
from parsgd.models import Loss
from parsgd.models.bends import Bends, FullBends, SingleBends

NEARBY = 0.5  # the most of a corner's curvature that a row near it gets


class Expansion(NamedTuple):
    slopes: Array  # rows × outputs
    bends: Bends
    rounding: float  # the width over which the loss was averaged, or 0 if it was not


class Multipliers(NamedTuple):
    leans: Array  # rows × outputs, from -1 to 1
    gaps: Array  # each row's part of the duality gap


@kernel
def _evaluate(loss: Any, scores: Array, y: Array, values: Array) -> None:
    """Fill `values`. If there are none, replace the scores by their slopes."""
    if values.size:
        for i in range(u64(y.size)):
            values[i] = loss.row_value(scores[i], y[i])
    else:
        for i in range(u64(y.size)):
            loss.row_slopes(scores[i], y[i], 1.0)


class RowLosses:
    """Scores have the shape rows × outputs."""

    def __init__(self, loss: Loss, dtype: Any) -> None:
        self._loss, self._packed = loss, pack(loss, dtype)

    def values(self, scores: Array, y: Array) -> Array:
        values = np.empty(y.size)
        with pointing_at_users_line():
            _evaluate(self._packed, np.ascontiguousarray(scores), y, values)
        return values

    def slopes(self, scores: Array, y: Array) -> Array:
        slopes = scores.copy()
        with pointing_at_users_line():
            _evaluate(self._packed, slopes, y, np.empty(0))
        return slopes

    def expand(self, scores: Array, y: Array, width: float, nearby: float = NEARBY) -> Expansion:
        """Exact if the loss knows its second derivative.

        If not, this expands the mean of the loss over ± `width`. That mean has no corners, and its
        two derivatives are exactly the differences of the loss's value and slope. Rows near a
        corner get the share `nearby` of its curvature too, or a step would stop at the first few.
        """
        slopes = self.slopes(scores, y)
        if (bends := self._loss.bends(slopes, y)) is not None:
            return Expansion(slopes, bends, 0.0)
        outputs, slopes = scores.shape[1], self._mean_slopes(scores, y, width)
        matrices = self._mean_bends(scores, y, width)
        if not self._loss.smooth:
            matrices += nearby * self._mean_bends(scores, y, 4 * width)
        # Where a loss is not convex, it counts as flat, so that a step still leads downhill.
        bends = SingleBends(matrices[:, 0].clip(0)) if outputs == 1 else FullBends.of(matrices)
        return Expansion(slopes, bends, width)

    def next_leans(self, scores: Array, y: Array, width: float, leans: Array) -> Multipliers:
        """One update of the method of multipliers, for a loss with corners.

        The loss is averaged about scores + leans · width. A row that belongs on a corner needs one
        particular slope from between those on its two sides. The right lean gives it that slope
        exactly on the corner, however wide the average is.
        """
        middle = scores + leans * width
        slopes = self._mean_slopes(middle, y, width)
        below, above = self.slopes(middle - width, y), self.slopes(middle + width, y)
        is_bent = above > below
        from_corner = np.where(is_bent, 2 * (slopes - below) / (above - below) - 1, leans)
        from_corner = from_corner.clip(-1, 1)

        # A true slope's line lies below the loss everywhere. This one's is highest above it at the
        # corner or, if the loss is curved here, where the loss has that slope.
        to_corner = (leans - from_corner) * width
        to_slope = 2 * width * (slopes - self.slopes(scores, y)) / (above - below)
        values, gaps = self.values(scores, y), np.zeros(y.size)
        for move in (to_corner, np.where(is_bent, to_slope, 0)):
            on_line = values + (slopes * move).sum(1)
            gaps = np.fmax(gaps, on_line - self.values(scores + move, y))
        return Multipliers(from_corner, gaps)

    def _mean_slopes(self, scores: Array, y: Array, width: float) -> Array:
        shifts = width * np.eye(scores.shape[1])
        rises = [
            self.values(scores + shift, y) - self.values(scores - shift, y) for shift in shifts
        ]
        return np.stack(rises, 1) / (2 * width)

    def _mean_bends(self, scores: Array, y: Array, width: float) -> Array:
        shifts = width * np.eye(scores.shape[1])
        rises = [
            self.slopes(scores + shift, y) - self.slopes(scores - shift, y) for shift in shifts
        ]
        return np.stack(rises, 1) / (2 * width)
