"""Real processes on this machine, over shared memory."""

import contextlib
import time
from typing import Any

import numpy as np
import psutil

from parsgd.backends.base import (
    Allocator,
    Backend,
    Session,
    arrays_of,
    require_saved,
    shared_variables,
)
from parsgd.backends.processes import pool
from parsgd.backends.processes.mailboxes import BUSY, Mailboxes
from parsgd.backends.processes.members import RoundMember, SampleMember
from parsgd.backends.snapshots import Snapshot, round_snapshot, sample_snapshot, unscaled
from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job, RuleState
from parsgd.engine.samples.coordination import queue_traffic
from parsgd.engine.samples.strategy import allocate_shared
from parsgd.engine.samples.task import LIMIT, NEXT
from parsgd.engine.strategy import Strategy
from parsgd.engine.updates.scale import reduce_divisor
from parsgd.errors import OptionError, flag
from parsgd.kernels.compiler import Array
from parsgd.kernels.locks import LINE
from parsgd.kernels.memory import aligned_zeros, shared_zeros
from parsgd.problem.gradients import ModelState
from parsgd.storage.plain import put_back
from parsgd.support import machine
from parsgd.support.arguments import argument


def _pin(name: str, given: object) -> None:
    if flag(name, given) and not hasattr(psutil.Process, "cpu_affinity"):
        raise OptionError("this system cannot pin processes to cores")


class Processes(Backend):
    """Worker processes over shared memory. A run that needs one process uses the caller's.

    `pin` gives each process a core of its own; leave it off if other programs are busy.

    Each worker is a fresh Python interpreter. Workers start at the first parallel run and are kept
    for later ones. They do not import your script, so it needs no `if __name__ == "__main__"`
    guard. `Processes.shutdown()` ends them before the program does. No process or shared memory
    outlives the parent, however it ends.

    By default there is one worker for each core that the affinity mask and the control group allow,
    up to `NUMBA_NUM_THREADS`. joblib sets that variable, so the jobs of a grid search share the
    cores. `OMP_NUM_THREADS` has no effect on the count, and `workers=` always wins. The memory
    checks count what all the processes of a control group use.

    Each run gives the workers your current import path, working folder and environment, and a copy
    of your own code with the globals that it uses. Workers import installed libraries themselves.
    They also import a package that holds something that cannot be copied, such as a lock, and so do
    not see values that your script assigned to its globals.

    Compiled kernels, your own too, and reference optima are cached in the folder
    `PARSGD_CACHE_DIR`, or by default in `~/.cache/parsgd`. The cache holds at most
    `PARSGD_CACHE_MB` megabytes, or 500 by default, and the entries that have gone unused for
    longest are deleted first. A damaged or outdated entry is compiled again. The folder is safe to
    delete, and must not be writable by other users. Without a writable cache, each process compiles
    for itself.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.Hogwild(), 2, epochs=1, backend=parsgd.Processes()).workers
        2
        >>> parsgd.Processes.shutdown()
    """

    pin: bool = argument(_pin, default=False)

    def default_workers(self, strategy: Strategy) -> int:
        return max(1, machine.default_cores() - strategy.has_server)

    def start_early(self, processes: int) -> None:
        if 1 < processes <= machine.usable_cores() + 1:  # more must first pass the check of memory
            pool.WorkerGroup(processes).close()

    def is_oversubscribed(self, processes: int) -> bool:
        return processes > 1 and processes > machine.usable_cores()

    def shares_memory(self, processes: int) -> bool:
        return processes > 1

    def check(self, job: Job) -> None:
        purpose = f"{job.processes} processes with {job.size:,} weights"
        if job.rule.remembers_rows:
            purpose += " and a slope for each row and class"
        needed = job.source.process_bytes * (job.processes - 1) + job.bytes_needed()
        machine.require_memory(needed, purpose)

    def open(self, job: Job, initial: Array) -> Session:
        return ProcessSession(job, initial, self.pin)

    @staticmethod
    def shutdown() -> None:
        """End the idle workers now, and not when the program ends."""
        pool.shutdown()


