"""A worker's task in virtual time. The strategy's own kernel runs on it, unchanged.

A claim gives one row, so that rows are visited in the same order whatever the number of workers.
A read sees the weights at the start of its time, and a write lands whole at the end of its time.
"""

from typing import Any

from parsgd.backends.simulator import scheduler as turns
from parsgd.backends.simulator.coherence import LINE_BYTES, row_seconds
from parsgd.backends.simulator.job_times import time_factor
from parsgd.backends.simulator.probe import NO_DELAY, VirtualProbe
from parsgd.engine.samples.task import FIRST, Task
from parsgd.engine.samples.units import Visit
from parsgd.kernels.compiler import (
    Array,
    Index,
    Real,
    i64,
    inline,
    kernel,
    methods,
    u64,
)
from parsgd.kernels.intrinsics import prefetch, prefetch_address
from parsgd.tracing.spans import CACHE_LINES, NO_UPDATE, OTHER, READ, WRITE

_CACHED_FIBERS, _HOT_STACK_BYTES = 512, 2560


@methods
class VirtualTask(Task):
    probe: VirtualProbe

    claim_block, rows_in_block, prefetch = Task.claim_rows, Task.claimed, Task.fetch
    write_now = Task.write_from

    def apply(self, visit: Visit, scratch: Array) -> None:
        self.penalty.take_step(visit.step, scratch)
        self.write_now(visit, scratch)

    def claim(self) -> Index:
        probe, run, worker = self.probe, self.probe.run[0], self.probe.worker()
        probe.at_top()
        probe.finish_row()
        if worker.owed > 0:
            probe.settle()
        elif run.shares_more:
            probe.take_turn()
        if run.cursor == self.rows_in_block():
            if not self.claim_block():
                probe.take_turn()
                return 0
            run.cursor = 0
        k, run.cursor = run.cursor, run.cursor + 1
        self.take_row(k)
        return 1

    def take_row(self, k: Index) -> None:
        probe, worker = self.probe, self.probe.worker()
        self.prefetch(k)
        worker.row, worker.step = self.feed.rows[u64(k)], self.feed.steps[u64(k)]
        worker.position, worker.has_row = self.feed.marks[FIRST] + k, 1
        worker.factor = time_factor(probe.job_times, worker.position)
        worker.factor *= self.unit.fullness(worker.row)
        turns.note_work(probe.scheduler)
        probe.stream_row(self.unit.fullness(worker.row))

    def row(self, k: Index) -> Index:
        return self.probe.worker().row

    def position(self, k: Index) -> Index:
        return self.probe.worker().position

    def claimed(self) -> Index:
        return 1

    def fetch(self, k: Index) -> None:
        """The claim has done it."""

    def read_into(self, k: Index, scratch: Array) -> Visit:
        probe, run, worker = self.probe, self.probe.run[0], self.probe.worker()
        if worker.owed > 0 and run.delay == NO_DELAY:
            probe.settle()
        visit = Visit(worker.row, worker.position, worker.step, probe.stamp())
        self.unit.draw(self, visit.row, visit.position, scratch)
        self.unit.read(self, visit, k, scratch)
        turns.note_work(probe.scheduler)
        if run.delay != NO_DELAY:
            probe.owe(READ, worker.factor * worker.read, visit.position)
            probe.owe(OTHER, worker.factor * worker.write, NO_UPDATE)  # the write lands later
            return visit
        moving = self.contention(visit, scratch, False)
        probe.owe(READ, worker.factor * worker.read, visit.position)
        probe.owe(CACHE_LINES, moving, visit.position)
        # If only the weights are shared, nobody can tell that the time is spent with the write.
        if run.shares_more or probe.coherence.lines.size:
            probe.settle()
        return visit

    def write_from(self, visit: Visit, scratch: Array) -> None:
        probe, run, worker = self.probe, self.probe.run[0], self.probe.worker()
        turns.note_work(probe.scheduler)
        if run.delay == NO_DELAY:
            moving = self.contention(visit, scratch, True)
            probe.scheduler.fibers[u64(probe.fiber())].clock += worker.owed
            worker.owed = 0.0
            probe.owe(CACHE_LINES, moving, visit.position)
            probe.owe(WRITE, worker.factor * worker.write, visit.position)
            self.prefetch_for_others()
            probe.settle()
            self.apply(visit, scratch)
            probe.finish_row()
        else:
            worker.has_row = 0
            enter_delay_line(self, visit, scratch)

    def prefetch_for_others(self) -> None:
        """With thousands of fibers, all that one needs has left the cache before its next turn."""
        scheduler, workers = self.probe.scheduler, self.probe.workers
        if scheduler.state[0].queued < _CACHED_FIBERS:
            return
        # The first in the heap runs at once. The next is one of its two children.
        for place in range(1, 7):
            fiber = u64(scheduler.heap[place])
            prefetch(scheduler.fibers, fiber)
            prefetch(workers, fiber)
        fiber = u64(scheduler.heap[1 + turns.goes_second(scheduler)])
        for offset in range(0, _HOT_STACK_BYTES, LINE_BYTES):
            prefetch_address(scheduler.fibers[fiber].stack + offset)
        prefetch_address(workers[fiber].scratch)
        self.unit.fetch_data(self, workers[fiber].row, workers[fiber].row)

    def contention(self, visit: Visit, scratch: Array, writes: bool) -> Real:
        if self.probe.coherence.lines.size == 0:
            return 0.0
        access = self.probe.access(writes)
        return row_seconds(access, self.unit, self.objective, self.w, i64(visit.row), scratch)


