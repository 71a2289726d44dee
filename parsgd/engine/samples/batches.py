"""Mini-batches. `add_rows` is the one loop that sums a batch, under every strategy.

A per-sample strategy reads a batch as one unit, and packs its mean gradient into the scratch for
the write. A round strategy applies each at once; see `rounds/local_batches.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.samples.task import Task
from parsgd.engine.samples.units import FAR, SingleRow, Unit, Visit
from parsgd.engine.updates.state import State
from parsgd.engine.updates.writer import write_dense
from parsgd.kernels.compiler import Array, Index, Real, inline, methods, u64
from parsgd.kernels.sampling import Sampler, draw_rows
from parsgd.models.base import Sink
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.compiled.row_sums import RowSums
from parsgd.rules.base import Update


@inline
def add_rows(
    task: Task,
    reader: Unit,
    state: State,
    sums: RowSums,
    first: Index,
    rows: Array,
    steps: Array,
    scratch: Array,
) -> None:
    """Add one row's gradient to `sums` for each of `steps`.

    `rows` goes on for FAR more. `first` is the position of its first in the run.
    """
    for k in range(u64(steps.size)):
        reader.fetch_after(task, rows, first, k)
        visit = Visit(np.int64(rows[k]), 0, steps[k], 0)
        reader.draw(task, visit.row, first + np.int64(k), scratch)
        reader.read(task, visit, 0, scratch)
        reader.show(task, state, visit.row, scratch)
        task.objective.write(sums, task.w, visit.row, scratch)
        sums.add_row()


class _BatchFields(NamedTuple):
    sampler: Sampler
    size: int
    rows: Array
    steps: Array
    row_scratch: Array
    sums: RowSums
    edges: Array  # see `write_dense`


class _MiniBatch(_BatchFields, Unit):
    def count(self, number: Index) -> Index:
        return min(self.size, self.sampler.size - np.int64(number) * self.size)

    def fullness(self, row: Index) -> Real:
        return self.count(row) / self.size

    def add_up(self, task: Task, visit: Visit) -> None:
        epoch, count = visit.position // task.feed.sampler.size, self.count(visit.row)
        first = epoch * self.sampler.size + visit.row * self.size
        draw_rows(self.sampler, first, self.rows[: count + FAR])
        for k in range(u64(count)):
            self.steps[k] = visit.step
        state, steps = task.state_at(visit, visit.position), self.steps[:count]
        add_rows(task, SingleRow(0), state, self.sums, first, self.rows, steps, self.row_scratch)


@methods
class DenseBatch(_MiniBatch):
    """For rows that all hold every weight. The scratch is the mean gradient."""

    def read(self, task: Task, visit: Visit, k: Index, scratch: Array) -> None:
        self.add_up(task, visit)
        self.sums.mean_into(scratch)

    def show(self, task: Task, state: State, row: Index, scratch: Array) -> None:
        task.rule.begin_update(state, Update(scratch[: task.w.size], self.rows[:0]))

    def write(self, objective: Objective, sink: Sink, w: Array, row: Index, scratch: Array) -> None:
        write_dense(sink, w, self.edges, scratch)


@methods
class Packed(NamedTuple):
    """An update in an array: its length, and then each weight's index, gradient and penalty.

    It takes a writer's place, and notes what it is asked to write.
    """

    penalty: Any
    scratch: Array
    words: Array  # the same memory, as integers

    def apply(self, w: Array, j: Index, gradient: Real, due: Real) -> None:
        at = u64(self.words[0])
        self.words[at * u64(self.scratch.itemsize // 4)] = j
        self.scratch[at + u64(1)], self.scratch[at + u64(2)] = gradient, due
        self.words[0] = at + u64(3)

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(u64(count)):
            j = u64(first) + k
            self.apply(w, j, scale * source[u64(start) + k], self.penalty.due(j))


@inline
def pack(task: Task, sums: RowSums, is_listed: bool, scratch: Array) -> None:
    words = scratch.view(np.uint32)
    words[0] = 1
    sums.flush(Packed(task.penalty, scratch, words), task.w, is_listed)


@inline
def show_packed(rule: Any, state: State, scratch: Array) -> None:
    words, each = scratch.view(np.uint32), scratch.itemsize // 4
    end = np.int64(words[0])
    rule.begin_update(state, Update(scratch[2:end:3], words[each : end * each : 3 * each]))


@inline
def write_packed(writer: Any, w: Array, scratch: Array) -> None:
    words = scratch.view(np.uint32)
    for at in range(1, np.int64(words[0]), 3):
        j = u64(words[u64(at * (scratch.itemsize // 4))])
        writer.apply(w, j, scratch[u64(at + 1)], scratch[u64(at + 2)])


@methods
class SparseBatch(_MiniBatch):
    """The scratch is `Packed`."""

    def read(self, task: Task, visit: Visit, k: Index, scratch: Array) -> None:
        self.add_up(task, visit)
        pack(task, self.sums, True, scratch)

    def show(self, task: Task, state: State, row: Index, scratch: Array) -> None:
        show_packed(task.rule, state, scratch)

    def write(self, objective: Objective, sink: Sink, w: Array, row: Index, scratch: Array) -> None:
        write_packed(sink, w, scratch)

    def length(self, scratch: Array) -> Index:
        return np.int64(scratch.view(np.uint32)[0])
