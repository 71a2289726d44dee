"""Messages and all-reduce operations over MPI.

A checkpoint can be taken only when every rank is idle and no message is in transit. Mattern's
termination detection finds that moment: idle ranks repeatedly sum their counts of sent and received
messages, and each such sum is called a wave. The run is quiescent when two successive waves give
the same totals and every message sent has been received.

A collective that was started goes on in a second thread while the rank computes, since MPI
moves data only within its calls. It may also go on during a pause, which is off the clock. That
time is then `owed`, unless later computing would have hidden it.
"""

import dataclasses
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.backends.mpi import pieces
from parsgd.backends.mpi.group import Group, back_off, duplicate, wait
from parsgd.engine.rounds.communicator import (
    AT_MERGE,
    Communicator,
    Found,
    Mail,
    Transfer,
    mail_from,
    suspend,
)
from parsgd.kernels.compiler import Array
from parsgd.tracing.spans import BARRIER, MERGE, MESSAGE, SEND

_SENT, _RECEIVED, _JOINED, _MERGED = range(4)
# Tags. A message is sent whole, or as its length and then its pieces.
_WHOLE, _LENGTH, _PIECE = range(3)
_WAVE_DELAY_SECONDS = 1e-3  # most waits end sooner, and need no wave
_NONE = 2**62
_POLLING_SECONDS = 2e-4  # of the second thread


@dataclasses.dataclass(eq=False)
class _InFlight:
    """An all-reduce that was started. Times are real."""

    requests: list[Any]
    contribution: Array  # MPI writes into it for as long as the requests last
    ended: float | None = None  # when it was first seen to be complete
    paused: float = 0.0  # the seconds of all pauses since it began


