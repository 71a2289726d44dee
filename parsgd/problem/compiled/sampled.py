"""The mean loss of a model that draws, which can only be estimated.

It is taken on a fixed sample of the rows, each with fixed random numbers. So the objective is one
function of the weights in every run, and curves can be compared point by point.
"""

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.kernels.draws import fixed_random
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.memory import aligned_zeros
from parsgd.kernels.sampling import Sampler, draw_rows
from parsgd.models import Loss, Model
from parsgd.models.base import Sink
from parsgd.models.losses import BestConstant
from parsgd.problem.compiled.objective import Lookahead, Objective
from parsgd.problem.compiled.risk import CompiledRisk, Rescaling
from parsgd.problem.compiled.row_sums import RowSums
from parsgd.problem.risk import once_per_risk
from parsgd.problem.rows.training import TrainingRows

# The estimate is then within about 0.5% of the mean over all rows, and a difference between two
# runs is far closer, since both have the same sample.
SAMPLED_ROWS = 30_000
_AHEAD = 3


@kernel
def _total_loss(objective: Objective, w: Array, rows: Array, scratch: Array) -> float:
    total = 0.0
    for k in range(rows.size):
        i, upcoming = u64(rows[k]), u64(rows[min(k + _AHEAD, rows.size - 1)])
        objective.model.fetch(objective.data, Lookahead(fixed_random(upcoming)), w, upcoming)
        objective.draw_fixed(i, scratch)
        objective.score(w, i, scratch)
        value = objective.loss.row_value(scratch[: objective.data.outputs], objective.y[i])
        total += objective.weight(i) * value
    return total


@kernel
def _write_rows(objective: Objective, sums: Sink, w: Array, rows: Array, scratch: Array) -> None:
    for i in rows:
        objective.read(w, i, scratch)
        objective.write(sums, w, i, scratch)


class SampledRisk(CompiledRisk):
    def __init__(
        self, model: Model, loss: Loss, rows: TrainingRows, rescaling: Rescaling | None = None
    ) -> None:
        name = type(model).__name__
        if model.draws() and not model.most_writes(rows.data):
            raise OptionError(
                f"{name} has `draw`, so no trial can tell how many weights a visit may write; "
                "give it the method `most_writes(self, data)`"
            )
        if rows.y.dtype == np.float32 and rows.data.features > 2**24 and not rows.has_values:
            raise OptionError(
                f"{name} keeps ids in its scratch, and float32 cannot hold {rows.data.features:,} "
                'of them; use dtype="float64"'
            )
        super().__init__(model, loss, rows, rescaling)
        self._sample = np.empty(min(SAMPLED_ROWS, self.count), np.uint32)
        draw_rows(Sampler.create(self.count, 0, 2**34, "reshuffle"), 0, self._sample)
        weights = rows.sample_weight
        if weights.size and not weights.all():  # a row that has no weight would waste its place
            self._sample = np.random.default_rng(0).permutation(np.flatnonzero(weights))
            self._sample = self._sample[:SAMPLED_ROWS].astype(np.uint32)
        self._sample.sort()
        self._weight = weights[self._sample].sum(dtype=float) if weights.size else self._sample.size

    def _mean_loss(self, w: Array) -> float:
        """In the precision of `w`, since a copy of it would take longer than the sample does."""
        w = np.ascontiguousarray(w, w.dtype if w.dtype == self.dtype else np.float64)
        scratch = aligned_zeros(self.scratch_size, w.dtype)
        with pointing_at_users_line():
            return _total_loss(self.objective, w, self._sample, scratch) / float(self._weight)

    @once_per_risk
    def _loss_at_zero(self) -> float:
        return self._mean_loss(np.zeros(self.size, self.dtype))

    def gradient(self, w: Array) -> Array:
        w, sums = w.astype(np.float64), RowSums.create(self.size)
        with pointing_at_users_line():
            _write_rows(self.objective, sums, w, self._sample, np.zeros(self.scratch_size))
        return sums.totals[: self.size] / self._weight

    def busiest_share(self) -> float:
        """The share of the visits that write the most written weight."""
        return min(1.0, int(self.usage.counts.max()) / self.count)


class UnlabelledRisk(SampledRisk):
    """For rows that have no target. Each writes a few short vectors of very many."""

    suits_hogwild = True

    def best_constant(self) -> BestConstant:
        """That of a model that has learnt nothing."""
        return BestConstant(np.zeros(self.rows.data.outputs), self._loss_at_zero())

    def labels(self) -> Array:
        raise OptionError('these rows have no labels to make shards by; use shards="random"')
