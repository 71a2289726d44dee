"""Sums over the rows that describe XᵀX / n. The workers of the run share each of them.

Throughout, the intercept is feature 0.
"""

from collections.abc import Callable

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.kernels.compiler import Array, Index, Real, inline, kernel, u64
from parsgd.kernels.intrinsics import like
from parsgd.kernels.memory import aligned_zeros
from parsgd.kernels.rows import Rows
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.support.threads import in_parts, parts_for
from parsgd.vectors import load, store

WIDTH = 24  # vectors that one pass multiplies; they fit in the registers
_SAMPLED_ROWS = 8192
_FAR, _NEAR = 8, 4  # rows ahead, for the prefetch
# What a simulator charges for a row in each pass, in visits by SGD. Both are measured, rounded up.
_SQUARING, _MULTIPLYING = 0.75, 4.0
PRODUCTS_PER_NUMBER = 2  # BLAS does so many in the time that a plain pass takes for one number


@inline
def _with_square(X: Rows, p: Index, start: Index, weight: Real, sums: Array) -> tuple[Index, Real]:
    j = u64(1) + X.column(p, start)
    return j, sums[j] + weight * X.value(p) * X.value(p)


@kernel
def _add_squares(objective: Objective, first: int, last: int, sums: Array) -> None:
    """A row's columns differ, so four sums are loaded before any is stored.

    That is over twice as quick where a load must wait for the addresses of all earlier stores.
    """
    X = objective.data.X
    for i in range(u64(first), u64(last)):
        start, end = X.span(i)
        weight = objective.weight(i)
        # The compiler has a still quicker loop for a dense row.
        rest = start if X.is_dense() else end - (end - start) % u64(4)
        for p in range(start, rest, u64(4)):
            a, at_a = _with_square(X, p, start, weight, sums)
            b, at_b = _with_square(X, p + u64(1), start, weight, sums)
            c, at_c = _with_square(X, p + u64(2), start, weight, sums)
            d, at_d = _with_square(X, p + u64(3), start, weight, sums)
            sums[a], sums[b], sums[c], sums[d] = at_a, at_b, at_c, at_d
        for p in range(rest, end):
            j, at_j = _with_square(X, p, start, weight, sums)
            sums[j] = at_j


@kernel
def _add_products(objective: Objective, rows: Array, shares: Array, by: Array, out: Array) -> None:
    """Add share · x·xᵀ times a matrix, which has WIDTH numbers for each of the first features.

    All other features use its last row, which is 0. That is quicker than a branch.
    """
    X, intercept = objective.data.X, like(by, objective.data.intercept)
    spare = u64(by.size // WIDTH - 1)
    for k in range(rows.size):
        X.fetch(rows[min(k + _FAR, rows.size - 1)], rows[min(k + _NEAR, rows.size - 1)])
        start, end = X.span(rows[k])
        scores = intercept * load(by, 0, WIDTH)
        for p in range(start, end):
            at = min(u64(1) + X.column(p, start), spare) * u64(WIDTH)
            scores += X.value(p) * load(by, at, WIDTH)
        scores *= shares[k]
        store(out, 0, load(out, 0, WIDTH) + intercept * scores)
        for p in range(start, end):
            at = min(u64(1) + X.column(p, start), spare) * u64(WIDTH)
            store(out, at, load(out, at, WIDTH) + X.value(p) * scores)


class SecondMoments:
    """The diagonal is of all rows, since a rare feature may be large. The rest is of a sample."""

    def __init__(self, risk: CompiledRisk, facts: Facts) -> None:
        self._risk, self._facts, self._objective = risk, facts, risk.objective
        self._sample = risk.sampled_rows(least=_SAMPLED_ROWS).astype(np.uint32)
        self._sampled = int(risk.rows.total(self._sample.size))
        weights = risk.rows.curvature_weights
        shares = weights[self._sample].astype(float) if weights.size else np.ones(self._sample.size)
        shares *= risk.rows.mean_bend / (risk.rows.total(shares.sum()) or 1)
        self._shares = shares.astype(risk.dtype)

    def compile(self) -> None:
        _add_squares(self._objective, 0, 0, np.zeros(0))
        nothing = self._shares[:0]
        _add_products(self._objective, self._sample[:0], nothing, nothing, nothing)

    def diagonal(self) -> Array:
        rows, facts = self._risk.rows, self._facts
        size = 1 + rows.data.features

        def part(first: int, last: int) -> Array:
            _add_squares(self._objective, first, last, sums := np.zeros(size))
            return sums

        if rows.has_values or rows.total(rows.sample_weight.size):
            squares = self._shared(part, rows.y.size, _SQUARING * rows.count, size)
        else:  # every value is 1
            squares = np.append(0.0, rows.feature_counts)
        squares[0] = facts.rows if rows.data.intercept else 0
        return squares / facts.rows

    def times(self, basis: Array) -> Array:
        """The product with vectors over the first features, which are the columns of `basis`."""
        slabs = (basis[:, first : first + WIDTH] for first in range(0, basis.shape[1], WIDTH))
        return np.hstack([self._times_slab(slab) for slab in slabs])

    def _times_slab(self, slab: Array) -> Array:
        features, count = slab.shape
        by = aligned_zeros((features + 1) * WIDTH, self._risk.dtype)
        by.reshape(-1, WIDTH)[:-1, :count] = slab

        def part(first: int, last: int) -> Array:
            rows, shares = self._sample[first:last], self._shares[first:last]
            out = aligned_zeros(by.size, by.dtype)
            _add_products(self._objective, rows, shares, by, out)
            return out

        total = self._shared(part, self._sample.size, _MULTIPLYING * self._sampled, by.size)
        return total.reshape(-1, WIDTH)[:-1, :count].astype(float)

    def matrix(self, features: int) -> Array:
        """All of it, for so few features."""
        data = self._risk.rows.data
        if not data.X.is_dense():
            return self.times(np.eye(features))

        def part(first: int, last: int) -> Array:
            X = np.full((last - first, features), data.intercept, self._risk.dtype)
            X[:, 1:] = data.X.values.reshape(-1, data.features)[self._sample[first:last]]
            X *= np.sqrt(self._shares[first:last, None])
            return X.T @ X

        visits = self._sampled * _MULTIPLYING * (1 + features / (4 * WIDTH))
        return self._shared(part, self._sample.size, visits, features**2).astype(float)

    def _shared(
        self, part: Callable[[int, int], Array], rows: int, visits: float, size: int
    ) -> Array:
        """The sum of `part` over this process's `rows`, and over all processes.

        There is a thread for each worker, unless adding up their parts would be most of the work.
        """
        risk, facts = self._risk, self._facts
        visits /= risk.rows.data.outputs  # SGD's visits are for all outputs
        entries = visits * facts.work_per_row
        most = 1 if risk.spread.is_sharded else min(facts.workers, int(entries) // size)
        facts.preparation.charge(rows=visits, summed_bytes=size * risk.dtype.itemsize)
        total, *others = in_parts(part, rows, parts_for(entries, most))
        for other in others:
            total += other
        return risk.rows.total(total)
