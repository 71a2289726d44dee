"""The parts of `DualAscent`: its compiled loop, its centres, and the dual objective."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.samples.task import Task
from parsgd.kernels.compiler import Array, Index, Real, bound, kernel, methods, u64
from parsgd.kernels.intrinsics import like
from parsgd.kernels.locks import burn
from parsgd.kernels.rows import Rows, squared_norm
from parsgd.problem.compiled.objective import Objective
from parsgd.support.threads import in_parts, parts_for

if TYPE_CHECKING:  # workers start sooner without SciPy
    from parsgd.problem.compiled.risk import CompiledRisk


@methods
class AddRow(NamedTuple):
    """A `Sink` that adds a multiple of what a linear model writes, with no penalty."""

    factor: Real
    intercept_factor: Real

    def score_change(self, X: Rows, i: Index, intercept: bool) -> Real:
        """What row i's own score gains if the row is added once."""
        of_features = self.factor * squared_norm(X, i)
        return of_features + self.intercept_factor if intercept else of_features

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        w[u64(j)] += like(w, self.intercept_factor if j == 0 else self.factor) * gradient

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        factor = like(w, self.factor * scale)
        for k in range(u64(count)):
            w[u64(first) + k] += factor * source[u64(start) + k]


@methods
class AddUnevenRow(NamedTuple):
    """The same with a factor for each weight, for weights whose penalties differ."""

    factors: Array

    def score_change(self, X: Rows, i: Index, intercept: bool) -> Real:
        first, last = X.span(i)
        total = self.factors[0] if intercept else like(self.factors, 0)
        for p in range(first, last):
            total += self.factors[u64(1) + X.column(p, first)] * X.value(p) * X.value(p)
        return total

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        w[u64(j)] += self.factors[u64(j)] * gradient

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(u64(count)):
            self.update(w, u64(first) + k, scale * source[u64(start) + k])


@kernel
def ascend(task: Task, add_row: AddRow | AddUnevenRow) -> None:
    objective, w, scratch, duals = task.objective, task.w, task.scratch, task.state.slopes
    while task.claim():
        for k in range(task.claimed()):
            task.fetch(k)
            i = u64(task.row(k))
            objective.score(w, i, scratch)
            weight, before = objective.weight(i), duals[i, 0]
            data = objective.data
            stiffness = -weight * add_row.score_change(data.X, i, data.intercept)
            duals[i, 0] = objective.loss.dual_step(before, scratch[0], objective.y[i], stiffness)
            scratch[0] = weight * (duals[i, 0] - before)
            if scratch[0] != 0:
                objective.write(add_row, w, i, scratch)
            if task.delay:
                burn(task.delay)


def dual_loop(job: Job, task: Task) -> Callable[[], None]:
    factors = (-job.workers / job.rows / _strengths(job)).astype(job.dtype)
    if job.has_even_penalty:
        return bound(ascend, task, AddRow(factors[1], factors[0]))
    return bound(ascend, task, AddUnevenRow(factors))


def _strengths(job: Job) -> Array:
    """Each weight's l2 together with its proximal term. If all are equal, only two are given."""
    least = job.settings["least_strength"]
    is_even = job.has_even_penalty
    strengths = np.maximum([0.0, job.penalty.l2] if is_even else job.penalty_curvature(), least)
    strengths[0] = least / job.settings["intercept_square"]
    return strengths


def proximal_shares(job: Job) -> Array:
    """How far each weight follows its centre. Those after the last entry have no centre."""
    if not job.has_even_penalty:
        return (1 - job.penalty_curvature() / _strengths(job)).astype(job.dtype)
    share = 1 - job.penalty.l2 / job.settings["least_strength"]
    return np.append(1, np.full(job.size - 1 if share else 0, share)).astype(job.dtype)


@kernel
def _add_rows(
    objective: Objective, duals: Array, first: int, last: int, out: Array, scratch: Array
) -> float:
    """Add up the rows times their dual variables in `out`, and return the conjugates' sum."""
    total = 0.0
    for i in range(u64(first), u64(last)):
        scratch[0] = objective.weight(i) * duals[i]
        objective.write(AddRow(1.0, 0.0), out, i, scratch)
        total += objective.weight(i) * objective.loss.conjugate(duals[i], objective.y[i])
    return total


def dual_objective(risk: "CompiledRisk", l2: float, duals: Array) -> float:
    """It is never above the optimum.

    It is worked out afresh in float64, so that rounding in the run cannot flatter it.
    """
    objective, duals = risk.objective, duals.astype(np.float64).ravel()
    if not risk.rows.total(int(duals.any())):
        return 0.0
    if risk.rows.data.intercept:
        # An unpenalised intercept demands a sum of 0. Shrinking the heavier side keeps each
        # variable within its bounds.
        weighted = duals * objective.sample_weight if objective.sample_weight.size else duals
        up, down = (
            risk.rows.total(float(np.maximum(sign * weighted, 0).sum())) for sign in (1, -1)
        )
        duals *= np.where(duals > 0, min(1, down / (up or 1)), min(1, up / (down or 1)))

    def part(first: int, last: int) -> Array:
        sums = np.zeros(risk.size)
        sums[0] = _add_rows(objective, duals, first, last, sums, np.zeros(1))
        return sums

    parts = parts_for(risk.entries, max(1, min(16, int(risk.entries) // (2 * risk.size))))
    means = risk.rows.total(sum(in_parts(part, duals.size, parts))) / risk.count
    return float(-means[0] - np.einsum("i,i", means[1:], means[1:]) / (2 * l2))