class ProcessSession(Session):
    def __init__(self, job: Job, initial: Array, pin: bool) -> None:
        super().__init__()
        self._job = job
        self._group: Any = None
        self._in_rounds = job.strategy.in_rounds
        self._divisors, self._in_common = [1.0], list[Array]()
        alone = job.processes == 1
        zeros: Any = aligned_zeros if alone else shared_zeros
        build: Any
        common: tuple[Any, Any]
        if self._in_rounds:
            # A row for each process, and one for the mean of the workers' weights.
            self._vectors = zeros((job.processes + 1, -(-job.size // 32) * 32), job.dtype)
            self._vectors[:, : job.size] = initial
            self._boxes = None if alone else Mailboxes.create(job, zeros)
            build, common = RoundMember, (self._vectors, self._boxes)
        else:
            self._variables = (
                job.variables(initial, zeros) if alone else shared_variables(job, initial)
            )
            self._shared = allocate_shared(job, self._variables, allocator := Allocator(zeros))
            self._in_common = arrays_of(self._variables) + allocator.arrays
            build, common = SampleMember, (self._variables, self._shared)
        arguments = (job, zeros(2 * LINE, np.int64), *common)

        # Compiling in the parent first reports errors early, and fills the cache that workers load.
        began = time.perf_counter()
        self._member = build(0, *arguments)
        if job.strategy.has_server:
            build(job.workers, *arguments).close()
        if not self._in_rounds:  # a checkpoint times this call, so it must be compiled by then
            self._shared.merged(self._variables.w)
        self.overheads["compile"] = time.perf_counter() - began
        self._watched = [psutil.Process()]
        if not alone:
            self._member.close()
            self._member = None
            self._start(build, arguments, pin)
        self._cpu_before = self.resources(0.0)["cpu_seconds"]

    def _start(self, build: Any, arguments: tuple[Any, ...], pin: bool) -> None:
        job, began = self._job, time.perf_counter()
        self._group = pool.WorkerGroup(job.processes)
        try:
            self._group.open(build, arguments)
            self._watched = []
            for pid, cores in zip(self._group.pids, _placement(job, pin), strict=True):
                with contextlib.suppress(psutil.Error):  # the next call detects a dead worker
                    self._watched.append(psutil.Process(pid))
                    if hasattr(psutil.Process, "cpu_affinity"):
                        self._watched[-1].cpu_affinity(cores)
        except BaseException:
            self._group.close()
            raise
        self.overheads["start"] = time.perf_counter() - began

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        if self._group:
            return self._group.call(method, *arguments)
        return [getattr(self._member, method)(*arguments)]

    def advance(self, mark: int, seeks: bool = False) -> None:
        job = self._job
        if self._in_rounds:
            if self._boxes:
                self._boxes.words[BUSY] = job.processes
            reports = self._call("advance", mark, seeks)
        else:
            self._variables.budget[LIMIT] = job.positions(mark)
            self._variables.running[0] = job.workers
            reports = self._call("advance", mark, self.samples, self._reduced_divisor())
        self._divisors = [report.progress.divisor for report in reports]
        self._count_stints([report.stint for report in reports])
        if self._in_rounds:
            self._count_rounds(job, [report.progress for report in reports])
        else:
            self.samples = self.computed = job.samples_in(self._variables.budget[NEXT])
            self.ended = self.left_early = self.samples < mark  # the loop has left rows unclaimed
            self.bytes, self.rounds = queue_traffic(self._shared)

    def _reduced_divisor(self) -> float:
        job, began = self._job, time.perf_counter()
        vectors = self._variables.w, *self._shared.copies()
        divisor = reduce_divisor(vectors, job.penalty.unpenalised, self._divisors[0])
        self.seconds += time.perf_counter() - began
        return divisor

    def snapshot(self) -> Snapshot:
        job = self._job
        if self._in_rounds:
            with unscaled(job, self._vectors, self._divisors):
                return round_snapshot(
                    job.without(self.absent), self._vectors, self._merge_for_checkpoint
                )
        return sample_snapshot(job, self._variables.w, self._shared, self._divisors[0])

    def _merge_for_checkpoint(self) -> float:
        began, stopped = zip(*self._call("merge_for_checkpoint", self.absent), strict=True)
        return max(stopped) - min(began)

    def can_be_saved(self) -> bool:
        if not self._in_rounds:  # every worker has left its loop
            return True
        if not self._are_ready(self._job, found := self._call("readiness")):
            return False
        if self._boxes and any(own.is_transferring for own in found):
            self._boxes.words[BUSY], began = self._job.processes, time.perf_counter()
            self._call("finish_transfers")
            self.seconds += time.perf_counter() - began
        return True

    def saved(self) -> dict[str, Any]:
        own = {"divisors": list(map(float, self._divisors))}
        processes = require_saved(self._call("saved"))
        return super().saved() | own | {"in common": self._in_common, "processes": processes}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._divisors = saved["divisors"]
        put_back(self._in_common, saved["in common"])
        if self._group:
            self._group.call_each("restore", [(own,) for own in saved["processes"]])
        else:
            self._member.restore(*saved["processes"])

    def rule_state(self) -> RuleState:
        """Where workers each have a state of their own, their mean."""
        job = self._job
        if not self._in_rounds:
            slots = self._shared.merged_slots(self._variables.slots)
            return RuleState(slots, job.resumed.updates + job.positions(self.samples))
        found = self._call("rule_state")
        each, updates = zip(*(found[rank] for rank in job.appliers), strict=True)
        return RuleState(np.mean(each, 0), max(updates))

    def model_states(self, job: Job) -> list[ModelState]:
        return self._call("model_state")

    def diagnostics(self) -> list[ProcessDiagnostics]:
        return self._with_idle(self._call("diagnostics"))

    def resources(self, cpu_before: float | None = None) -> dict[str, float]:
        cpu, memory = 0.0, 0
        for process in self._watched:
            with contextlib.suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:2])
                memory = max(memory, process.memory_info().rss)
        cpu -= self._cpu_before if cpu_before is None else cpu_before
        return {"cpu_seconds": cpu, "resident_bytes": memory}

    def close(self) -> None:
        if self._member:
            self._member.close()
        # Drop the shared memory first, so that closing the group tells the workers to unmap it.
        self.__dict__.update(
            dict.fromkeys(("_member", "_variables", "_shared", "_vectors", "_boxes", "_in_common"))
        )
        if self._group:
            self._group.close()


def _placement(job: Job, pin: bool) -> list[list[int]]:
    cores = machine.allowed_cores()
    if job.strategy.has_server and 1 < len(cores) < job.processes:
        # Every update passes through the server, so it must not queue for a core.
        return [cores[1:]] * job.workers + [cores[:1]]
    return [[cores[rank % len(cores)]] if pin else cores for rank in range(job.processes)]
