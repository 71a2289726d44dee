"""Interleaves the coroutines of a round-based strategy in virtual time."""

import functools
import heapq
import itertools
import operator
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

import numpy as np

from parsgd.backends.base import Session, Snapshot, round_snapshot, unscaled
from parsgd.backends.simulator.costs import Costs
from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import (
    AT_MERGE,
    DONE,
    PAUSED,
    Communicator,
    mail_from,
    suspend,
)
from parsgd.engine.rounds.process import Process, mean_of_workers
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.reduction import add_share

_QUEUED = "queued"  # the process has an entry in the event queue


class _Arriving(NamedTuple):
    """A message whose first byte has reached its receiver."""

    transfer: float
    sender: int
    payload: bytes


class VirtualCommunicator(Communicator):
    is_virtual = True

    def __init__(self, world: "RoundSession", rank: int) -> None:
        super().__init__()
        self.world, self.rank = world, rank
        self.clock = self.inbound_free = 0.0
        self.wakes_on_mail = False
        self.ticket = -1  # identifies the only wake-up event that may resume this process
        self.rng = np.random.default_rng([world.job.seed, rank, 1])

    def _duration(self, rows: int, batch: int) -> float:
        jobs = -(-rows // batch)
        time_factor = self.world.costs.job_times.total(self.rng, jobs) / jobs
        return rows * self.world.row_seconds[self.rank] * time_factor

    def spend_on_rows(self, rows: int, batch: int) -> None:
        if rows:
            self.clock += self._duration(rows, batch)

    async def until_mail(self, rows: int) -> AsyncIterator[int]:
        if rows == 0:
            return
        await self._catch_up()
        if self.inbox:
            return
        began, duration = self.clock, self._duration(rows, rows)
        self.world.wake(self, began + duration)
        self.wakes_on_mail = True
        await suspend(_QUEUED)
        if self.clock < began + duration:
            rows = min(rows - 1, int(rows * (self.clock - began) / duration))
        yield rows

    def spend_on_arithmetic(self, numbers: float) -> None:
        self.clock += numbers * self.world.costs.arithmetic
        self.merging += numbers * self.world.costs.arithmetic

    async def spend_on_update(self) -> None:
        self.clock += self.world.costs.serve

    async def _catch_up(self) -> None:
        """Suspend until all events up to this process's virtual time have been handled."""
        if self.world.events and self.world.events[0][0] <= self.clock:
            self.world.wake(self, self.clock)
            await suspend(_QUEUED)

    async def send(self, to: int, payload: bytes, size: int) -> None:
        await self._catch_up()
        network, receiver = self.world.costs.network, self.world.comms[to]
        latency, byte = network.link(self.rank, to)
        transfer = size * byte
        if network.is_uniform:  # messages then reach the receiver in the order of their sending
            receiver.take_in(self.clock + latency, transfer, (self.rank, payload))
        else:
            self.world.post(self.clock + latency, receiver, _Arriving(transfer, self.rank, payload))
        self.clock += transfer
        self.merging += transfer

    def take_in(self, first_byte: float, transfer: float, message: tuple[int, bytes]) -> None:
        """Messages are received one at a time."""
        self.inbound_free = max(first_byte, self.inbound_free) + transfer
        self.world.post(self.inbound_free, self, message)

    async def wait_for_mail(self, source: int | None) -> None:
        began, self.wakes_on_mail = self.clock, True
        await suspend(mail_from(source))
        self.waiting += self.clock - began

    async def all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> None:
        self.world.join_merge(self, array, weight, mean, size)
        await suspend(AT_MERGE)

    async def all_gather(
        self, rank: int, workers: int, payload: bytes, size: int, combine: Callable[[Any], Any]
    ) -> Any:
        outcome = self.world.join_gather(self, payload, size, combine)
        await suspend("waits for the other workers to gather or broadcast")
        return outcome[0]


class RoundSession(Session):
    def __init__(self, job: Job, initial: Array, costs: Costs) -> None:
        super().__init__()
        self.job, self.costs = job, costs
        self.row_seconds = (costs.read + costs.write).tolist()
        self.events: list[tuple[float, int, VirtualCommunicator, Any]] = []
        self.comms = [VirtualCommunicator(self, rank) for rank in range(job.processes)]
        self._tickets, self._merging = itertools.count(), dict[int, tuple[Array, float, int]]()
        self._gathering, self._outcome = dict[int, tuple[bytes, int]](), list[Any]()
        self._events_run, self._row_effort = 0, 2e-9 * (job.work_per_row + 20)
        # A row for each process, and one for the mean of the workers' weights.
        self._vectors = np.tile(initial, (job.processes + 1, 1))
        self._processes = [
            Process(job, comm.rank, job.variables(own, np.zeros)._replace(w=own), comm)
            for comm, own in zip(self.comms, self._vectors, strict=False)
        ]

    def wake(self, comm: VirtualCommunicator, time: float) -> None:
        comm.ticket = self.post(time, comm, None)

    def post(self, time: float, comm: VirtualCommunicator, message: Any) -> int:
        heapq.heappush(self.events, (time, ticket := next(self._tickets), comm, message))
        return ticket

    def join_merge(
        self, comm: VirtualCommunicator, array: Array, weight: float, mean: bool, size: int
    ) -> None:
        self._merging[comm.rank] = array, weight, size
        workers = self.job.workers
        if len(self._merging) < workers:
            return
        joined = [self._merging.pop(rank) for rank in range(workers)]
        arrays, weights, sizes = zip(*joined, strict=True)
        if len({(each.size, each.dtype) for each in arrays}) > 1:
            raise OptionError("workers must average or sum arrays of one size and type")
        totals, whole = np.zeros(array.size), functools.reduce(operator.add, weights)
        for each, share in zip(arrays, weights, strict=True):
            if mean:
                share = share / whole if whole > 0 else 1 / workers
            add_share(totals, share, each)
        merged = totals.astype(array.dtype)
        for each in arrays:
            each[:] = merged
        self._release_workers(self.costs.network.all_reduce(workers, max(sizes)))

    def join_gather(
        self, comm: VirtualCommunicator, payload: bytes, size: int, combine: Callable[[Any], Any]
    ) -> list[Any]:
        """Return a list that holds the outcome once all have joined. It is worked out only once."""
        self._gathering[comm.rank], outcome = (payload, size), self._outcome
        if len(self._gathering) == self.job.workers:
            payloads, sizes = zip(*map(self._gathering.pop, range(self.job.workers)), strict=True)
            outcome.append(combine(payloads))
            self._outcome = []
            self._release_workers(self.costs.network.all_gather(sizes))
        return outcome

    def _release_workers(self, cost: float) -> None:
        workers = self.comms[: self.job.workers]
        last = max(comm.clock for comm in workers)
        for peer in workers:
            peer.waiting += last - peer.clock
            peer.merging += cost
            self.wake(peer, last + cost)

    def advance(self, mark: int) -> None:
        job, served = self.job, self.job.strategy.has_server
        for comm, process in zip(self.comms, self._processes, strict=True):
            # Resume it before any other event, so that pausing does not change the order.
            if process.state == PAUSED:
                comm.ticket = -next(self._tickets) - 1
                heapq.heappush(self.events, (-1.0, comm.ticket, comm, None))
        while self.events:
            time, ticket, comm, message = heapq.heappop(self.events)
            if isinstance(message, _Arriving):
                comm.take_in(time, message.transfer, (message.sender, message.payload))
                continue
            if message:
                comm.inbox.append(message)
            if not (comm.wakes_on_mail if message else ticket == comm.ticket):
                continue
            comm.clock, comm.wakes_on_mail, comm.ticket = max(comm.clock, time), False, -1
            (process := self._processes[comm.rank]).resume(mark)
            self._events_run += 1
            if served and process.state == PAUSED:
                break  # pending events stay queued for the next call
        self._count_rounds(job, [process.progress() for process in self._processes])
        self.seconds = self.comms[-1].clock if served else max(comm.clock for comm in self.comms)
        self.effort = self.computed * self._row_effort + self._events_run * (2e-5 + job.size * 1e-9)

    def snapshot(self) -> Snapshot:
        job, vectors = self.job, self._vectors

        def merge() -> float:
            mean_of_workers(job, vectors, 0, job.size, vectors[-1])
            network = self.costs.network.among(job.evaluated)
            return network.all_reduce(len(job.evaluated), vectors[0].nbytes)

        with unscaled(job, vectors, [own.progress().divisor for own in self._processes]):
            return round_snapshot(job, vectors, merge)

    def diagnostics(self) -> list[ProcessDiagnostics]:
        diagnostics = [process.diagnostics() for process in self._processes]
        for found, comm, process in zip(diagnostics, self.comms, self._processes, strict=True):
            if process.state == DONE:
                found.waiting += max(0.0, self.seconds - comm.clock)
        return diagnostics

    def close(self) -> None:
        for process in self._processes:
            process.close()
        self.comms, self.events = [], []  # break the reference cycles through this session
