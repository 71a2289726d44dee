"""The mean loss of a compiled model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.parts import pack
from parsgd.models import Data, Model
from parsgd.models.linear import Linear, Multinomial
from parsgd.models.losses import Hinge, Logistic, Softmax, Squared
from parsgd.problem.compiled.objective import score_rows, total_loss, write_rows
from parsgd.problem.compiled.row_sums import CompiledRows, RowSums
from parsgd.problem.compiled.unfilled_scores import require_all_scores
from parsgd.problem.gradients import GradientSource
from parsgd.problem.risk import Risk, once_per_risk
from parsgd.support.threads import in_parts, parts_for
from parsgd.support.values import is_built_in

_SCORES_PER_BLOCK = 1 << 20
_ROWS_AT_ONCE = 128


class CompiledRisk(Risk):
    knows_curvature = True
    usual_batch = 1
    cheap_writes = 3e8

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if not is_built_in(type(self.model)):
            require_all_scores(self)

    def source(self) -> GradientSource:
        return CompiledRows(not (is_built_in(type(self.model)) and is_built_in(type(self.loss))))

    def value(self, w: Array) -> float:
        return self._mean_loss(w) if w.any() else self._loss_at_zero()

    @once_per_risk
    def _loss_at_zero(self) -> float:
        """Most runs start there. A linear model's scores are then 0, whatever the rows."""
        if type(self.model) in (Linear, Multinomial):
            kind = type(self.loss)
            if kind is Squared:
                return (self.target_variance + self.mean_target**2) / 2
            if kind in (Hinge, Logistic, Softmax):
                return 1.0 if kind is Hinge else math.log(max(2, self.data.outputs))
        return self._mean_loss(np.zeros(self.size))

    def _mean_loss(self, w: Array) -> float:
        w, objective = w.astype(np.float64, copy=False), self.objective
        if self.bins > 1:
            objective = self.in_blocks().objective

        def loss_between(first: int, last: int) -> float:
            scores = np.zeros(_ROWS_AT_ONCE * self.data.outputs)
            return total_loss(objective, w, first, last, np.zeros(self.scratch_size), scores)

        with pointing_at_users_line():
            losses = in_parts(loss_between, objective.y.size, parts_for(self.entries / 2))
        return float(self.total(sum(losses))) / self.rows

    def gradient(self, w: Array) -> Array:
        w, batch = w.astype(np.float64), RowSums.create(self.size)
        with pointing_at_users_line():
            rows = self.objective.y.size
            write_rows(self.objective, batch, w, 0, rows, np.zeros(self.scratch_size))
        return self.total(batch.totals[: self.size]) / self.rows

    def scores(self, w: Array, data: Data, rows: int) -> Iterator[tuple[slice, Array]]:
        offset = float(self.objective.offset)
        return compiled_scores(self.model, self.dtype, data, w.astype(np.float64), rows, offset)


def row_slices(rows: int, width: int) -> Iterator[slice]:
    """Divide the rows so that `width` numbers for each row of a slice take little memory."""
    size = max(1, _SCORES_PER_BLOCK // width)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))


def compiled_scores(
    model: Model, dtype: Any, data: Data, w: Array, rows: int, offset: float
) -> Iterator[tuple[slice, Array]]:
    """Score prepared rows with the model's own kernel, a few at a time."""
    packed, scratch = pack(model, dtype), np.zeros(max(model.scratch_size(data), data.outputs))
    for block in row_slices(rows, data.outputs):
        out = np.empty((block.stop - block.start, data.outputs))
        with pointing_at_users_line():
            score_rows(packed, data, w, scratch, out, block.start)
        yield block, out + offset
