"""The part of a run that one process executes, either a worker or the parent itself."""

import functools
import os
import time
from typing import Any, NamedTuple

import numpy as np

from parsgd.backends.base import Stint, saved_or_refusal
from parsgd.backends.processes.communicator import SharedMemoryCommunicator
from parsgd.backends.processes.mailboxes import Mailboxes
from parsgd.engine.diagnostics import ProcessDiagnostics, arrays_of_diagnostics
from parsgd.engine.job import Job, RuleState, Variables
from parsgd.engine.rounds.communicator import DONE, HALTED, PAUSED, Communicator
from parsgd.engine.rounds.ledger import Progress, Traffic
from parsgd.engine.rounds.process import Process, Readiness, mean_of_workers
from parsgd.engine.samples.assembly import sample_task
from parsgd.engine.samples.strategy import Shared, run_loop
from parsgd.engine.samples.task import LIMIT, NEXT
from parsgd.engine.updates.scale import ScalePenalty, catch_up
from parsgd.kernels.compiler import Array
from parsgd.kernels.locks import LINE, barrier, count_down
from parsgd.problem.gradients import ModelState
from parsgd.storage.plain import from_plain, put_back, to_plain
from parsgd.support.bytecode import names_reached
from parsgd.support.machine import move_to_core


class Report(NamedTuple):
    """What one process did in a call of `advance`."""

    stint: Stint
    progress: Progress


def _may_overlap(job: Job) -> bool:
    """If this is wrongly False, two kernels are loaded on the run's clock."""
    names = names_reached(job.strategy, "work")
    return not names.isdisjoint(("start_average", "start_sum", "start_merge"))


class _Member:
    def __init__(self, rank: int, job: Job, start_barrier: Array) -> None:
        self._job = job
        self._rank, self._start_barrier, self._parties = rank, start_barrier, job.processes
        if self._parties > 1:
            barrier(np.zeros(2 * LINE, np.int64), 1)  # compile before timing starts

    def _start_together(self) -> float:
        if self._parties > 1:
            move_to_core(os.getppid() + self._rank)
            barrier(self._start_barrier, self._parties)
        return time.perf_counter()

    def model_state(self) -> ModelState:
        return self._job.source.state_of(self._rank)

    def saved(self) -> Any:
        return saved_or_refusal(self._saved)

    def _saved(self) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        pass


class SampleMember(_Member):
    def __init__(
        self, rank: int, job: Job, start_barrier: Array, variables: Variables, shared: Shared
    ) -> None:
        super().__init__(rank, job, start_barrier)
        task = sample_task(job, variables, rank, races=True)
        self._task, own = shared.for_worker(task, rank)
        self._same_rows = job.plan.access.same_rows
        self._loop = functools.partial(run_loop, job.strategy, self._task, own)
        self._loop()  # the budget is still 0, so this only compiles
        # Only workers count as running. The server counts down a number of its own.
        self._running = variables.running if rank < job.workers else np.zeros(1, np.int64)
        count_down(np.zeros(1, np.int64))
        if isinstance(task.penalty, ScalePenalty):
            catch_up(task.penalty, job.curve, job.rows, 0)

    def advance(self, mark: int, position: int, divisor: float) -> Report:
        penalty, feed = self._task.penalty, self._task.feed
        if self._same_rows:  # this worker has a budget of its own
            feed.budget[LIMIT] = mark
        if isinstance(penalty, ScalePenalty):
            penalty.state[:] = position, divisor
        began = self._start_together()
        self._loop()
        count_down(self._running)
        stopped = time.perf_counter()
        if isinstance(penalty, ScalePenalty):
            divisor = catch_up(penalty, feed.curve, feed.total_rows, int(feed.budget[NEXT]))
        stint = Stint(began, stopped, self._task.probe.take_notes())
        return Report(stint, Progress(mark, False, PAUSED, Traffic(), divisor))

    def diagnostics(self) -> ProcessDiagnostics:
        return ProcessDiagnostics.of(self._task)

    def _own_arrays(self) -> list[Array]:
        feed, counts = self._task.feed, arrays_of_diagnostics(self._task)
        return [feed.budget, feed.marks, *counts]

    def _saved(self) -> Any:
        return to_plain(
            [self._own_arrays(), self._job.source.saved(self._rank)], "the worker's state"
        )

    def restore(self, plain: Any) -> None:
        arrays, model = from_plain(plain)
        put_back(self._own_arrays(), arrays)
        self._job.source.restore(self._rank, model)


class RoundMember(_Member):
    def __init__(
        self, rank: int, job: Job, start_barrier: Array, vectors: Array, boxes: Mailboxes | None
    ) -> None:
        super().__init__(rank, job, start_barrier)
        self._comm = Communicator()
        if boxes is not None:
            self._comm = SharedMemoryCommunicator(boxes, rank, _may_overlap(job))
        self._vectors = vectors
        own = vectors[rank, : job.size]
        variables = job.variables(own, np.zeros)._replace(w=own)
        self._process = Process(job, rank, variables, self._comm)

    def advance(self, mark: int, seeks: bool) -> Report:
        began = self._start_together()
        self._process.resume(mark, seeks)
        if self._process.state in (PAUSED, HALTED, DONE):
            self._comm.settle()
        stopped = getattr(self._comm, "stopped_at", time.perf_counter())
        stint = Stint(began, stopped, self._process.take_notes())
        return Report(stint, self._process.progress())

    def merge_for_checkpoint(self, absent: frozenset[int]) -> tuple[float, float]:
        """Average this worker's part of the vectors into the last row, and return when it did."""
        job, began = self._job.without(absent), self._start_together()
        first, last = (job.size * rank // job.processes for rank in (self._rank, self._rank + 1))
        mean_of_workers(job, self._vectors, first, last, self._vectors[-1])
        return began, time.perf_counter()

    def readiness(self) -> Readiness:
        return self._process.readiness()

    def finish_transfers(self) -> None:
        self._process.finish_transfers()

    def _saved(self) -> Any:
        return self._process.saved()

    def restore(self, plain: Any) -> None:
        self._process.restore(plain)

    def rule_state(self) -> RuleState:
        return self._process.rule_state()

    def diagnostics(self) -> ProcessDiagnostics:
        return self._process.diagnostics()

    def close(self) -> None:
        self._process.close()
