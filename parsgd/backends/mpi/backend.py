"""Round-based strategies on MPI. Every rank runs the same program, and gets the same result."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.backends.base import Backend, Session, Stint, require_saved, saved_or_refusal
from parsgd.backends.mpi.agreement import require_same
from parsgd.backends.mpi.communicator import MPICommunicator
from parsgd.backends.mpi.group import Group, world
from parsgd.backends.snapshots import MergeCost, Snapshot
from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import DONE, HALTED, PAUSED
from parsgd.engine.rounds.process import Process
from parsgd.engine.strategy import Strategy
from parsgd.engine.updates.scale import divide
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import aligned_zeros
from parsgd.problem.gradients import ModelState
from parsgd.support import machine
from parsgd.tracing.spans import MERGING, MESSAGE, WAITING


class MPI(Backend):
    """One worker for each rank of `mpiexec`. A server takes the rank after the workers'.

    `result.resources` has the `bytes_sent`, and the `communication_seconds` that a worker spent on
    waiting and merging, on average. Whatever is over 1 GiB travels in pieces, since many MPI
    libraries count in 32 bits. A collective that is awaited later is kept going by a second thread,
    which needs a library with thread support. After `MPI.Finalize()`, results, `is_reporter()` and
    the other back ends still work. A run on `MPI()`, or any use of rows that are spread over the
    ranks, raises an `OptionError`.

    With `load(path, backend=MPI())`, each rank streams one piece of a LIBSVM file, and sends each
    row to the rank that owns it. Numbering, labels, scaling, the automatic step and the objective
    are computed over all ranks. The labels are read as float64.

    - A different seed or number of workers needs different shards, so the file is read again.
    - Rows cannot be dealt afresh in each epoch, so some strategies meet a known limit, and say so.
    - A single compressed file is read by rank 0 alone, which sends the rows to the others. Under a
      serial strategy, rank 0 holds all the rows.
    - Every rank holds the whole test file. Other formats, `holdout`, and a `Problem` made from
      arrays also put all rows on every rank; `load` tells you when it does this.

    Before training, the ranks compare their problem, strategy, worker count, options, seed and
    initial weights, and an `OptionError` names the first difference. The usual cause is a shuffle
    or split without a seed. Callbacks may differ.

    If a rank exits, the others fail at their next `load`, `run` or `compare`, and name it. A rank
    that exits before its first such call is noticed only if the launcher supports
    `MPI_Publish_name`, as MPICH's does. A launcher from another MPI than mpi4py's would start
    separate jobs of one rank, so that is an error too.

    An error that occurs on every rank, such as a bad option, is raised on all of them. An error
    that occurs on only some ranks, such as a bad line in the data or an exception in your strategy,
    is printed once and aborts the job within a few seconds. `mpiexec` ends the job if a rank is
    killed. A study's finished runs stay on disk. After an abort or a kill, MPICH can leave behind a
    file of a few megabytes, `/dev/shm/mpich_shm_*`. Delete it once the job has ended.

    Ctrl-C or SIGTERM during training stops all the ranks together and keeps the work, whether it
    reaches one rank, all of them, or MPICH's `mpiexec`. Before training, or when it comes a second
    time, it aborts the job. On the command line, the other ranks wait until rank 0 has saved.

    Example:
        >>> backend = parsgd.MPI()  # start the script with mpiexec
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> result = parsgd.run(problem, parsgd.Synchronous(), epochs=5, backend=backend)
        >>> if backend.is_reporter():  # every rank has the same result
        ...     print(result.objective)
        0.40
    """

    def default_workers(self, strategy: Strategy) -> int:
        return max(1, world().size - strategy.has_server)

    def is_oversubscribed(self, processes: int) -> bool:
        group = world()
        here = group.hosts[:processes].count(group.hosts[group.rank])
        # mpiexec may have bound each rank to one core, so count the cores that they have in all.
        masks = group.gather(machine.allowed_cores())
        near = [
            set(masks[r]) for r, host in enumerate(group.hosts) if host == group.hosts[group.rank]
        ]
        return any(group.gather(here > len(set().union(*near))))

    def ranks(self) -> Group:
        return world()

    def is_reporter(self) -> bool:
        return world().rank == 0

    def from_reporter(self, thing: Any) -> Any:
        with self.guard():
            return world().gather(thing if self.is_reporter() else None)[0]

    def require_same(self, facts: Callable[[], dict[str, Any]]) -> None:
        if world().size > 1:
            require_same(world(), facts())

    def guard(self) -> contextlib.AbstractContextManager[None]:
        return world().guard()

    def check(self, job: Job) -> None:
        if not job.strategy.in_rounds:
            raise OptionError(
                f"{job.strategy!r} needs one shared vector, which MPI ranks do not have; "
                "use ParameterServer for asynchronous updates, or Synchronous"
            )
        if job.processes > world().size:
            server = " and a server" if job.strategy.has_server else ""
            raise OptionError(
                f"{job.workers} workers{server} need {job.processes} ranks, and there are "
                f"{world().size}; start with mpiexec -n {job.processes}"
            )

    def open(self, job: Job, initial: Array) -> Session:
        group = world()
        self.require_same(lambda: {"initial weights": initial})
        # The ranks on one host draw on the same memory, and none of them has taken its part yet.
        share = group.hosts[: job.processes].count(group.hosts[group.rank]) / job.processes
        machine.require_memory(job.bytes_needed() * share, f"{job.size:,} weights")
        group.reduce(0)
        return _Session(job, initial, group)


class _Session(Session):
    def __init__(self, job: Job, initial: Array, group: Group) -> None:
        super().__init__()
        self._job, self._group = job, group
        self._comm = MPICommunicator(group, job.workers)
        self._process: Process | None = None  # spare ranks only join the collectives
        self._quiescent = True
        began = time.perf_counter()
        if group.rank < job.processes:
            variables = job.variables(initial, aligned_zeros)
            self._process = Process(job, group.rank, variables, self._comm)
        self.overheads["compile"] = self.agree(time.perf_counter() - began)

    def agree(self, value: Any) -> Any:
        return type(value)(self._group.reduce(float(value), "MAX"))

    def total(self, array: Array) -> Array:
        return self._group.reduce(array)

    def advance(self, mark: int, seeks: bool = False) -> None:
        job, comm, self._quiescent = self._job, self._comm, False
        # Two barriers, because a rank that fell asleep in the first would otherwise start late.
        self._group.reduce(self._group.reduce(0))
        began = time.perf_counter()
        comm.note_pause(began - comm.stopped_at)
        if process := self._process:
            process.resume(mark, seeks)
        if process is None or process.state in (PAUSED, HALTED, DONE):
            comm.settle()
        stopped, comm.owed = comm.stopped_at + comm.owed, 0.0
        comm.sheet.book(MESSAGE, comm.stopped_at, stopped)
        # The ranks' clocks differ, so each counts from the barrier.
        notes = process.take_notes() if process else None
        stint = Stint(0.0, stopped - began, notes and notes.later_by(-began))
        own = stint, process and process.progress()
        stints, progress = zip(*self._group.gather(own)[: job.processes], strict=True)
        self._quiescent = True
        self._count_stints(stints)
        self._count_rounds(job, progress)

    def snapshot(self) -> Snapshot:
        job, group = self._job.without(self.absent), self._group
        zeros, is_worker = np.zeros(job.size, job.dtype), group.rank in job.evaluated
        own = zeros
        if process := self._process:
            own = process.weights.copy()
            divide([own], job.penalty.unpenalised, process.progress().divisor)

        def weights_of(rank: int) -> Array:
            return group.reduce(own if group.rank == rank else zeros)

        # Differences from the first worker are summed, so that equal vectors give exactly 0.
        first = weights_of(job.evaluated[0])
        change = own - first if is_worker else zeros
        mean_change = group.reduce(change.astype(float)) / len(job.evaluated)
        distance = float(np.sum((change - mean_change) ** 2)) if is_worker else 0.0
        disagreement = group.reduce(distance) / len(job.evaluated)
        if job.evaluates_server:
            return Snapshot(weights_of(job.workers), disagreement)
        if disagreement == 0:
            return Snapshot(first)
        share = job.share_of_mean(group.rank) / sum(map(job.share_of_mean, job.evaluated))
        began = time.perf_counter()
        mean = first + group.reduce(change * share)
        seconds = self.agree(time.perf_counter() - began)
        return Snapshot(mean, disagreement, MergeCost.of_all_reduce(job, seconds))

    def can_be_saved(self) -> bool:
        job, process = self._job, self._process
        found = self._group.gather(process and process.readiness())[: job.processes]
        if not self._are_ready(job, found):
            return False
        if any(own.is_transferring for own in found):
            began = time.perf_counter()
            if process:
                process.finish_transfers()
            self.seconds += self.agree(time.perf_counter() - began)
        return True

    def saved(self) -> dict[str, Any]:
        own = self._process and saved_or_refusal(self._process.saved)
        require_saved(self._group.gather(own if isinstance(own, str) else None))
        found = self._group.pass_on({0: own})
        return super().saved() | {"processes": list(found.values())[: self._job.processes]}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        found = self._group.pass_on(dict(enumerate(saved.get("processes", ()))))
        if self._process:
            self._process.restore(found[0])

    def model_states(self, job: Job) -> list[ModelState]:
        return self._group.gather(job.source.state_of(self._group.rank))[: job.processes]

    def diagnostics(self) -> list[ProcessDiagnostics]:
        own = self._process and self._process.diagnostics()
        return self._with_idle(self._group.gather(own)[: self._job.processes])

    def resources(self) -> dict[str, float]:
        sheet, workers = self._comm.sheet, self._job.workers
        own = sheet.total(WAITING) + sheet.total(MERGING)
        each = self.idle + np.array(self._group.gather(own)[: self._job.processes])
        seconds = float(each[:workers].mean())
        return {"bytes_sent": self.bytes, "communication_seconds": seconds}

    def close(self) -> None:
        if self._process:
            self._process.close()
        if self._quiescent:
            self._comm.close()
