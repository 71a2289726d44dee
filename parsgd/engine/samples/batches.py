"""Mini-batches. `add_rows` is the one loop that sums a batch, under every strategy.

A per-sample strategy reads a batch as one unit, and packs its mean gradient into the scratch for
the write. A round strategy cuts the rows that it claims into batches, and applies each at once.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.samples.task import FIRST, LIMIT, NEXT, Task
from parsgd.engine.samples.units import FAR, SingleRow, Unit, Visit
from parsgd.kernels.compiler import Array, Index, Real, inline, kernel, methods, u64
from parsgd.kernels.curve import fill_steps
from parsgd.kernels.locks import burn
from parsgd.kernels.sampling import Sampler, draw_rows
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.compiled.row_sums import write_dense
from parsgd.rules.base import Update


@inline
def add_rows(
    task: Task, reader: Any, state: Any, sums: Any, rows: Array, steps: Array, scratch: Array
) -> None:
    """Add one row's gradient to `sums` for each of `steps`. `rows` goes on for FAR more."""
    for k in range(u64(steps.size)):
        task.fetch_after(rows, k)
        visit = Visit(np.int64(rows[k]), 0, steps[k], 0)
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
    sums: Any  # see `Batches.sums`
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
        add_rows(task, SingleRow(0), state, self.sums, self.rows, steps, self.row_scratch)


@methods
class DenseBatch(_MiniBatch):
    """For rows that all hold every weight. The scratch is the mean gradient."""

    def read(self, task: Task, visit: Visit, k: Index, scratch: Array) -> None:
        self.add_up(task, visit)
        self.sums.mean_into(task.w, scratch)

    def show(self, task: Task, state: Any, row: Index, scratch: Array) -> None:
        task.rule.begin_update(state, Update(scratch[: task.w.size], self.rows[:0]))

    def write(self, objective: Objective, rule: Any, w: Array, row: Index, scratch: Array) -> None:
        write_dense(rule, w, self.edges, 1.0, scratch)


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
def _pack(task: Task, sums: Any, is_listed: bool, scratch: Array) -> None:
    words = scratch.view(np.uint32)
    words[0] = 1
    sums.flush(Packed(task.penalty, scratch, words), task.w, is_listed)


@inline
def _show_packed(rule: Any, state: Any, scratch: Array) -> None:
    words, each = scratch.view(np.uint32), scratch.itemsize // 4
    end = np.int64(words[0])
    rule.begin_update(state, Update(scratch[2:end:3], words[each : end * each : 3 * each]))


@inline
def _write_packed(writer: Any, w: Array, scratch: Array) -> None:
    words = scratch.view(np.uint32)
    for at in range(1, np.int64(words[0]), 3):
        j = u64(words[u64(at * (scratch.itemsize // 4))])
        writer.apply(w, j, scratch[u64(at + 1)], scratch[u64(at + 2)])


@methods
class SparseBatch(_MiniBatch):
    """The scratch is `Packed`."""

    def read(self, task: Task, visit: Visit, k: Index, scratch: Array) -> None:
        self.add_up(task, visit)
        _pack(task, self.sums, True, scratch)

    def show(self, task: Task, state: Any, row: Index, scratch: Array) -> None:
        _show_packed(task.rule, state, scratch)

    def write(self, objective: Objective, rule: Any, w: Array, row: Index, scratch: Array) -> None:
        _write_packed(rule, w, scratch)

    def length(self, scratch: Array) -> Index:
        return np.int64(scratch.view(np.uint32)[0])


@methods
class LocalBatch(NamedTuple):
    """The batch of one process of a round strategy. The sums go straight to the rule."""

    sums: Any
    updates: Array  # the number that it has made
    scratch: Array

    def write(self, task: Task, writer: Any, is_listed: bool) -> None:
        self.sums.flush(writer, task.w, is_listed)

    def apply(self, task: Task, visit: Visit, is_listed: bool) -> None:
        self.write(task, task.writer(visit, self.updates[0], task.scratch), is_listed)
        self.updates[0] += 1
        task.probe.commit(visit.stamp)


@methods
class ShownBatch(LocalBatch):
    """The same for a rule that first sees the whole update."""

    def write(self, task: Task, writer: Any, is_listed: bool) -> None:
        _pack(task, self.sums, is_listed, self.scratch)
        _show_packed(task.rule, writer.state, self.scratch)
        _write_packed(writer, task.w, self.scratch)


@kernel
def descend_in_batches(task: Task, batch: LocalBatch, batch_size: int) -> None:
    """Mini-batch SGD until the budget is spent. With `batch_size` 0, only sum the rows."""
    feed, rows = task.feed, 0
    opening = Visit(np.int64(0), np.int64(0), 0.0, np.int64(0))
    while task.claim():
        done, end = 0, feed.budget[NEXT]
        # A claim never crosses the end of an epoch or of the budget, and nor does a batch.
        closes = end == feed.budget[LIMIT] or end % feed.sampler.size == 0
        while done < task.claimed():
            if rows == 0:
                position = feed.marks[FIRST] + done
                opening = Visit(task.row(done), position, feed.steps[done], task.probe.stamp())
            count = task.claimed() - done
            if batch_size:
                count = min(count, batch_size - rows)
            state, steps = task.state_at(opening, batch.updates[0]), feed.steps[done : done + count]
            add_rows(task, task.unit, state, batch.sums, feed.rows[done:], steps, task.scratch)
            if task.delay:
                burn(task.delay * count)
            done, rows = done + count, rows + count
            if batch_size and (rows == batch_size or (closes and done == task.claimed())):
                batch.sums.complete(task.w)
                task.unit.before_update(task.w, opening.step)
                batch.apply(task, opening, True)
                rows = 0


@kernel
def apply_batch(task: Task, batch: LocalBatch, sample: int, position: int, stamp: int) -> None:
    """Apply a batch that was summed elsewhere, with the schedule's step size at `sample`."""
    if batch.sums.totals[-1] > 0:
        feed = task.feed
        fill_steps(feed.curve, feed.total_rows, sample, 1, feed.steps[:1])
        batch.apply(task, Visit(0, position, feed.steps[0], stamp), False)