class MPICommunicator(Communicator):
    def __init__(self, group: Group, workers: int) -> None:
        super().__init__()
        self._mpi, self._workers = group.mpi, workers
        self._mail, self._waves = duplicate(group.comm), duplicate(group.comm)
        self._merges = group.comm.Split(int(group.rank >= workers), group.rank)
        self._overlapped = duplicate(self._merges)
        self._in_flight: list[_InFlight] = []
        # The all-reduces that this rank has started, and the number of the one that it waits for.
        self._marks = np.array([0 if group.rank < workers else _NONE, _NONE], np.int64)
        self._least_marks = self._marks.copy()
        self._has_threads = self._mpi.Query_thread() >= self._mpi.THREAD_SERIALIZED
        self.owed = 0.0
        self._counts, self._totals = np.zeros(4, np.int64), np.zeros(4, np.int64)
        self._sending: list[Any] = []
        self._wave: Any = None
        self._last_totals: list[int] | None = None
        self._status = self._mpi.Status()
        self.stopped_at = 0.0

    async def all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> None:
        if self._workers == 1:
            return
        began = time.perf_counter()
        merge, contribution = self._begin_all_reduce(self._merges, array, weight)
        self._counts[_JOINED] += 1
        self.sheet.book(MERGE, began, time.perf_counter())
        while not pieces.have_finished(merge):
            if not self._wait_for_event(merge):
                await suspend(AT_MERGE)
        self._counts[_MERGED] += 1
        began = time.perf_counter()
        np.divide(contribution[:-1], contribution[-1] if mean else 1, out=array)
        self.sheet.book(MERGE, began, time.perf_counter())

    def _begin_all_reduce(self, comm: Any, array: Array, weight: float) -> tuple[list[Any], Array]:
        # The weight is appended to the array, so that a mean takes one collective instead of two. A
        # weight of 0 becomes a tiny one, so that workers that all have no rows get a plain mean.
        weight, contribution = weight or 2.0**-40, np.empty(array.size + 1, array.dtype)
        np.multiply(array, weight, out=contribution[:-1])
        contribution[-1] = weight
        parts = pieces.cut(contribution)
        return [comm.Iallreduce(self._mpi.IN_PLACE, part) for part in parts], contribution

    def start_all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> Transfer:
        if self._workers == 1:
            return super().start_all_reduce(array, weight, mean, size)
        began, merged = time.perf_counter(), np.empty_like(array)
        begun = self._begin_all_reduce(self._overlapped, np.asarray(array).ravel(), weight)
        self._in_flight.append(flight := _InFlight(*begun))
        number = self._marks[0] = self._marks[0] + 1
        self.sheet.book(MERGE, began, time.perf_counter())

        async def complete() -> Array:
            self._marks[1] = number
            while not pieces.have_finished(flight.requests):
                if not self._wait_for_event(flight.requests):
                    await suspend(AT_MERGE)
            self._marks[1], now = _NONE, time.perf_counter()
            self._in_flight.remove(flight)
            self.owed += max(0.0, (flight.ended or now) + flight.paused - now)
            total, flat = flight.contribution, np.asarray(merged).ravel()
            np.divide(total[:-1], total[-1] if mean else 1, out=flat)
            self.sheet.book(MERGE, now, time.perf_counter())
            return merged

        return self._start(complete)

    def note_pause(self, seconds: float) -> None:
        for flight in self._in_flight:
            flight.paused += seconds

    def compute(self, work: Callable[..., Found], *arguments: Any) -> Found:
        if not (self._started and self._has_threads):
            return super().compute(work, *arguments)
        is_over = threading.Event()

        def keep_transfers_going() -> None:
            while not is_over.wait(_POLLING_SECONDS):
                self.poll()
                self._look_at_flights()

        (helper := threading.Thread(target=keep_transfers_going, daemon=True)).start()
        try:
            return super().compute(work, *arguments)
        finally:
            is_over.set()
            helper.join()

    def _look_at_flights(self) -> None:
        for flight in self._in_flight:
            if flight.ended is None and pieces.have_finished(flight.requests):
                flight.ended = time.perf_counter()

    def post(self, to: int, payload: bytes) -> None:
        began = time.perf_counter()
        self._counts[_SENT] += 1
        self._sending = [request for request in self._sending if not request.Test()]
        if len(payload) <= pieces.MOST_BYTES:
            self._sending.append(self._mail.Isend(payload, to, _WHOLE))
        else:
            self._sending.append(self._mail.Isend(len(payload).to_bytes(8), to, _LENGTH))
            for piece in pieces.cut(np.frombuffer(payload, np.uint8)):
                self._sending.append(self._mail.Isend(piece, to, _PIECE))
        self.sheet.book(SEND, began, time.perf_counter())

    def poll(self) -> None:
        while self._collect():
            pass

    def _collect(self) -> bool:
        message = self._mail.Improbe(status=self._status)
        if message is None:
            return False
        sender, payload = self._status.source, bytearray(self._status.count)
        wait(message.Irecv(payload))
        if self._status.tag == _LENGTH:
            payload = bytearray(int.from_bytes(payload))
            for piece in pieces.cut(np.frombuffer(payload, np.uint8)):
                wait(self._mail.Irecv(piece, sender, _PIECE))
        self.inbox.append(Mail(sender, payload))  # type: ignore[arg-type]
        self._counts[_RECEIVED] += 1
        return True

    async def wait_for_mail(self, source: int | None) -> None:
        if not self._wait_for_event(None):
            await suspend(mail_from(source))

    def settle(self) -> None:
        while self._wait_for_event(None):
            pass

    def _wait_for_event(self, merge: list[Any] | None) -> bool:
        """Wait until a message arrives or `merge` completes, and return True.

        Return False instead if all ranks are idle.
        """
        since = self.stopped_at = time.perf_counter()
        while not (merge and pieces.have_finished(merge)) and not self._collect():
            if time.perf_counter() - since > _WAVE_DELAY_SECONDS and self._is_quiescent():
                return False
            self._look_at_flights()
            back_off(since)
        self.sheet.book(BARRIER if merge else MESSAGE, since, time.perf_counter())
        return True

    def _is_quiescent(self) -> bool:
        if self._wave is None:
            self._totals[:], self._least_marks[:] = self._counts, self._marks
            self._wave = [
                self._waves.Iallreduce(self._mpi.IN_PLACE, self._totals),
                self._waves.Iallreduce(self._mpi.IN_PLACE, self._least_marks, self._mpi.MIN),
            ]
        if not pieces.have_finished(self._wave):
            return False
        totals, self._wave = [*self._totals.tolist(), *self._least_marks.tolist()], None
        sent, received, joined, merged, started_by_all, awaited = totals
        no_merge_due = merged % self._workers == 0 and joined - merged < self._workers
        no_merge_due &= awaited > started_by_all
        quiescent = totals == self._last_totals and sent == received and no_merge_due
        self._last_totals = None if quiescent else totals
        return quiescent

    def close(self) -> None:
        wait(*self._sending)
        # Nobody has waited for those that are left, and some may lack a rank for ever.
        unfinished = self._marks[0] - self._least_marks[0]
        for flight in self._in_flight[: len(self._in_flight) - unfinished]:
            wait(*flight.requests)
        for comm in (self._mail, self._waves, self._merges, self._overlapped):
            comm.Free()
