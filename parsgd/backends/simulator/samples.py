"""Runs a per-sample strategy's own kernel in virtual time, as one fiber for each process."""

import bisect
import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from parsgd.backends.base import Allocator, Session, shared_variables
from parsgd.backends.simulator import scheduler as turns, task as virtual
from parsgd.backends.simulator.assembly import virtual_probe
from parsgd.backends.simulator.costs import Costs
from parsgd.backends.simulator.fibers import Fibers
from parsgd.backends.simulator.replay import Recording
from parsgd.backends.simulator.sample_state import SampleState
from parsgd.backends.snapshots import MergeCost, Snapshot, sample_snapshot
from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import DONE, check_for_deadlock
from parsgd.engine.samples.assembly import sample_task
from parsgd.engine.samples.coordination import queue_traffic, queues_in
from parsgd.engine.samples.strategy import allocate_shared, run_loop
from parsgd.engine.samples.task import BLOCK, FIRST, LIMIT, Task
from parsgd.engine.updates.scale import DIVISOR, ScalePenalty, reduce_divisor
from parsgd.errors import OptionError, ParsgdWarning
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import shared_zeros
from parsgd.storage.plain import CannotBeKept
from parsgd.support.collector import without_garbage_collection
from parsgd.tracing.spans import Notes

_WAITS = (
    "waits for a lock",
    "waits for room in the queue",
    "spins, waiting for a change",
    "waits for an update",
    "waits at the barrier",
)
# A run is given up after so many checks in a row find that no row was claimed or finished.
_MOST_STALLS = 64
_MOST_LOOKS = 20_000  # by fibers that all spin, since one of them may be counting to a limit


