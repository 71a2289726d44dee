"""What Newton's method knows about the whole problem. It is alike in every process."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.coordinates import most_writes
from parsgd.problem.expansion import RowLosses
from parsgd.problem.penalty import Penalty

if TYPE_CHECKING:  # workers start sooner without SciPy
    from parsgd.problem.compiled.risk import CompiledRisk

_MOST_FORMED = 4096  # weights; the Hessian then takes 134 MB
# BLAS makes about so many products in the time that a loop over a sparse row makes one.
_BLAS_GAIN = 16
ROW_OVERHEAD = 10  # a row takes as long as its entries and this many more
_AT_CORNERS = 100  # each further digit takes as long as all before it, so two are given up


@dataclasses.dataclass(frozen=True)
class Shape:
    rows: int
    size: int
    outputs: int
    entries_per_row: float  # the weights that an average row writes
    longest_row: int  # or any number that is not less
    scratch_size: int
    has_origin: bool  # whether the scores at zero weights may be other than 0

    @property
    def is_dense(self) -> bool:
        return self.size**2 < _BLAS_GAIN * self.entries_per_row**2

    @property
    def products_per_row(self) -> float:
        """The work of forming the Hessian, in products of a loop over a sparse row."""
        return min(self.entries_per_row**2, self.size**2 / _BLAS_GAIN) / 2 * self.outputs

    @property
    def forming_passes(self) -> float:
        """How many products with the Hessian take as long as forming and factorising it."""
        if self.size > _MOST_FORMED:
            return math.inf
        factorising = self.size**3 / 3 / _BLAS_GAIN + 10 * self.size**2
        one_pass = 2 * (self.entries_per_row + ROW_OVERHEAD)
        return (self.products_per_row + factorising / self.rows) / one_pass

    def bytes_needed(self, workers: int) -> float:
        """By each worker."""
        formed = 5 * self.size**2 if self.size <= _MOST_FORMED else 0
        return 8 * (20 * self.size + formed + (3 + 5 * self.outputs) * self.rows / workers)


@dataclasses.dataclass(frozen=True)
class Terms:
    shape: Shape
    penalty: Penalty
    of_constant: float  # the loss of the best constant
    width: float  # over which a loss with no second derivative is averaged at first
    is_smooth: bool
    # Each column holds one feature's weight for every class, if adding one number to all of those
    # leaves the objective as it is. So it does for softmax with no penalty.
    shiftable: Array | None = None

    def without_shifts(self, step: Array) -> Array:
        """Only rounding decides that part of a step, and it could grow until it hid the rest."""
        if self.shiftable is not None:
            step[self.shiftable] -= step[self.shiftable].mean(0)
        return step

    def scale(self, objective: float) -> float:
        """What a gap is compared with: the gain on the best constant, or the objective if less.

        The floors are for data that a model fits exactly, or not at all.
        """
        gain = abs(self.of_constant - objective)
        least = max(1e-2 * gain, 1e-7 * abs(self.of_constant), 1e-200)
        return max(min(gain, abs(objective)), least)

    def attainable(self, tolerance: float) -> float:
        return tolerance if self.is_smooth else min(_AT_CORNERS * tolerance, max(tolerance, 1e-4))


def terms_of(risk: "CompiledRisk", penalty: Penalty) -> Terms:
    from parsgd.problem.compiled.score_units import first_width

    # A plain model writes each weight at most once, and scores 0 at zero weights.
    is_known, longest = risk.model.is_plain, risk.size
    if not is_known:
        longest = most_writes(risk.objective, risk.size, risk.scratch_size)
    entries, outputs = risk.entries / risk.count, risk.rows.data.outputs
    shape = Shape(risk.count, risk.size, outputs, entries, longest, risk.scratch_size, not is_known)
    constant, shiftable = risk.best_constant().loss, _shiftable(risk, penalty)
    return Terms(shape, penalty, constant, first_width(risk), risk.loss.smooth, shiftable)


def _shiftable(risk: "CompiledRisk", penalty: Penalty) -> Array | None:
    data = risk.rows.data
    if penalty.l2 or penalty.l1 or data.outputs == 1 or not risk.model.is_plain:
        return None
    losses, classes = RowLosses(risk.loss, risk.dtype), np.arange(data.outputs, dtype=float)
    scores = np.tile(np.sin(classes), (data.outputs, 1))
    if not np.allclose(losses.values(scores, classes), losses.values(scores + 1, classes), 1e-12):
        return None
    places = risk.model.split(data, np.arange(risk.size), np.arange(data.features))
    return np.column_stack([places["intercept"], places["weights"]])
