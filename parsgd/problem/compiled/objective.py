"""Combines a model, a loss and the data into the gradient code that every strategy uses."""

from typing import Any, NamedTuple

from parsgd.kernels.compiler import Array, Index, Real, kernel, methods, u64
from parsgd.kernels.draws import Random, fixed_random
from parsgd.kernels.intrinsics import like, prefetch
from parsgd.models.base import Data, Sink


@methods
class Objective(NamedTuple):
    model: Any  # packed, as is the loss; see `kernels/parts.py`
    loss: Any
    data: Data  # this and the next three are the `RowArrays`
    y: Array
    sample_weight: Array
    row_squares: Array
    # The loss sees offset + unit · score, and its slope counts `gain` times.
    offset: Real
    unit: Real
    gain: Real

    def weight(self, i: Index) -> Real:
        return self.sample_weight[u64(i)] if self.sample_weight.size else like(self.y, 1)

    def draw(self, random: Random, i: Index, scratch: Array) -> None:
        self.model.draw(self.data, random, u64(i), scratch)

    def draw_fixed(self, i: Index, scratch: Array) -> None:
        """Outside training, a row always makes the same choices."""
        self.draw(fixed_random(i), i, scratch)

    def score(self, w: Array, i: Index, scratch: Array) -> None:
        self.model.forward(self.data, w, u64(i), scratch)
        scratch[0] = self.offset + self.unit * scratch[0]

    def score_scaled(self, w: Array, scale: Real, i: Index, scratch: Array) -> None:
        """For a linear model whose weights, but not its intercepts, are `scale` times `w`.

        The intercepts are added last, so that a power of two in the scale changes no rounding.
        """
        data = self.data
        without = Data(data.X, data.features, data.outputs, False, data.tables)
        self.model.forward(without, w, u64(i), scratch)
        # The first score is apart from the loop, so that it can stay in a register.
        scratch[0] = self.offset + self.unit * (scale * scratch[0] + w[0])
        for output in range(u64(1), u64(data.outputs)):
            scratch[output] = scale * scratch[output] + w[output]

    def read(self, w: Array, i: Index, scratch: Array) -> None:
        """Leave row i's slopes in the scratch, outside training."""
        self.draw_fixed(i, scratch)
        self.score(w, i, scratch)
        self.differentiate(w, i, scratch, 0.0)

    def differentiate(self, w: Array, i: Index, scratch: Array, reach: Real) -> None:
        """Replace the scores in the scratch by slopes.

        `reach` is the step times the curvature per squared norm. A step that would take the row
        past its own minimum is shortened to end there. This stops once the step is small enough.
        """
        weight = self.gain * self.model.capped(scratch, self.weight(i), reach)
        slopes = scratch[: self.data.outputs]
        self.loss.row_slopes(slopes, self.y[u64(i)], weight)
        if self.row_squares.size:
            overshoot = like(weight, reach) * self.row_squares[u64(i)]
            if overshoot > 1:
                overshoot = max(like(weight, 1), overshoot * self.loss.steepness(slopes, weight))
                for k in range(slopes.size):
                    slopes[k] /= overshoot
        self.model.backward(self.data, w, u64(i), scratch)

    def write(self, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        self.model.write(self.data, rule, w, u64(i), scratch)

    def fetch(self, far: Index, near: Index) -> None:
        prefetch(self.y, far)
        if self.sample_weight.size:
            prefetch(self.sample_weight, far)
        if self.row_squares.size:
            prefetch(self.row_squares, far)
        self.data.X.fetch(far, near)


@methods
class Lookahead(NamedTuple):
    """What a model's `fetch` receives as `cache` in a pass that only reads the weights."""

    random: Random

    def fetch(self, w: Array, j: Index) -> None:
        prefetch(w, j)


@kernel
def total_loss(
    objective: Objective, w: Array, first: int, last: int, scratch: Array, scores: Array
) -> float:
    """`scores` has room for those of a few rows, whose losses then get a loop that vectorises."""
    total, outputs = 0.0, u64(objective.data.outputs)
    for start in range(u64(first), u64(last), u64(scores.size) // outputs):
        count = min(u64(scores.size) // outputs, u64(last) - start)
        for k in range(count):
            ahead = min(start + k + u64(4), u64(last - 1))
            objective.model.fetch(objective.data, Lookahead(fixed_random(ahead)), w, ahead)
            objective.score(w, start + k, scratch)
            scores[k * outputs] = scratch[0]  # apart, since most models have no other
            for output in range(u64(1), outputs):
                scores[k * outputs + output] = scratch[output]
        for k in range(count):
            own, y = scores[k * outputs :][:outputs], like(w, objective.y[start + k])
            total += objective.weight(start + k) * objective.loss.row_value(own, y)
    return total


@kernel
def write_rows(
    objective: Objective, rule: Sink, w: Array, first: int, last: int, scratch: Array
) -> None:
    for i in range(u64(first), u64(last)):
        objective.read(w, i, scratch)
        objective.write(rule, w, i, scratch)


@methods
class SquareSum(NamedTuple):
    """A `Sink` that adds up the squares of what it is given."""

    squares: Array

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        self.squares[0] += gradient * gradient

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(u64(count)):
            self.update(w, first, scale * source[u64(start) + k])


@kernel
def write_score_gradients(
    objective: Objective, rule: Sink, w: Array, rows: Array, scratch: Array
) -> None:
    """For each row, write the gradient of one of its scores. They take turns."""
    data = objective.data
    for k in range(rows.size):
        objective.draw_fixed(rows[k], scratch)
        objective.score(w, rows[k], scratch)
        for output in range(data.outputs):
            scratch[output] = 1.0 if output == k % data.outputs else 0.0
        objective.model.backward(data, w, u64(rows[k]), scratch)
        objective.write(rule, w, rows[k], scratch)


@kernel
def score_rows(
    model: Any, data: Data, w: Array, scratch: Array, out: Array, first: int = 0
) -> None:
    for i in range(u64(out.shape[0])):
        model.forward(data, w, u64(first) + i, scratch)
        for k in range(data.outputs):
            out[i, k] = scratch[k]
