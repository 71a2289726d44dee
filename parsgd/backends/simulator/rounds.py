"""Interleaves the coroutines of a round-based strategy in virtual time."""

import heapq
from typing import Any

import numpy as np

from parsgd.backends.base import Session
from parsgd.backends.simulator.costs import Costs
from parsgd.backends.simulator.world import Transit, World
from parsgd.backends.snapshots import Snapshot, round_snapshot, unscaled
from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import DONE, HALTED, PAUSED
from parsgd.engine.rounds.process import Process, mean_of_workers
from parsgd.kernels.compiler import Array
from parsgd.tracing.spans import joined

_AT_ONCE = -1.0  # before any other event, so that a pause does not change their order


class RoundSession(Session):
    def __init__(self, job: Job, initial: Array, costs: Costs) -> None:
        super().__init__()
        self.job, self.costs = job, costs
        self._world = World(job, costs)
        self.comms = self._world.comms
        self._events_run, self._row_effort = 0, 2e-9 * (job.work_per_row + 20)
        # A row for each process, and one for the mean of the workers' weights.
        self._vectors = np.tile(initial, (job.processes + 1, 1))
        self._processes = [
            Process(job, comm.rank, job.variables(own, np.zeros)._replace(w=own), comm)
            for comm, own in zip(self.comms, self._vectors, strict=False)
        ]

    def advance(self, mark: int, seeks: bool = False) -> None:
        job, world, served = self.job, self._world, self.job.strategy.has_server
        for comm, process in zip(self.comms, self._processes, strict=True):
            if process.state in (PAUSED, HALTED):
                world.wake(comm, _AT_ONCE)
        while world.events:
            time, ticket, rank, message = heapq.heappop(world.events)
            comm = self.comms[rank]
            if isinstance(message, Transit):
                world.pass_on(time, message)
                continue
            if message:
                comm.inbox.append(message)
            if not (comm.wakes_on_mail if message else ticket == comm.ticket):
                continue
            comm.wake_up(time)
            (process := self._processes[rank]).resume(mark, seeks)
            self._events_run += time != _AT_ONCE
            if served and process.state in (PAUSED, HALTED):
                break  # pending events stay queued for the next call
        self._count_rounds(job, [process.progress() for process in self._processes])
        self._keep(joined([notes for own in self._processes if (notes := own.take_notes())]))
        self.seconds = self.comms[-1].clock if served else max(comm.clock for comm in self.comms)
        self.effort = self.computed * self._row_effort + self._events_run * (2e-5 + job.size * 1e-9)

    def snapshot(self) -> Snapshot:
        job, vectors = self.job.without(self.absent), self._vectors

        def merge() -> float:
            mean_of_workers(job, vectors, 0, job.size, vectors[-1])
            network = self.costs.network.among(job.evaluated)
            return network.all_reduce(len(job.evaluated), vectors[0].nbytes)

        with unscaled(job, vectors, [own.progress().divisor for own in self._processes]):
            return round_snapshot(job, vectors, merge)

    def can_be_saved(self) -> bool:
        return self._are_ready(self.job, [process.readiness() for process in self._processes])

    def saved(self) -> dict[str, Any]:
        processes = [process.saved() for process in self._processes]
        own = {"world": self._world.saved(), "events run": self._events_run}
        return super().saved() | own | {"processes": processes}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._events_run = saved["events run"]
        self._world.restore(saved["world"])
        for process, own in zip(self._processes, saved["processes"], strict=True):
            process.restore(own)

    def diagnostics(self) -> list[ProcessDiagnostics]:
        diagnostics = [process.diagnostics() for process in self._processes]
        for found, comm, process in zip(diagnostics, self.comms, self._processes, strict=True):
            found.lost_writes = None
            if process.state == DONE:  # a client may have heard of the end only after it
                found.waiting = max(0.0, found.waiting + self.seconds - comm.clock)
        return diagnostics

    def close(self) -> None:
        for process in self._processes:
            process.close()
        self.comms.clear()  # this breaks the reference cycles through the world
