"""What one `read` and one `write` of a task cover: a single row, or a mini-batch.

A unit's read leaves all that its write needs in the scratch array. So a strategy's loop, the
master's queue and the simulator treat rows and batches alike.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.updates.state import State
from parsgd.kernels.compiler import Array, Index, Real, inline, methods, u64
from parsgd.kernels.draws import Random, random_at
from parsgd.models.base import Sink
from parsgd.problem.compiled.coordinates import Coordinates
from parsgd.problem.compiled.objective import Objective

# How many rows ahead to prefetch a row's position, its features, and their weights.
FAR, NEAR, WEIGHTS = 24, 10, 3


class Visit(NamedTuple):
    """What a read passes on to its write, in addition to the scratch array.

    It has the `row`, its `position` in the run, and its `step`. `Counter` has an example.
    """

    row: Index  # for a batch, its number within the epoch
    position: Index
    step: Real
    stamp: Index


@methods
class Upcoming(NamedTuple):
    """What a model's `fetch` receives as `cache` in training."""

    state: State
    random: Random  # the numbers that the upcoming visit will have

    def fetch(self, w: Array, j: Index) -> None:
        self.state.fetch(w, j)


class Unit:
    """The defaults prefetch nothing, as suits a batch."""

    def draw(self, task: Any, row: Index, position: Index, scratch: Array) -> None:
        """Make the visit's random choices. This comes before a read, and before any listing."""

    def read(self, task: Any, visit: Visit, k: Index, scratch: Array) -> None:
        raise NotImplementedError

    def show(self, task: Any, state: State, row: Index, scratch: Array) -> None:
        """Let the rule see the whole of what is about to be written."""
        raise NotImplementedError

    def write(self, objective: Any, sink: Sink, w: Array, row: Index, scratch: Array) -> None:
        raise NotImplementedError

    def before_update(self, w: Array, step: Real) -> None:
        """The gradient is known, and is about to be applied."""

    def length(self, scratch: Array) -> Index:
        """How much of the scratch the write needs. Only its first item may decide that."""
        return scratch.size

    def marks(self) -> Index:
        """How much of that is bookkeeping, which no message counts."""
        return 0

    def fullness(self, row: Index) -> Real:
        """Below 1 for the short batch at the end of an epoch."""
        return 1.0

    def fetch_data(self, task: Any, far: Index, near: Index) -> None:
        """Prefetch where one row lies, and the features of another."""

    def fetch_after(self, task: Any, rows: Array, first: Index, k: Index) -> None:
        """Prefetch the data and weights of the rows that follow the k-th.

        `first` is the position of `rows[0]` in the run.
        """


class RowUnit(Unit):
    def draw(self, task: Any, row: Index, position: Index, scratch: Array) -> None:
        task.objective.draw(random_at(task.feed.draws, position), row, scratch)

    def show(self, task: Any, state: State, row: Index, scratch: Array) -> None:
        task.rule.begin_row(state, row, scratch[: task.objective.data.outputs])

    def write(self, objective: Objective, sink: Sink, w: Array, row: Index, scratch: Array) -> None:
        objective.write(sink, w, row, scratch)

    def fetch_data(self, task: Any, far: Index, near: Index) -> None:
        task.objective.fetch(far, near)

    def fetch_after(self, task: Any, rows: Array, first: Index, k: Index) -> None:
        objective, k = task.objective, np.int64(k)
        objective.fetch(rows[u64(k + FAR)], rows[u64(k + NEAR)])
        task.state.fetch_row(rows[u64(k + NEAR)])
        cache = Upcoming(task.state, random_at(task.feed.draws, first + k + WEIGHTS))
        objective.model.fetch(objective.data, cache, task.w, u64(rows[u64(k + WEIGHTS)]))


@inline
def read_row(task: Any, row: Index, k: Index, step: Real, scratch: Array) -> None:
    task.penalty.score(task.objective, task.w, row, k, scratch)
    task.objective.differentiate(task.w, row, scratch, step * task.reach)


class _NoFields(NamedTuple):
    unused: int = 0


@methods
class SingleRow(_NoFields, RowUnit):
    def read(self, task: Any, visit: Visit, k: Index, scratch: Array) -> None:
        read_row(task, visit.row, k, visit.step, scratch)


class _RememberingFields(NamedTuple):
    inner: Unit
    start: int  # where the weights begin in the scratch, after what the inner unit needs
    listed: Coordinates
    as_read: Array  # the rule's view of them, during a write


@methods
class WithWeightsAsRead(_RememberingFields, Unit):
    """Another unit, whose write also needs the weights that its read saw."""

    def fullness(self, row: Index) -> Real:
        return self.inner.fullness(row)

    def marks(self) -> Index:
        return self.inner.marks()

    def fetch_data(self, task: Any, far: Index, near: Index) -> None:
        self.inner.fetch_data(task, far, near)

    def fetch_after(self, task: Any, rows: Array, first: Index, k: Index) -> None:
        self.inner.fetch_after(task, rows, first, k)

    def draw(self, task: Any, row: Index, position: Index, scratch: Array) -> None:
        self.inner.draw(task, row, position, scratch[: self.start])

    def coordinates(self, objective: Objective, w: Array, row: Index, scratch: Array) -> Index:
        self.inner.write(objective, self.listed, w, row, scratch[: self.start])
        return self.listed.take()

    def copy_weights(self, task: Any, row: Index, scratch: Array) -> None:
        for at in range(u64(self.coordinates(task.objective, task.w, row, scratch))):
            scratch[u64(self.start) + at] = task.w[self.listed.found[at]]

    def read(self, task: Any, visit: Visit, k: Index, scratch: Array) -> None:
        self.copy_weights(task, visit.row, scratch)
        self.inner.read(task, visit, k, scratch[: self.start])

    def show(self, task: Any, state: State, row: Index, scratch: Array) -> None:
        for at in range(u64(self.coordinates(task.objective, task.w, row, scratch))):
            self.as_read[self.listed.found[at]] = scratch[u64(self.start) + at]
        self.inner.show(task, state, row, scratch[: self.start])

    def write(self, objective: Objective, sink: Sink, w: Array, row: Index, scratch: Array) -> None:
        self.inner.write(objective, sink, w, row, scratch[: self.start])


@methods
class WithWeightsAfterRead(WithWeightsAsRead):
    """The same for a sparse batch, whose coordinates are known only once its gradient is."""

    def read(self, task: Any, visit: Visit, k: Index, scratch: Array) -> None:
        self.inner.read(task, visit, k, scratch[: self.start])
        self.copy_weights(task, visit.row, scratch)