class SampleSession(Session):
    """The server, if there is one, is fiber 0, so that it goes first when clocks are equal."""

    @without_garbage_collection()
    def __init__(self, job: Job, initial: Array, costs: Costs, delay: int | None) -> None:
        super().__init__()
        strategy, self._job, self._costs = job.strategy, job, costs
        self._ranks = [*range(job.workers, job.processes), *range(job.workers)]
        self._variables = variables = shared_variables(job, initial)
        variables.budget[LIMIT], variables.running[0] = job.positions(job.samples), job.workers
        self._shared = allocate_shared(job, variables, allocator := Allocator(shared_zeros))
        shared_words = sum(x.size for x in allocator.arrays if x.dtype == np.int64)
        self._allocated, self._scratches = allocator.arrays, list[Array]()
        self._recording: Recording | None = None
        # Nothing races here, so this is the task of a run with one worker and no diagnostics.
        alone = dataclasses.replace(job, workers=1, diagnose=False, trace=False)
        task = sample_task(alone, variables, 0)
        self._probe = virtual_probe(job, task, variables, costs, delay, self._ranks, shared_words)
        self._scheduler, self._run = self._probe.scheduler, self._probe.run[0]
        self._task = self._virtual_task(task)
        self._divisors, penalty = np.ones(1), self._task.penalty
        if isinstance(penalty, ScalePenalty):
            self._divisors = (
                penalty.state[DIVISOR:] if job.plan.access.same_rows else penalty.divisors
            )
        self._fibers, self._now, self._live = Fibers(self._scheduler), 0.0, job.processes
        self._reached = 0.0  # the time at which the latest fiber will have spent what it owes
        try:
            for fiber in range(job.processes):
                self._add_fiber(fiber, delay)
        except BaseException:
            self.close()
            raise
        if delay is not None and self._run["shares_more"]:
            warnings.warn(
                f"a fixed delay takes the place of all waiting, so the locks and queues of "
                f"{strategy!r} cost no time, and the run's time means little",
                ParsgdWarning,
                stacklevel=2,
            )
        self._row_effort = 2e-9 * (job.work_per_row + 50)

    def _virtual_task(self, task: Task) -> virtual.VirtualTask:
        job = self._job
        block = job.plan.access.same_rows or min(BLOCK, job.rows)
        feed = task.feed._replace(block=block, lease=block)
        return (virtual.SameRowsTask if job.plan.access.same_rows else virtual.VirtualTask)(
            *task._replace(feed=feed, probe=self._probe, workers=job.workers)
        )

    def _add_fiber(self, fiber: int, delay: int | None) -> None:
        strategy, rank = self._job.strategy, self._ranks[fiber]
        own = self._task._replace(
            rank=rank, scratch=np.zeros(self._job.scratch_size, self._job.dtype)
        )
        task, shared = self._shared.for_worker(own, rank)
        self._probe.workers["scratch"][fiber] = task.scratch.ctypes.data
        self._scratches.append(task.scratch)
        self._run["shares_more"] |= shared is not None
        self._probe.workers["private"][fiber] = private = _private_weights(task.w, own.w)
        if private and delay is not None:
            raise OptionError(f"{strategy!r} sets its own delays; a fixed one suits Hogwild")
        self._fibers.add(self._run_process, task, shared)

    def _run_process(self, task: Task, shared: Any) -> None:
        run_loop(self._job.strategy, task, shared)
        if self._live == 1 and self._run["delayed"]:
            virtual.empty_delay_line(self._task)

    @without_garbage_collection()
    def advance(self, mark: int, seeks: bool = False) -> None:
        job, run, state = self._job, self._run, self._scheduler.state[0]
        vectors = self._variables.w, *self._shared.copies()
        self._divisors[0] = reduce_divisor(vectors, job.penalty.unpenalised, self._divisors[0])
        # At the end of the budget, every fiber runs until it has left its loop.
        is_last, limit = mark == job.samples, job.positions(mark)
        run["pause_at"] = -1 if is_last or job.plan.access.same_rows else limit
        run["rest_from"] = limit + is_last
        progress, checked, stalls = None, 0, 0
        self._record(seeks and not job.plan.access.same_rows)
        while self._live and (run["done"] < limit or is_last or run["is_busy"]):
            if self._recording and self._recording.is_complete:
                self.is_halted = True
                break
            if state["current"] == turns.NOBODY:
                turns.choose_next(self._scheduler, self._now)
            is_stuck = state["current"] == turns.NOBODY
            if is_stuck:  # spinning fibers get another look, in case a plain array has changed
                self._scheduler.words[turns.EVENTS] += 1
            else:
                self._resume()
            if is_stuck or state["turns"] - checked >= turns.TURNS_BETWEEN_CHECKS:
                before, checked = progress, state["turns"]
                progress = self._task.feed.marks[FIRST] + run["cursor"], run["done"], self._live
                stalls = stalls + 1 if progress == before else 0
                looks = _MOST_LOOKS // job.processes if is_stuck else 0
                if stalls > _MOST_STALLS + looks:
                    self._report_deadlock()
        else:
            self.seconds, self.is_halted = max(self.seconds, self._reached), False
        self.samples = self.computed = job.samples_in(run["done"])
        self.ended = self.left_early = not self._live and self.samples < mark
        self.effort = self.samples * self._row_effort
        self.bytes, self.rounds = queue_traffic(self._shared)
        self._keep(self._probe.take_notes() or Notes())

    def _record(self, is_wanted: bool) -> None:
        """Near the end of the run, some fibers have left, and it is sooner over than saved."""
        if not is_wanted or self._live < self._job.processes:
            self._recording = None
        elif self._recording is None or self._recording.is_complete:
            self._recording = self._memory.start_recording()
        self._scheduler.state["is_stepping"] = self._recording is not None

    def _resume(self) -> None:
        scheduler, state = self._scheduler, self._scheduler.state[0]
        if recording := self._recording:
            recording.before_turn(resumed := int(state["current"]))
        self._fibers.resume()
        if recording and self._probe.workers["is_at_top"][resumed]:
            recording.note_top()
        if (fiber := state["current"]) == turns.NOBODY:
            self._now = float(scheduler.fibers["clock"].max())
            return
        self._now, worker = float(scheduler.fibers["clock"][fiber]), self._probe.workers[fiber]
        self._reached = self._now + float(worker["owed"])
        if self._fibers.has_ended(fiber):
            self.seconds, self._live = max(self.seconds, self._reached), self._live - 1
            self._record(False)
            self._variables.running[0] -= self._ranks[fiber] < self._job.workers
            self._run["done"] += worker["has_row"]
            state["current"] = turns.NOBODY
            turns.after_exit(scheduler)

    def _report_deadlock(self) -> None:
        states = [DONE] * self._job.processes
        for fiber, rank in enumerate(self._ranks):
            if not self._fibers.has_ended(fiber):
                reason = self._scheduler.fibers["reason"][fiber]
                looping = "loops without finishing a row"
                states[rank] = looping if reason == turns.RUNNABLE else _WAITS[reason]
        check_for_deadlock(states)

    def snapshot(self) -> Snapshot:
        costs, w = self._costs, self._variables.w
        found = sample_snapshot(self._job, w, self._shared, self._divisors[0])
        copies = self._probe.workers["private"]
        each = costs.merge + costs.stream * w.itemsize
        seconds = costs.miss * np.count_nonzero(copies) + each * copies.sum()
        return found._replace(merge=MergeCost(float(seconds)))

    @functools.cached_property
    def _memory(self) -> SampleState:
        arrays = self._allocated, self._scratches
        return SampleState(
            self._job, self._task, self._variables, self._shared, *arrays, self._fibers
        )

    def can_be_saved(self) -> bool:
        job = self._job
        if job.strategy.has_server and not list(queues_in(self._shared)):
            raise CannotBeKept("in the simulator, its `serve` must take its work from a `Queue`")
        if job.plan.access.same_rows:  # such loops all come to rest between two claims
            return bool(self._probe.workers["is_at_top"].all())
        return self._recording is not None and self._recording.is_complete

    def saved(self) -> dict[str, Any]:
        own = {"now": [self._now, self._reached], "fibers": self._memory.saved(self._recording)}
        return super().saved() | own

    @without_garbage_collection()
    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._now, self._reached = saved["now"]
        self._memory.restore(saved["fibers"])

    def diagnostics(self) -> list[ProcessDiagnostics]:
        found = [ProcessDiagnostics() for _ in self._ranks]
        found[0] = ProcessDiagnostics.of(self._task)  # all fibers count into one histogram
        for number, rank in enumerate(self._ranks):
            fiber = self._scheduler.fibers[number]
            is_idle = self._fibers.has_ended(number) or fiber["reason"] != turns.RUNNABLE
            waiting = fiber["waiting"]
            if is_idle:
                waiting += max(0.0, self.seconds - fiber["clock"])
            found[rank].lost_writes = None  # every write is whole here
            found[rank].waiting = min(self.seconds, float(waiting))
            found[rank].merging = float(self._probe.workers["merging"][number])
        return found

    def close(self) -> None:
        self._fibers.close()


def _private_weights(own: Array, shared: Array) -> int:
    """How many weights at the start of a worker's vector are not those of the shared one."""
    if own is shared:
        return 0
    own_bits, bits = (vector.view(f"u{vector.itemsize}") for vector in (own, shared))

    def is_shared(j: int) -> bool:
        before = own_bits[j]
        bits[j] ^= 1
        has_changed = own_bits[j] != before
        bits[j] ^= 1
        return bool(has_changed)

    return bisect.bisect_left(range(shared.size), True, key=is_shared)
