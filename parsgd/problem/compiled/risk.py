"""The mean loss of a compiled model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parsgd.data.matrix import to_scipy
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.parts import pack
from parsgd.models import Data, Loss, Model
from parsgd.problem.compiled.coordinates import count_writes
from parsgd.problem.compiled.objective import Objective, score_rows, total_loss, write_rows
from parsgd.problem.compiled.row_sums import RowSums
from parsgd.problem.compiled.source import CompiledRows
from parsgd.problem.compiled.unfilled_scores import require_all_scores
from parsgd.problem.memo import Memo
from parsgd.problem.risk import once_per_risk
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows import runs
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.training import TrainingRows
from parsgd.problem.usage import Usage
from parsgd.support.threads import in_parts, parts_for

_SCORES_PER_BLOCK = 1 << 20
_ROWS_AT_ONCE = 128


class Rescaling(NamedTuple):
    """What differs in changed variables, besides the rows. See `steps/preconditioning.py`."""

    penalty_factors: Array | None = None  # on each weight's l2
    extra_curvature: float = 1.0  # a factor on the model's own estimate
    # The loss sees offset + unit · score, and its slope counts `gain` times.
    offset: float | None = None  # if not the model's own
    unit: float = 1.0
    gain: float = 1.0


class CompiledRisk(RiskOnRows):
    usual_batch = 1
    cheap_writes = 3e8

    def __init__(
        self, model: Model, loss: Loss, rows: TrainingRows, rescaling: Rescaling | None = None
    ) -> None:
        super().__init__(model, loss, rows)
        self.rescaling = rescaling or Rescaling()
        if self.rescaling.offset is not None:
            self.offset = self.dtype.type(self.rescaling.offset)
        self.scratch_size = max(int(model.scratch_size(rows.data)), rows.data.outputs)
        self._packed = self._pack()
        counts = model.counts(rows.data, rows.count, rows.feature_counts)
        if counts is None:
            counts = rows.total(count_writes(self.objective, self.size, self.scratch_size))
        free, factors = self.penalty(0, 0).free, self.rescaling.penalty_factors
        self.usage = Usage.create(counts, free, self.dtype, factors)
        self.entries = float(counts.sum(dtype=np.uint64))
        if rescaling is None:
            require_all_scores(model, self.objective, self.size, self.scratch_size, rows.spread)

    def _pack(self) -> tuple[Any, Any]:
        return pack(self.model, self.dtype), pack(self.loss, self.dtype)

    def refresh(self) -> None:
        before, self._packed = self._packed, self._pack()
        if list(map(type, before)) != list(map(type, self._packed)):
            self.memo = Memo()

    def __getstate__(self) -> dict[str, Any]:
        # The tuple classes of the user's model and loss are made at run time, so pickle cannot
        # find them by name.
        return vars(self) | {"_packed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._packed = self._pack()

    @property
    def objective(self) -> Objective:
        """What compiled code sees."""
        return self._objective_on(self.rows.store.arrays)

    def _objective_on(self, arrays: RowArrays) -> Objective:
        unit, gain = map(self.dtype.type, (self.rescaling.unit, self.rescaling.gain))
        data, y, weights, squares = arrays
        return Objective(*self._packed, data, y, weights, squares, self.offset, unit, gain)

    def source_on(self, arrays: RowArrays) -> CompiledRows:
        return CompiledRows(self.model, self._objective_on(arrays), self.usage, self.scratch_size)

    def quickest_order(self, is_simulated: bool, may_renumber: bool) -> str:
        if self.bins > 1:  # simulated workers would all be in the same block
            return "reshuffle" if is_simulated else "blocks"
        if self.spread.is_sharded or not runs.outgrows_cache(self.rows):
            return "reshuffle"
        if not self.has_related_neighbours():
            return "runs"
        may_copy = may_renumber and not self.model.uses_row_numbers
        return "runs" if may_copy and runs.has_room_for_copy(self.rows) else "reshuffle"

    def value(self, w: Array) -> float:
        return self._mean_loss(w) if w.any() else self._loss_at_zero()

    @once_per_risk
    def _loss_at_zero(self) -> float:
        """Most runs start there."""
        return self._mean_loss(np.zeros(self.size))

    def _mean_loss(self, w: Array) -> float:
        w, objective = w.astype(np.float64, copy=False), self._objective_on(self.in_blocks())

        def loss_between(first: int, last: int) -> float:
            scores = np.zeros(_ROWS_AT_ONCE * objective.data.outputs)
            return total_loss(objective, w, first, last, np.zeros(self.scratch_size), scores)

        with pointing_at_users_line():
            losses = in_parts(loss_between, objective.y.size, parts_for(self.entries / 2))
        return float(self.rows.total(sum(losses))) / self.count

    def gradient(self, w: Array) -> Array:
        w, batch = w.astype(np.float64), RowSums.create(self.size)
        with pointing_at_users_line():
            write_rows(self.objective, batch, w, 0, self.rows.y.size, np.zeros(self.scratch_size))
        return self.rows.total(batch.totals[: self.size]) / self.count

    def scores(self, w: Array, data: Data, count: int) -> Iterator[tuple[slice, Array]]:
        w = w.astype(np.float64)
        model, offset = self.model, float(self.offset)
        if model.draws() or model.has_tables():
            if score := model.scorer_of_parts(self.parts(w), data):
                X = to_scipy(data.X, count, data.features)[:, self.rows.renumbering]
                return ((at, score(X[at]) + offset) for at in row_slices(count, self.scratch_size))
        return compiled_scores(model, self.dtype, data, w, count, offset)


def row_slices(rows: int, width: int) -> Iterator[slice]:
    """Divide the rows so that `width` numbers for each row of a slice take little memory."""
    size = max(1, _SCORES_PER_BLOCK // width)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))


def compiled_scores(
    model: Model, dtype: Any, data: Data, w: Array, rows: int, offset: float
) -> Iterator[tuple[slice, Array]]:
    """Score prepared rows with the model's own kernel, a few at a time."""
    if model.draws() or model.has_tables():
        raise OptionError(
            f"{type(model).__name__}.forward needs the draws or tables of training, so to predict "
            "it needs the method `scorer_of_parts(self, parts, data)`"
        )
    packed, scratch = pack(model, dtype), np.zeros(max(model.scratch_size(data), data.outputs))
    for block in row_slices(rows, data.outputs):
        out = np.empty((block.stop - block.start, data.outputs))
        with pointing_at_users_line():
            score_rows(packed, data, w, scratch, out, block.start)
        yield block, out + offset