@methods
class SameRowsTask(VirtualTask):
    """For `Access(same_rows=...)`. The first worker to claim fills the feed for all of them."""

    claim_for_all, row, position = Task.claim, Task.row, Task.position
    list_weights, read_taken = Task.weights_of, VirtualTask.read_into

    def claim(self) -> Index:
        probe, run, worker = self.probe, self.probe.run[0], self.probe.worker()
        probe.finish_row()
        worker.is_at_top = 1
        probe.settle()
        if worker.claims == run.claims and run.done >= run.rest_from:
            run.is_busy = 0
            turns.return_to_driver(probe.scheduler)
        worker.is_at_top, worker.claims = 0, worker.claims + 1
        if worker.claims > run.claims:
            run.claims = worker.claims
            run.cursor = run.is_busy = self.claim_for_all()
        turns.note_work(probe.scheduler)
        return run.cursor

    def claimed(self) -> Index:
        return self.probe.run[0].cursor

    def weights_of(self, k: Index, listed: Any) -> Index:
        """Going through a row takes as long as reading it."""
        turns.note_work(self.probe.scheduler)
        turns.spend(self.probe.scheduler, self.probe.worker().read)
        return self.list_weights(k, listed)

    def read_into(self, k: Index, scratch: Array) -> Visit:
        self.probe.finish_row()
        self.take_row(k)
        return self.read_taken(k, scratch)

    def apply(self, visit: Visit, scratch: Array) -> None:
        """The scale follows the rows' positions, as on real processes."""
        self.write_now(visit, scratch)


@inline
def _leave_delay_line(task: VirtualTask) -> None:
    """Apply the oldest update that is held back."""
    probe = task.probe
    slot = probe.run[0].undelayed % probe.delayed.size
    probe.run[0].undelayed += 1
    old = probe.delayed[slot]
    task.apply(Visit(old.row, old.position, old.step, old.stamp), probe.delayed_scratches[slot])
    probe.count_row()


@kernel
def enter_delay_line(task: VirtualTask, visit: Visit, scratch: Array) -> None:
    """Hold an update back, and apply the one that is now due."""
    probe, run = task.probe, task.probe.run[0]
    slot, run.delayed = run.delayed % probe.delayed.size, run.delayed + 1
    new = probe.delayed[slot]
    new.row, new.position, new.step, new.stamp = visit.row, visit.position, visit.step, visit.stamp
    for k in range(probe.delayed_scratches.shape[1]):
        probe.delayed_scratches[slot, k] = scratch[k]
    if run.delayed - run.undelayed > run.delay:
        _leave_delay_line(task)


@kernel
def empty_delay_line(task: VirtualTask) -> None:
    while task.probe.run[0].undelayed < task.probe.run[0].delayed:
        _leave_delay_line(task)
