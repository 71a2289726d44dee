"""Which vectors the visits of a model write. A run of weights counts as one vector."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsgd.kernels.compiler import Array, Index, Real, kernel, methods
from parsgd.problem.compiled.coordinates import Coordinates
from parsgd.problem.compiled.objective import Objective


@methods
class _FirstOfRuns(NamedTuple):
    listed: Coordinates

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        self.listed.update(w, j, gradient)

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        self.listed.update(w, first, scale)


@kernel
def _list_visits(
    objective: Objective, sink: _FirstOfRuns, w: Array, rows: Array, scratch: Array, ends: Array
) -> None:
    for k in range(rows.size):
        objective.draw_fixed(rows[k], scratch)
        objective.write(sink, w, rows[k], scratch)
        ends[k + 1] = sink.listed.length[0]


def vectors_written(risk: Any, rows: Array) -> sp.csr_array:
    """For a `CompiledRisk`, a matrix of these rows by the distinct vectors that they write."""
    w, scratch = np.zeros(risk.size, risk.dtype), np.zeros(risk.scratch_size, risk.dtype)
    ends = np.zeros(rows.size + 1, np.int64)
    for _ in range(2):  # the first pass only counts
        listed = Coordinates.create(int(ends[-1]))
        _list_visits(risk.objective, _FirstOfRuns(listed), w, rows, scratch, ends)
    distinct, columns = np.unique(listed.found, return_inverse=True)
    shape = rows.size, max(1, distinct.size)
    pattern = sp.csr_array((np.ones(columns.size, np.float32), columns, ends), shape)
    pattern.sum_duplicates()
    pattern.data[:] = 1
    return pattern
