"""The compiled parts of `CurvatureMerge`: a worker's local steps, and the merge's arithmetic."""

from typing import NamedTuple

from parsgd.engine.facts import Spectrum
from parsgd.engine.samples.task import Task
from parsgd.kernels.compiler import Array, Index, Real, inline, kernel, methods, u64
from parsgd.kernels.intrinsics import like
from parsgd.kernels.locks import burn
from parsgd.models.layer import add_scaled, dot
from parsgd.strategies.curvature_merge.bends import BendSums
from parsgd.strategies.dual_ascent.step import AddRow

STEP, TAKEN = 0, 1
_TILE = 1024


class Local(NamedTuple):
    """What a worker's local steps need in one round."""

    numbers: Array  # the STEP, and the sum of the steps that it has TAKEN in the round
    bends: BendSums
    pull: Array  # the gradient of the penalty, and SAGA's mean gradient, at the last merge
    even_l2: float  # if the pull is just l2 times the weights, then that l2; or else -1
    spare: Array


@inline
def _allow_for_pull(task: Task, local: Local, i: Index, taken: Real) -> None:
    """Make the scores those of weights that the pull has moved too, as the merge will."""
    data, scratch, w = task.objective.data, task.scratch, task.w
    if local.even_l2 >= 0:
        kept = like(w, 1) / (like(w, 1) + taken * like(w, local.even_l2))
        for output in range(u64(data.outputs)):  # the intercepts have no penalty
            scratch[output] = kept * scratch[output] + (like(w, 1) - kept) * w[output]
    else:
        task.objective.score(local.pull, i, local.spare)
        for output in range(u64(data.outputs)):
            scratch[output] -= taken * local.spare[output]


@kernel
def bare_steps(task: Task, local: Local) -> None:
    """SGD or SAGA at a constant step. Only the rows' own gradients are written."""
    objective, w, scratch, stored = task.objective, task.w, task.scratch, task.state.slopes
    step, taken = like(w, local.numbers[STEP]), local.numbers[TAKEN]
    add_row, reach = AddRow(-step, -step), step * task.reach
    while task.claim():
        for k in range(task.claimed()):
            task.fetch(k)
            i = u64(task.row(k))
            objective.score(w, i, scratch)
            _allow_for_pull(task, local, i, like(w, taken))
            score = scratch[0]
            objective.differentiate(w, i, scratch, reach)
            taken += step
            first, last = objective.data.X.span(i)
            # A long row has more say in the Hessian, and is often the most confident one.
            length = like(w, last - first + objective.data.intercept)
            local.bends.add(objective, i, length, score, scratch)
            if stored.size and step != 0:  # the mean gradient follows only through the changes
                for output in range(u64(objective.data.outputs)):
                    slope = scratch[output]
                    scratch[output], stored[i, output] = slope - stored[i, output], slope
            objective.write(add_row, w, i, scratch)
            if task.delay:
                burn(task.delay)
    local.numbers[TAKEN] = taken


class Span(NamedTuple):
    """The rounds since some weights were last merged."""

    steps: float = 0.0  # the sum of all workers' step sizes
    stiffness: float = 0.0  # that times the loss's mean second derivative
    to_mean: float = 0.0  # turns a summed change into that of SAGA's mean gradient


