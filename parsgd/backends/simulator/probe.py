"""What locks, counters and queues cost in virtual time, and the records that all fibers share."""

from typing import NamedTuple

import numpy as np

from parsgd.backends.simulator import scheduler as turns
from parsgd.backends.simulator.coherence import LINE_BYTES, Coherence, LineAccess
from parsgd.backends.simulator.fibers import launch_kernel
from parsgd.backends.simulator.job_times import JobTimes
from parsgd.backends.simulator.scheduler import Scheduler
from parsgd.engine.samples.probe import Staleness
from parsgd.engine.samples.tracer import NoTracer, Tracer
from parsgd.kernels.compiler import Array, Index, Real, Records, methods, record, u64
from parsgd.tracing.spans import COUNTER, LOCK, MEMORY, MERGE, MESSAGE, NO_UPDATE, SEND, SPIN

WORKER = record(
    [
        ("read", "f8"),  # the mean seconds of a read
        ("write", "f8"),
        ("streaming", "f8"),  # the time in which its share of the memory's bandwidth brings a row
        ("row_begun", "f8"),  # when it began its latest row, and so to prefetch the next
        ("factor", "f8"),  # on both, for the row in hand
        ("owed", "f8"),  # seconds that it has yet to spend
        ("merging", "f8"),
        ("private", "i8"),  # the number of leading weights of which it has a copy of its own
        ("has_row", "i8"),  # whether it has a row that is not yet counted as done
        ("row", "i8"),
        ("position", "i8"),
        ("step", "f8"),
        ("scratch", "i8"),  # its address
        ("claims", "i8"),  # so far, if all workers claim the same rows
        ("is_at_top", "i8"),  # whether it is suspended where a new fiber would first be
    ]
)
RUN = record(
    [
        ("cursor", "i8"),  # in the block of rows from which all workers claim
        ("done", "i8"),  # rows
        ("pause_at", "i8"),
        ("claims", "i8"),  # this and the next two serve workers that all claim the same rows
        ("rest_from", "i8"),  # the first claim after so many rows are done returns to the driver
        ("is_busy", "i8"),  # with claimed rows, so that the run cannot pause
        ("delay", "i8"),  # NO_DELAY, or the staleness that every update is given
        ("delayed", "i8"),  # updates that have entered the delay line
        ("undelayed", "i8"),  # and those that have left it
        ("shares_more", "i8"),  # whether the strategy shares anything besides the weights
        ("handoff", "f8"),
        ("transfer", "f8"),  # seconds for each byte of a message
        ("merge", "f8"),  # seconds for each weight of a merge
        ("inbound_free", "f8"),  # when the server's link has carried the last message
    ]
)
DELAYED = record([("row", "i8"), ("position", "i8"), ("step", "f8"), ("stamp", "i8")])
NO_DELAY = -1
# Words beside a lock or a counter that only the simulator uses, and one in a message's header.
_HOLDER, _FREE_AT, _ARRIVAL = 2, 3, 5


class _VirtualProbeFields(NamedTuple):
    running: Array
    version: Array
    histogram: Array
    totals: Array
    tracer: Tracer | NoTracer
    scheduler: Scheduler
    run: Records
    workers: Records  # one for each fiber
    job_times: JobTimes
    coherence: Coherence
    delayed: Records
    delayed_scratches: Array


