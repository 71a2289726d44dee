"""Messages and all-reduce operations between processes, through shared memory.

The BUSY counter is the number of running processes plus the number of events that no process has
picked up yet. An event is a message, or the release of a worker from a merge. When the counter
reaches 0, nothing more can happen, and a checkpoint can be taken.
"""

import time
from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import AT_MERGE, Communicator, mail_from, suspend
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, bound, kernel, u64
from parsgd.kernels.intrinsics import fetch_add, load_acquire, nanoseconds, store_release
from parsgd.kernels.locks import LINE, Zeros, back_off, barrier
from parsgd.kernels.reduction import TILE, weighted_sum

BUSY, _ARRIVED, _MERGES = 0, LINE, 2 * LINE
_TO, _SERIAL, _LENGTH, _LAST = range(4)
_NOTHING, _RELEASED, _SETTLED, _MISMATCH = -1, -2, -3, -4
_SLOTS = 2  # per sender, so that it can fill one slot while the other is being read
_LARGEST_PART = 1 << 20


class Mailboxes(NamedTuple):
    words: Array
    barrier: Array
    headers: Array
    payloads: Array
    stage: Array  # a row for each worker, and one for the result
    merge_info: Array  # each worker's weight in a merge, and its array's length

    @classmethod
    def create(cls, job: Job, zeros: Zeros) -> "Mailboxes":
        gradient = 8 * (2 * job.size + 1)
        largest = gradient if job.plan.exchanges_gradients else job.size * job.dtype.itemsize
        slots = _SLOTS * job.processes
        return cls(
            zeros(3 * LINE, np.int64),
            zeros(2 * LINE, np.int64),
            zeros((slots, LINE), np.int64),
            zeros((slots, min(gradient + 4096, _LARGEST_PART)), np.uint8),
            zeros((job.workers + 1, (largest // 4096 + 2) * 4096), np.uint8),
            zeros((2, job.workers), np.float64),
        )


@kernel
def _find(headers: Array, rank: int, after: int) -> int:
    """Return a slot that holds a message for `rank`, or _NOTHING.

    The search starts at the sender that follows `after`, so that no sender is starved.
    """
    senders = headers.shape[0] // _SLOTS
    for turn in range(senders):
        a = (after + 1 + turn) % senders * _SLOTS
        for slot, other in ((a, a + 1), (a + 1, a)):
            if load_acquire(headers[slot], _TO) == rank + 1:
                older = load_acquire(headers[other], _TO) == rank + 1
                return other if older and headers[other, _SERIAL] < headers[slot, _SERIAL] else slot
    return _NOTHING


@kernel
def _idle(words: Array, headers: Array, rank: int, after: int, merges: int) -> int:
    """Wait for a message or a release from a merge, or until every process is idle.

    The process subtracts itself from BUSY while it waits. It does not add itself back on waking,
    because the event that wakes it was already counted, and that count now stands for the process.
    """
    fetch_add(words, BUSY, -1)
    tries = 0
    while True:
        if merges >= 0 and load_acquire(words, _MERGES) > merges:
            return _RELEASED
        slot = _find(headers, rank, after)
        if slot >= 0:
            return slot
        if load_acquire(words, BUSY) == 0:
            return _SETTLED
        tries = back_off(tries)


@kernel
def _arrive(words: Array, workers: int) -> bool:
    """Arrive at a merge. The last worker to arrive releases the others, and gets True."""
    if fetch_add(words, _ARRIVED, 1) < workers - 1:
        return False
    store_release(words, _ARRIVED, 0)
    fetch_add(words, BUSY, workers - 1)
    fetch_add(words, _MERGES, 1)
    return True


@kernel
def _all_reduce(
    boxes: Mailboxes,
    stage: Array,
    tile: Array,
    rank: int,
    array: Array,
    weight: float,
    mean: bool,
    merges: int,
    has_arrived: bool,
) -> tuple[int, int]:
    """A whole merge, in which each worker adds up one slice of all the arrays.

    Returns the event that ended the wait for the others, and the nanoseconds of that wait. Unless
    that is _RELEASED, the caller deals with the event and calls again.
    """
    workers, waited, is_last = len(stage) - 1, 0, False
    if not has_arrived:
        for j in range(u64(array.size)):
            stage[rank, j] = array[j]
        boxes.merge_info[0, rank], boxes.merge_info[1, rank] = weight, array.size * array.itemsize
        is_last = _arrive(boxes.words, workers)
    if not is_last:
        began = nanoseconds()
        event = _idle(boxes.words, boxes.headers, rank, rank, merges)
        waited = nanoseconds() - began
        if event != _RELEASED:
            return event, waited
    if boxes.merge_info[1, 0] != array.size * array.itemsize:
        return _MISMATCH, waited
    # The slices are whole cache lines, so that no two workers write the same one.
    share = -(-array.size // (workers * LINE)) * LINE
    first, last = min(array.size, rank * share), min(array.size, (rank + 1) * share)
    weighted_sum(stage, boxes.merge_info[0], mean, first, last, tile, stage[workers])
    barrier(boxes.barrier, workers)
    for j in range(u64(array.size)):
        array[j] = stage[workers, j]
    return _RELEASED, waited


@kernel
def _free_slot_or_mail(headers: Array, rank: int) -> int:
    tries = 0
    while True:
        for slot in range(_SLOTS * rank, _SLOTS * rank + _SLOTS):
            if load_acquire(headers[slot], _TO) == 0:
                return slot
        # Stop to receive, or two processes with full outboxes could wait for each other.
        if _find(headers, rank, 0) >= 0:
            return _NOTHING
        tries = back_off(tries)


@kernel
def _set_receiver(words: Array, header: Array, to: int, busy_change: int) -> None:
    fetch_add(words, BUSY, busy_change)
    store_release(header, _TO, to + 1)


class SharedMemoryCommunicator(Communicator):
    def __init__(self, boxes: Mailboxes, rank: int) -> None:
        super().__init__()
        self._boxes, self._rank = boxes, rank
        self._merges = self._serial = self._last_sender = 0
        self._parts: dict[int, list[bytes]] = {}
        self._all_reduces: dict[Any, Any] = {}
        self.stopped_at = 0.0
        self._precompile()

    def _precompile(self) -> None:
        """Compile the kernels before timing starts, on throwaway arrays."""
        words, headers = np.zeros(3 * LINE, np.int64), np.zeros((_SLOTS, LINE), np.int64)
        bound(_idle, words, headers, 0, 0, 0)
        _find(headers, 0, 0)
        _set_receiver(words, headers[_free_slot_or_mail(headers, 0)], 0, 0)
        for dtype in np.dtype(np.float32), np.dtype(np.float64):
            stage, later = self._boxes.stage.view(dtype), (np.zeros(0, dtype), 1.0, True, 0, True)
            merge = bound(_all_reduce, self._boxes, stage, np.empty(TILE), self._rank, later=later)
            self._all_reduces[dtype] = merge, stage.shape[1]

    async def all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> None:
        merge, room = self._all_reduces[array.dtype]
        for first in range(0, array.size or 1, room):
            part, event = array if array.size <= room else array[first : first + room], _NOTHING
            while event != _RELEASED:
                began = time.perf_counter()
                event, waited = merge(part, weight, mean, self._merges, event != _NOTHING)
                ended = time.perf_counter()
                self.stopped_at = ended - waited / 1e9
                self.merging += self.stopped_at - began
                if event == _MISMATCH:
                    raise OptionError("workers must average or sum arrays of one size and type")
                if event == _SETTLED:  # the session itself counts the wait before a checkpoint
                    await suspend(AT_MERGE)
                else:
                    self.waiting += waited / 1e9
                if event >= 0:
                    self._collect(event, 0)
            self._merges += 1

    async def send(self, to: int, payload: bytes, size: int) -> None:
        boxes, began = self._boxes, time.perf_counter()
        content, capacity = np.frombuffer(payload, np.uint8), boxes.payloads.shape[1]
        for first in range(0, content.size, capacity):
            while (slot := _free_slot_or_mail(boxes.headers, self._rank)) < 0:
                self.poll()
            part = content[first : first + capacity]
            boxes.payloads[slot, : part.size] = part
            self._serial += 1
            boxes.headers[slot, 1:4] = self._serial, part.size, first + capacity >= content.size
            _set_receiver(boxes.words, boxes.headers[slot], to, 1)
        self.merging += time.perf_counter() - began

    async def wait_for_mail(self, source: int | None) -> None:
        if self._wait_for_mail() == _SETTLED:
            await suspend(mail_from(source))

    def poll(self) -> None:
        while (slot := _find(self._boxes.headers, self._rank, self._last_sender)) >= 0:
            self._collect(slot, -1)

    def settle(self) -> None:
        while self._wait_for_mail() != _SETTLED:
            pass

    def _wait_for_mail(self) -> int:
        self.stopped_at = time.perf_counter()
        event = _idle(self._boxes.words, self._boxes.headers, self._rank, self._last_sender, -1)
        if event != _SETTLED:  # the session itself counts the wait before a checkpoint
            self.waiting += time.perf_counter() - self.stopped_at
        if event >= 0:
            self._collect(event, 0)
        return event

    def _collect(self, slot: int, busy_change: int) -> None:
        header = self._boxes.headers[slot]
        sender = self._last_sender = slot // _SLOTS
        part = self._boxes.payloads[slot, : header[_LENGTH]].tobytes()
        self._parts.setdefault(sender, []).append(part)
        if header[_LAST]:
            self.inbox.append((sender, b"".join(self._parts.pop(sender))))
        _set_receiver(self._boxes.words, header, -1, busy_change)