@methods
class Combination(NamedTuple):
    spectrum: Spectrum
    workers: int
    w: Array
    base: Array  # the weights after their last merge
    mean_gradient: Array  # SAGA's; empty for SGD
    pull: Array
    last_move: Array  # of the frequent weights, which lead the vector and merge in every round
    head: Array  # room for one output's weights among those that the directions cover
    before: Array  # outputs × directions, as is the next
    after: Array

    def project(self, vector: Array, output: Index, along: Array) -> None:
        """`along` becomes the vector's part along each direction."""
        head, places = self.head, self.spectrum.places[output]
        for j in range(u64(head.size)):
            head[j] = vector[places[j]]
        for r in range(along.size):
            along[r] = dot(self.spectrum.directions[r], 0, head, 0, head.size)

    def subtract(self, vector: Array, output: Index, along: Array) -> None:
        head, places = self.head, self.spectrum.places[output]
        for j in range(u64(head.size)):
            head[j] = 0
        for r in range(along.size):
            add_scaled(head, along[r], self.spectrum.directions[r], 0)
        for j in range(u64(head.size)):
            vector[places[j]] -= head[j]

    def add_pull(self, total: Array, span: Span, first: Index, last: Index) -> None:
        """Add the steps that the local ones left out, and update SAGA's mean gradient."""
        if self.mean_gradient.size:
            add_scaled(self.mean_gradient[first:last], like(total, span.to_mean), total, first)
        add_scaled(total[first:last], like(total, -span.steps), self.pull, first)

    def divide(self, vector: Array, span: Span, first: Index, last: Index) -> None:
        """Divide by the diagonal of I + A."""
        diagonal, l2 = self.spectrum.diagonal, self.spectrum.l2
        steps, stiffness = like(vector, span.steps), like(vector, span.stiffness)
        for j in range(u64(first), u64(last)):
            vector[j] /= like(vector, 1) + stiffness * diagonal[j] + steps * l2[j]

    def solve(self, vector: Array, span: Span) -> None:
        """Divide by I + A: exactly along the directions, and by its diagonal across them."""
        spectrum = self.spectrum
        for output in range(len(self.before)):
            self.project(vector, output, self.before[output])
            self.subtract(vector, output, self.before[output])
        self.divide(vector, span, 0, self.last_move.size)
        for output in range(len(self.before)):
            self.project(vector, output, self.after[output])
            for r in range(spectrum.sizes.size):
                along = span.stiffness * spectrum.sizes[r] + span.steps * spectrum.penalties[r]
                self.after[output, r] -= self.before[output, r] / (1 + along)
            self.subtract(vector, output, self.after[output])

    def blend(self, total: Array, span: Span, first: Index, last: Index) -> None:
        """(I + A)⁻¹ (I + A/P) is I/P + (1 − 1/P)·(I + A)⁻¹. `w` holds the last factor's result."""
        w, l2, share = self.w, self.spectrum.l2, like(total, 1 / self.workers)
        own_steps, one = like(total, span.steps) * share, like(total, 1)
        for j in range(u64(first), u64(last)):
            # The pull was added in one step, so it is damped as a worker's own steps would be.
            w[j] = share * total[j] / (one + own_steps * l2[j]) + (one - share) * w[j]

    def move(self, first: Index, last: Index) -> None:
        """Add the move in `w` to the weights of the last merge."""
        w, base, pull, l2 = self.w, self.base, self.pull, self.spectrum.l2
        for j in range(u64(first), u64(last)):
            base[j] += w[j]
        _copy(base, w, first, last)
        for j in range(u64(first), u64(last)):
            pull[j] = l2[j] * base[j]
        if self.mean_gradient.size:
            add_scaled(pull[first:last], like(pull, 1), self.mean_gradient, first)


@inline
def _copy(source: Array, target: Array, first: Index, last: Index) -> None:
    for j in range(u64(first), u64(last)):
        target[j] = source[j]


@kernel
def find_move(merge: Combination, total: Array, span: Span) -> tuple[float, float]:
    """Leave the move of the frequent weights in `w`.

    Returns how fast the objective now falls along the last move, and along this one.
    """
    frequent = merge.last_move.size
    merge.add_pull(total, span, 0, frequent)
    _copy(total, merge.w, 0, frequent)
    merge.solve(merge.w, span)
    merge.blend(total, span, 0, frequent)
    along_last = dot(total, 0, merge.last_move, 0, frequent)
    return along_last / span.steps, dot(total, 0, merge.w, 0, frequent) / span.steps


@kernel
def along_last_move(merge: Combination, change: Array) -> float:
    return dot(change, 0, merge.last_move, 0, merge.last_move.size)


@kernel
def make_move(merge: Combination) -> None:
    _copy(merge.w, merge.last_move, 0, merge.last_move.size)
    merge.move(0, merge.last_move.size)


@kernel
def merge_rare(merge: Combination, total: Array, span: Span) -> None:
    """The other weights have no part in the directions. They go in tiles that stay in the cache."""
    for first in range(merge.last_move.size, merge.w.size, _TILE):
        last = min(first + _TILE, merge.w.size)
        merge.add_pull(total, span, first, last)
        _copy(total, merge.w, first, last)
        merge.divide(merge.w, span, first, last)
        merge.blend(total, span, first, last)
        merge.move(first, last)
