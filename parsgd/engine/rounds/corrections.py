"""Local steps whose gradient gains a term for every weight: shift + proximal·(w − start).

So before each update, w ← w + step·(pull − proximal·w), with pull = proximal·start − shift. That
map is the same for every weight, so a weight that sparse rows leave alone catches up with all its
missed steps at once, just before it is read.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.samples.units import RowUnit, Visit, read_row
from parsgd.kernels.compiler import Array, Index, Real, kernel, methods, u64
from parsgd.problem.compiled.coordinates import Coordinates

PROXIMAL, CLOCK, STEP_SUM = range(3)
_IN_UPDATE = -1.0  # in `caught_up`, for a weight that the next update will write


class _Fields(NamedTuple):
    pull: Array
    numbers: Array
    caught_up: Array  # the CLOCK at which each weight was last corrected; empty for dense rows
    listed: Coordinates  # the weights of one row
    in_update: Coordinates  # those of all the rows since the last update, once each


@methods
class CorrectedRow(_Fields, RowUnit):
    @classmethod
    def create(cls, size: int, row_writes: int) -> "CorrectedRow":
        """With `row_writes` 0, every step corrects every weight."""
        lazy = size if row_writes else 0
        lists = Coordinates.create(row_writes), Coordinates.create(lazy)
        return cls(np.zeros(size), np.zeros(3), np.zeros(lazy), *lists)

    def begin(self, w: Array, shift: Any, proximal: float) -> None:
        self.pull[:] = proximal * w.astype(np.float64) - shift
        self.numbers[:], self.caught_up[:] = (proximal, 0, 0), 0

    def correct(self, w: Array, j: Index, step: Real) -> None:
        w[j] += step * (self.pull[j] - self.numbers[PROXIMAL] * w[j])

    def catch_up(self, w: Array, j: Index) -> None:
        """Make the one step that does as much as all that this weight has missed."""
        if self.caught_up[j] != _IN_UPDATE:
            proximal, missed = self.numbers[PROXIMAL], self.numbers[CLOCK] - self.caught_up[j]
            self.correct(w, j, -np.expm1(-proximal * missed) / proximal if proximal > 0 else missed)
            self.caught_up[j] = self.numbers[CLOCK]

    def read(self, task: Any, visit: Visit, k: Index, scratch: Array) -> None:
        if self.caught_up.size:
            task.objective.write(self.listed, task.w, visit.row, scratch)
            for j in self.listed.found[: self.listed.take()]:
                if self.caught_up[j] != _IN_UPDATE:
                    self.catch_up(task.w, j)
                    self.caught_up[j] = _IN_UPDATE
                    self.in_update.update(task.w, j, 0.0)
        read_row(task, visit.row, k, visit.step, scratch)

    def before_update(self, w: Array, step: Real) -> None:
        proximal, written = self.numbers[PROXIMAL], self.in_update.found[: self.in_update.take()]
        self.numbers[STEP_SUM] += step
        if self.caught_up.size == 0 or step * proximal >= 1:  # the clock cannot tell of such a step
            for j in range(u64(w.size)):
                if self.caught_up.size:
                    self.catch_up(w, j)
                self.correct(w, j, step)
        else:
            self.numbers[CLOCK] += -np.log1p(-step * proximal) / proximal if proximal > 0 else step
            for j in written:
                self.correct(w, j, step)
        for j in written:
            self.caught_up[j] = self.numbers[CLOCK]


@kernel
def catch_up_all(unit: CorrectedRow, w: Array) -> None:
    for j in range(u64(unit.caught_up.size)):
        unit.catch_up(w, j)


@kernel
def correct_all(unit: CorrectedRow, w: Array, step: float) -> None:
    """Before the update of a model in Python."""
    unit.before_update(w, step)
