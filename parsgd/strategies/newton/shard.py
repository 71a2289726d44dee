"""One process's rows, and the sums over them that Newton's method needs.

A pass takes the rows in blocks that stay in the cache, so it reads the data from memory once.
Each sum is this shard's part of a mean over all the rows.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models import Loss
from parsgd.models.bends import Bends
from parsgd.problem.compiled.jacobian import Jacobian
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.expansion import NEARBY, Expansion, RowLosses
from parsgd.strategies.newton.terms import ROW_OVERHEAD, Shape
from parsgd.support.threads import in_parts, one_blas_thread

_ENTRIES_IN_BLOCK = 1 << 18


@dataclasses.dataclass
class _Block:
    rows: Array
    y: Array
    shares: Array  # of the mean; a column
    origin: Any = 0.0  # the scores at zero weights, without the offset
    leans: Any = 0.0  # see `RowLosses.next_leans`
    next_leans: Array = dataclasses.field(init=False)
    scores: Array = dataclasses.field(init=False)
    bends: Bends = dataclasses.field(init=False)
    changes: Array = dataclasses.field(init=False)  # of the scores along the step


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("ik,ik", a, b))


class Shard:
    def __init__(
        self, objective: Objective, loss: Loss, shape: Shape, rows: Array, threads: int = 1
    ) -> None:
        self.shape, self._threads = shape, threads
        self._nearby = NEARBY  # see `RowLosses.expand`
        self._offset, self._w = float(objective.offset), np.zeros(shape.size)
        self._jacobian = Jacobian(objective, shape.scratch_size, self._w)
        self._losses = RowLosses(loss, objective.y.dtype)
        weights = objective.sample_weight
        # A row of weight 0 may hold anything, even values whose loss overflows.
        rows = (rows[weights[rows] > 0] if weights.size else rows).astype(np.uint32)
        entries = rows.size * (shape.entries_per_row + ROW_OVERHEAD)
        self.rows, self._blocks = rows, []
        for own in np.array_split(rows, 1 + int(entries // _ENTRIES_IN_BLOCK)):
            shares = weights[own].astype(float) if weights.size else np.ones(own.size)
            block = _Block(own, objective.y[own].astype(float), shares[:, None] / shape.rows)
            if shape.has_origin:
                block.origin = self._jacobian.scores(self._w, own)
            self._blocks.append(block)

    def compile(self) -> None:
        """Do now what would otherwise be done on the clock."""
        nothing, rows = np.zeros((0, self.shape.outputs)), np.zeros(0, np.uint32)
        self._losses.slopes(self._jacobian.scores(self._w, rows), np.zeros(0))
        self._jacobian.add_gradients(nothing, rows, np.zeros(0))
        self._jacobian.add_squares(nothing, rows, np.zeros(0))
        if self.shape.forming_passes < np.inf and not self.shape.is_dense:
            self._jacobian.add_half_products(nothing, rows, np.zeros(0), 0)

    def _sum(self, add: Callable[[_Block, Array], None], size: int) -> Array:
        def part(first: int, last: int) -> Array:
            totals = np.zeros(size)
            with np.errstate(all="ignore"):
                for block in self._blocks[first:last]:
                    add(block, totals)
            return totals

        # Each part has totals of its own, which must be few beside the rows that it adds up.
        worthwhile = int(self.shape.rows * self.shape.entries_per_row / (8 * size))
        parts = in_parts(part, len(self._blocks), min(self._threads, worthwhile))
        return functools.reduce(np.add, parts)

    def expand(self, w: Array, width: float, forms: bool) -> Array:
        """A pass. Returns the loss, by how much rounding it off may raise it, and its gradient.

        Then follows the Hessian's diagonal or, if this `forms` it, a matrix A with H = A + Aᵀ.
        """
        self._w[:] = w
        size = self.shape.size

        def add(block: _Block, totals: Array) -> None:
            block.scores = self._jacobian.scores(w, block.rows) + self._offset
            slopes, block.bends, rounding = self._expand_losses(block, block.scores, width)
            totals[0] += self._value(block, block.scores)
            if rounding:
                totals[1] += float((block.shares * block.bends.diagonal()).sum()) * rounding**2 / 2
            self._jacobian.add_gradients(block.shares * slopes, block.rows, totals[2 : 2 + size])
            if forms:
                self._add_hessian(block, totals[2 + size :])
            else:
                roots = np.sqrt(block.shares * block.bends.diagonal())
                self._jacobian.add_squares(roots, block.rows, totals[2 + size :])

        with one_blas_thread():
            return self._sum(add, 2 + size + (size * size if forms else size))

    def _expand_losses(self, block: _Block, scores: Array, width: float) -> Expansion:
        return self._losses.expand(scores + block.leans * width, block.y, width, self._nearby)

    def _add_hessian(self, block: _Block, totals: Array) -> None:
        for factor in block.bends.factors():
            roots = np.sqrt(block.shares) * factor
            if self.shape.is_dense:
                gradients = self._jacobian.gradients(roots, block.rows)
                totals += (gradients.T @ gradients).ravel() / 2
            else:
                self._jacobian.add_half_products(roots, block.rows, totals, self.shape.longest_row)

    def _value(self, block: _Block, scores: Array) -> float:
        return _dot(block.shares, self._losses.values(scores, block.y)[:, None])

    def _changes(self, block: _Block, step: Array) -> Array:
        return self._jacobian.scores(step, block.rows) - block.origin

    def hessian_times(self, v: Array) -> Array:
        """A pass."""

        def add(block: _Block, totals: Array) -> None:
            slopes = block.shares * block.bends.times(self._changes(block, v))
            self._jacobian.add_gradients(slopes, block.rows, totals)

        return self._sum(add, self.shape.size)

    def aim(self, step: Array, width: float) -> Array:
        """A pass, after which the loss along this step needs no more. Returns `along(1)`."""

        def add(block: _Block, totals: Array) -> None:
            block.changes = self._changes(block, step)
            self._add_along(1.0, width, block, totals)

        return self._sum(add, 4)

    def along(self, length: float, width: float) -> Array:
        """After so much of the step: the loss, and two derivatives along it of the rounded loss.

        Last comes the number of rows that have lost much of their curvature on the way.
        """
        return self._sum(functools.partial(self._add_along, length, width), 4)

    def _add_along(self, length: float, width: float, block: _Block, totals: Array) -> None:
        scores, weighted = block.scores + length * block.changes, block.shares * block.changes
        slopes, bends, _ = self._expand_losses(block, scores, width)
        before, after = block.bends.diagonal(), bends.diagonal()
        totals[0] += self._value(block, scores)
        totals[1] += _dot(weighted, slopes)
        totals[2] += _dot(weighted, bends.times(block.changes))
        totals[3] += np.count_nonzero(
            (after < 0.7 * before) & (before > 1e-14 * before.max(initial=0))
        )

    def gap_at_corners(self, length: float, width: float) -> Array:
        """After so much of the step: the duality gap, if the rounded loss is at its minimum."""

        def add(block: _Block, totals: Array) -> None:
            scores = block.scores + length * block.changes if length else block.scores
            block.next_leans, gaps = self._losses.next_leans(scores, block.y, width, block.leans)
            totals[0] += _dot(block.shares, gaps[:, None])

        return self._sum(add, 1)

    def adapt_to(self, length: float) -> None:
        """If the best step was longer than Newton's, rows near a corner were holding that back."""
        factor = 0.1 if length > 1.2 else 4.0 if length < 0.7 else 1.0
        self._nearby = min(NEARBY, max(1e-8, factor * self._nearby))

    def update_multipliers(self) -> None:
        """To those that `gap_at_corners` has found."""
        for block in self._blocks:
            block.leans = block.next_leans

    def progress(self) -> dict[str, Any]:
        leans = {f"leans_{k}": block.leans for k, block in enumerate(self._blocks)}
        return leans | {"nearby": self._nearby}

    def go_on_from(self, progress: Mapping[str, Any]) -> None:
        self._nearby = progress["nearby"]
        for k, block in enumerate(self._blocks):
            block.leans = progress[f"leans_{k}"]

    def curvatures(self, w: Array, width: float) -> Array:
        """Each row's largest second derivative by one of its scores."""
        found = []
        for block in self._blocks:
            scores = self._jacobian.scores(w, block.rows) + self._offset
            found.append(self._losses.expand(scores, block.y, width).bends.diagonal().max(1))
        return np.concatenate(found)
