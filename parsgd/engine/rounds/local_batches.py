"""The mini-batches of a compiled model under a round strategy.

Nothing stands between a batch and its update here, so its sums go straight to the rule.
"""

from typing import NamedTuple

import numpy as np

from parsgd.engine.samples.batches import add_rows, pack, show_packed, write_packed
from parsgd.engine.samples.task import LIMIT, NEXT, Task
from parsgd.engine.samples.units import Visit
from parsgd.engine.updates.writer import Writer
from parsgd.kernels.compiler import Array, kernel, methods
from parsgd.kernels.curve import fill_steps
from parsgd.kernels.locks import burn
from parsgd.problem.compiled.row_sums import RowSums


@methods
class LocalBatch(NamedTuple):
    sums: RowSums
    updates: Array  # the number that it has made
    scratch: Array

    def write(self, task: Task, writer: Writer, is_listed: bool) -> None:
        self.sums.flush(writer, task.w, is_listed)

    def apply(self, task: Task, visit: Visit, is_listed: bool) -> None:
        self.write(task, task.writer(visit, self.updates[0], task.scratch), is_listed)
        self.updates[0] += 1


@methods
class ShownBatch(LocalBatch):
    """The same for a rule that first sees the whole update."""

    def write(self, task: Task, writer: Writer, is_listed: bool) -> None:
        pack(task, self.sums, is_listed, self.scratch)
        show_packed(task.rule, writer.state, self.scratch)
        write_packed(writer, task.w, self.scratch)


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
                opening = Visit(task.row(done), task.position(done), feed.steps[done], np.int64(0))
            count = task.claimed() - done
            if batch_size:
                count = min(count, batch_size - rows)
            state, steps = task.state_at(opening, batch.updates[0]), feed.steps[done : done + count]
            first, listed = task.position(done), feed.rows[done:]
            add_rows(task, task.unit, state, batch.sums, first, listed, steps, task.scratch)
            if task.delay:
                burn(task.delay * count)
            done, rows = done + count, rows + count
            if batch_size and (rows == batch_size or (closes and done == task.claimed())):
                task.unit.before_update(task.w, opening.step)
                batch.apply(task, opening, True)
                rows = 0


@kernel
def apply_batch(task: Task, batch: LocalBatch, sample: int, position: int, staleness: int) -> None:
    """Apply a batch that was summed elsewhere, with the schedule's step size at `sample`."""
    feed = task.feed
    fill_steps(feed.curve, feed.total_rows, sample, 1, feed.steps[:1])
    batch.apply(task, Visit(0, position, feed.steps[0], task.probe.stamp() - staleness), False)
