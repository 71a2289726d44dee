"""Products with J, the derivative of some rows' scores by the weights, through the model's kernels.

For a linear model J is the rows themselves, so J·v is X·v, and Jᵀ·s is Xᵀ·s. All is in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, kernel, methods, u64
from parsgd.kernels.draws import fixed_random
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.models import Data
from parsgd.problem.compiled.objective import Objective

# Each of these three has a rule's interface, and is told when a row ends.


@methods
class _Sums(NamedTuple):
    totals: Array
    stride: np.uint64  # from one row's place in `totals` to the next's; 0 adds all rows up

    def of_row(self, k: Index) -> "_Sums":
        return _Sums(self.totals[u64(k) * self.stride :], self.stride)

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        self.totals[u64(j)] += gradient

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(u64(count)):
            self.totals[u64(first) + k] += scale * source[u64(start) + k]

    def end_row(self) -> None:
        pass


@methods
class _Squares(NamedTuple):
    totals: Array

    def of_row(self, k: Index) -> "_Squares":
        return self

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        self.totals[u64(j)] += gradient * gradient

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(u64(count)):
            self.update(w, u64(first) + k, scale * source[u64(start) + k])

    def end_row(self) -> None:
        pass


@methods
class _Products(NamedTuple):
    """Each pair of a row's entries goes into one triangle only, and a square counts half."""

    totals: Array  # a flat square matrix
    size: np.uint64
    places: Array
    entries: Array
    held: Array  # how much of those two is in use

    def of_row(self, k: Index) -> "_Products":
        return self

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        self.places[self.held[0]], self.entries[self.held[0]] = j, gradient
        self.held[0] += u64(1)

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(u64(count)):
            self.update(w, u64(first) + k, scale * source[u64(start) + k])

    def end_row(self) -> None:
        for a in range(self.held[0]):
            line, entry = self.totals[u64(self.places[a]) * self.size :], self.entries[a]
            for b in range(a):
                line[u64(self.places[b])] += entry * self.entries[b]
            line[u64(self.places[a])] += entry * entry / 2
        self.held[0] = 0


@kernel
def _score(model: Any, data: Data, w: Array, rows: Array, scratch: Array, out: Array) -> None:
    for k in range(u64(rows.size)):
        model.draw(data, fixed_random(rows[k]), u64(rows[k]), scratch)
        model.forward(data, w, u64(rows[k]), scratch)
        for output in range(u64(data.outputs)):
            out[k, output] = scratch[output]


@kernel
def _write(
    model: Any, data: Data, w: Array, rows: Array, scratch: Array, slopes: Array, into: Any
) -> None:
    for k in range(u64(rows.size)):
        i, is_zero = u64(rows[k]), True
        if scratch.size > data.outputs:  # the model leaves something there for `write`
            model.forward(data, w, i, scratch)
        for output in range(u64(data.outputs)):
            scratch[output] = slopes[k, output]
            is_zero = is_zero and slopes[k, output] == 0
        if not is_zero:
            model.backward(data, w, i, scratch)
            model.write(data, into.of_row(k), w, i, scratch)
            into.end_row()


class Jacobian:
    """Of the model at the weights `w`. `rows` are numbers of rows, as uint32."""

    def __init__(self, objective: Objective, scratch_size: int, w: Array) -> None:
        self._model, self._data, self._w = objective.model, objective.data, w
        self._scratch_size = scratch_size

    def scores(self, w: Array, rows: Array) -> Array:
        """Without the model's offset."""
        out = np.empty((rows.size, self._data.outputs))
        with pointing_at_users_line():
            _score(self._model, self._data, w, rows, np.zeros(self._scratch_size), out)
        return out

    def _into(self, accumulator: Any, slopes: Array, rows: Array) -> None:
        scratch, slopes = np.zeros(self._scratch_size), np.ascontiguousarray(slopes)
        with pointing_at_users_line():
            _write(self._model, self._data, self._w, rows, scratch, slopes, accumulator)

    def add_gradients(self, slopes: Array, rows: Array, totals: Array) -> None:
        """Add Jᵀ·slopes to `totals`."""
        self._into(_Sums(totals, u64(0)), slopes, rows)

    def add_squares(self, slopes: Array, rows: Array, totals: Array) -> None:
        """Add the squares of each row's gradient, entry by entry."""
        self._into(_Squares(totals), slopes, rows)

    def gradients(self, slopes: Array, rows: Array) -> Array:
        """Each row's gradient, as a row of a dense matrix."""
        out = np.zeros((rows.size, self._w.size))
        self._into(_Sums(out.reshape(-1), u64(self._w.size)), slopes, rows)
        return out

    def add_half_products(self, slopes: Array, rows: Array, totals: Array, longest: int) -> None:
        """Add a matrix A to the flat `totals`, such that A + Aᵀ is the sum of the rows' g·gᵀ.

        No row may write more than `longest` weights.
        """
        lists = np.zeros(longest, np.uint32), np.zeros(longest), np.zeros(1, np.uint64)
        self._into(_Products(totals, u64(self._w.size), *lists), slopes, rows)