@methods
class VirtualProbe(_VirtualProbeFields, Staleness):
    """The methods of a `Probe`, as they act in virtual time. All fibers share one."""

    launch_kernel = staticmethod(launch_kernel)

    def fiber(self) -> Index:
        return self.scheduler.state[0].current

    def worker(self) -> Index:
        return self.workers[u64(self.fiber())]

    def now(self) -> Real:
        return self.scheduler.fibers[u64(self.fiber())].clock

    def note(self, detail: Index, since: Real) -> None:
        """For a trace. The scheduler keeps count of waiting itself."""
        self.tracer.note(self.fiber(), detail, since, self.now(), NO_UPDATE)

    def owe(self, detail: Index, seconds: Real, update: Index) -> None:
        worker = self.worker()
        start = self.now() + worker.owed
        self.tracer.note(self.fiber(), detail, start, start + seconds, update)
        worker.owed += seconds

    def merged(self, since: Real) -> None:
        self.worker().merging += self.now() - since
        self.note(MERGE, since)

    def moved(self, w: Array, scratch: Array) -> None:
        self.tracer.note_weights(self.fiber(), w, scratch)

    def stream_row(self, fullness: Real) -> None:
        """Wait for the claimed row to come from memory. The next one then starts on its way."""
        worker = self.worker()
        if worker.streaming:
            arrival = worker.row_begun + fullness * worker.streaming
            if arrival > self.now() + worker.owed:
                self.owe(MEMORY, arrival - self.now() - worker.owed, NO_UPDATE)
                self.settle()
            worker.row_begun = self.now() + worker.owed

    def at_top(self) -> None:
        if self.scheduler.state[0].is_stepping:
            self.worker().is_at_top = 1
            turns.return_to_driver(self.scheduler)
            self.worker().is_at_top = 0

    def take_turn(self) -> None:
        since = self.now()
        turns.take_turn(self.scheduler)
        self.note(SPIN, since)

    def pause(self) -> None:
        since = self.now()
        turns.sleep_until_event(self.scheduler)
        self.note(SPIN, since)

    def wait(
        self, reason: int, tries: Index, words: Array, plus: Index, minus: Index, least: Index
    ) -> Index:
        since = self.now()
        turns.wait_until(self.scheduler, reason, words, plus, minus, least)
        self.note(reason, since)
        return tries + 1

    def settle(self) -> None:
        """Spend the time that the fiber owes."""
        worker = self.worker()
        owed, worker.owed = worker.owed, 0.0
        turns.spend(self.scheduler, owed)

    def stall(self, detail: Index, seconds: Real) -> None:
        if seconds > 0:
            since = self.now()
            self.scheduler.fibers[self.fiber()].waiting += seconds
            turns.spend(self.scheduler, seconds)
            self.note(detail, since)

    def take_line(self, detail: Index, words: Array, handoff: Real) -> None:
        """Bring the cache line of a lock or a counter to this fiber."""
        holder, words[_HOLDER] = words[_HOLDER], self.fiber() + 1
        if holder != 0 and holder != self.fiber() + 1:
            now = self.now()
            start = max(now, np.int64(words[_FREE_AT]).view(np.float64))
            words[_FREE_AT] = np.float64(start + self.coherence.miss_seconds).view(np.int64)
            self.stall(detail, start - now + self.coherence.miss_seconds + handoff)

    def touch(self, words: Array, i: Index) -> None:
        self.take_turn()
        self.take_line(COUNTER, words[i:], 0.0)

    def acquired(self, words: Array) -> None:
        self.take_line(LOCK, words, self.run[0].handoff)

    def combined(self, first: Index, last: Index) -> None:
        seconds = (last - first) * self.run[0].merge
        if self.coherence.lines.size:
            lines = np.int64(last - first) * self.delayed_scratches.itemsize / LINE_BYTES
            seconds += self.coherence.miss_seconds + lines * LINE_BYTES * self.run[0].transfer
        turns.spend(self.scheduler, seconds)

    def sent(self, header: Array, size: Index) -> None:
        run, transfer = self.run[0], size * self.run[0].transfer
        latency = run.handoff + self.coherence.miss_seconds
        run.inbound_free = max(self.now() + latency, run.inbound_free) + transfer
        header[_ARRIVAL] = np.float64(run.inbound_free).view(np.int64)
        worker = self.worker()
        worker.has_row, worker.merging = 0, worker.merging + transfer
        self.owe(SEND, transfer, NO_UPDATE)

    def received(self, header: Array) -> None:
        if self.run[0].delay == NO_DELAY:
            self.stall(MESSAGE, np.int64(header[_ARRIVAL]).view(np.float64) - self.now())
        self.finish_row()
        self.worker().has_row = 1

    def finished_message(self) -> None:
        self.finish_row()

    def finish_row(self) -> None:
        """Count the fiber's row, whether or not the strategy has made an update of it."""
        worker = self.worker()
        if worker.has_row:
            worker.has_row = 0
            self.count_row()

    def count_row(self) -> None:
        run = self.run[0]
        run.done += 1
        if run.done == run.pause_at:
            turns.return_to_driver(self.scheduler)

    def access(self, writes: bool) -> LineAccess:
        return LineAccess(self.coherence, self.fiber(), self.worker().private, writes, self.now())


@methods
class GreenletProbe(VirtualProbe):
    """For kernels with a user's code in them, which may need their greenlet's full stack."""

    launch_kernel = None  # type: ignore[assignment]
