"""The losses of some rows as functions of their scores alone, to second order and in float64."""

from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.parts import pack
from parsgd.models import Loss
from parsgd.models.bends import Bends, FullBends, SingleBends


class Expansion(NamedTuple):
    slopes: Array  # rows × outputs
    bends: Bends
    rounding: float  # the width over which the loss was averaged, or 0 if it was not


@kernel
def _evaluate(loss: Any, scores: Array, y: Array, values: Array) -> None:
    """Fill `values`. If there are none, replace the flat scores by their slopes."""
    outputs = u64(scores.size // max(1, y.size))
    if values.size:
        for i in range(u64(y.size)):
            values[i] = loss.row_value(scores[i * outputs :][:outputs], y[i])
    else:
        for i in range(u64(y.size)):
            loss.row_slopes(scores[i * outputs :][:outputs], y[i], 1.0)


class RowLosses:
    """Scores have the shape rows × outputs."""

    def __init__(self, loss: Loss, dtype: Any) -> None:
        self._loss, self._packed = loss, pack(loss, dtype)

    def values(self, scores: Array, y: Array) -> Array:
        values = np.empty(y.size)
        with pointing_at_users_line():
            _evaluate(self._packed, scores.ravel(), y, values)
        return values

    def slopes(self, scores: Array, y: Array) -> Array:
        slopes = scores.copy()
        with pointing_at_users_line():
            _evaluate(self._packed, slopes.reshape(-1), y, np.empty(0))
        return slopes

    def expand(self, scores: Array, y: Array, width: float) -> Expansion:
        """Exact if the loss knows its second derivative.

        If not, this expands the mean of the loss over ± `width`. That mean has no corners, and its
        two derivatives are exactly the differences of the loss's value and slope.
        """
        slopes = self.slopes(scores, y)
        if (bends := self._loss.bends(slopes, y)) is not None:
            return Expansion(slopes, bends, 0.0)
        outputs = scores.shape[1]
        for k, shift in enumerate(width * np.eye(outputs)):
            rise = self.values(scores + shift, y) - self.values(scores - shift, y)
            slopes[:, k] = rise / (2 * width)
        matrices = self._mean_bends(scores, y, width)
        if not self._loss.smooth:
            # Rows near a corner get some curvature too, or each step would stop at the first few.
            matrices += self._mean_bends(scores, y, 4 * width) / 2
        # Where a loss is not convex, it counts as flat, so that a step still leads downhill.
        bends = SingleBends(matrices[:, 0].clip(0)) if outputs == 1 else FullBends.of(matrices)
        return Expansion(slopes, bends, width)

    def _mean_bends(self, scores: Array, y: Array, width: float) -> Array:
        shifts = width * np.eye(scores.shape[1])
        rises = [
            self.slopes(scores + shift, y) - self.slopes(scores - shift, y) for shift in shifts
        ]
        return np.stack(rises, 1) / (2 * width)
