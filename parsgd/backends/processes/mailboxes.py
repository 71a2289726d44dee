"""Messages and all-reduce operations between processes, through shared memory.

The BUSY counter is the number of running processes plus the number of events that no process has
picked up yet. An event is a message, or the release of a worker from a merge. When the counter
reaches 0, nothing more can happen, and a checkpoint can be taken.
"""

from typing import NamedTuple

import numpy as np

from parsgd.engine.job import Job
from parsgd.kernels.compiler import Array, inline, kernel, u64
from parsgd.kernels.intrinsics import fetch_add, load_acquire, nanoseconds, store_release
from parsgd.kernels.locks import LINE, Zeros, back_off, barrier
from parsgd.kernels.reduction import weighted_sum

# Places among the `words`. Those from STARTED on belong to `started_merges.py`.
BUSY, _ARRIVED, MERGES, STARTED, COMPLETED, CLAIMED, ADDED = range(0, 7 * LINE, LINE)
_TO, _SERIAL, LENGTH, LAST = range(4)
NOTHING, RELEASED, SETTLED, MISMATCH = -1, -2, -3, -4
SLOTS = 2  # per sender, so that it can fill one slot while the other is being read
_LARGEST_PART = 1 << 20


class Mailboxes(NamedTuple):
    words: Array
    barrier: Array
    headers: Array
    payloads: Array
    stage: Array  # a row for each worker, and one for the result
    merge_info: Array  # each worker's weight in a merge, and its `signature`

    @classmethod
    def create(cls, job: Job, zeros: Zeros) -> "Mailboxes":
        gradient = 8 * (2 * job.size + 1)
        largest = gradient if job.plan.exchanges_gradients else job.size * job.dtype.itemsize
        slots = SLOTS * job.processes
        return cls(
            zeros(7 * LINE, np.int64),
            zeros(2 * LINE, np.int64),
            zeros((slots, LINE), np.int64),
            zeros((slots, min(gradient + 4096, _LARGEST_PART)), np.uint8),
            zeros((job.workers + 1, (largest // 4096 + 2) * 4096), np.uint8),
            zeros((2, job.workers), np.float64),
        )


@kernel
def find_mail(headers: Array, rank: int, after: int) -> int:
    """Return a slot that holds a message for `rank`, or NOTHING.

    The search starts at the sender that follows `after`, so that no sender is starved.
    """
    senders = headers.shape[0] // SLOTS
    for turn in range(senders):
        a = (after + 1 + turn) % senders * SLOTS
        for slot, other in ((a, a + 1), (a + 1, a)):
            if load_acquire(headers[slot], _TO) == rank + 1:
                older = load_acquire(headers[other], _TO) == rank + 1
                return other if older and headers[other, _SERIAL] < headers[slot, _SERIAL] else slot
    return NOTHING


@kernel
def idle(words: Array, headers: Array, rank: int, after: int, word: int, merges: int) -> int:
    """Wait for a message or a release from a merge, or until every process is idle.

    The release has come once `words[word]` exceeds `merges`. With `merges` below 0, none is due.

    The process subtracts itself from BUSY while it waits. It does not add itself back on waking,
    because the event that wakes it was already counted, and that count now stands for the process.
    """
    fetch_add(words, BUSY, -1)
    tries = 0
    while True:
        if merges >= 0 and load_acquire(words, word) > merges:
            return RELEASED
        slot = find_mail(headers, rank, after)
        if slot >= 0:
            return slot
        if load_acquire(words, BUSY) == 0:
            return SETTLED
        tries = back_off(tries)


@kernel
def _arrive(words: Array, workers: int) -> bool:
    """Arrive at a merge. The last worker to arrive releases the others, and gets True."""
    if fetch_add(words, _ARRIVED, 1) < workers - 1:
        return False
    store_release(words, _ARRIVED, 0)
    fetch_add(words, BUSY, workers - 1)
    fetch_add(words, MERGES, 1)
    return True


@inline
def signature(array: Array, mean: bool) -> int:
    """What must be the same for all workers of a merge."""
    return 2 * array.size * array.itemsize + mean


@inline
def add_slice(
    boxes: Mailboxes, stage: Array, tile: Array, size: int, number: int, mean: bool
) -> None:
    """Merge one of as many slices as there are workers into the last row of the stage."""
    workers = len(stage) - 1
    # The slices are whole cache lines, so that no two workers write the same one.
    share = -(-size // (workers * LINE)) * LINE
    first, last = min(size, number * share), min(size, (number + 1) * share)
    weighted_sum(stage, boxes.merge_info[0], mean, first, last, tile, stage[workers])


@kernel
def all_reduce(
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
    that is RELEASED, the caller deals with the event and calls again.
    """
    workers, waited, is_last = len(stage) - 1, 0, False
    if not has_arrived:
        for j in range(u64(array.size)):
            stage[rank, j] = array[j]
        boxes.merge_info[0, rank], boxes.merge_info[1, rank] = weight, signature(array, mean)
        is_last = _arrive(boxes.words, workers)
    if not is_last:
        began = nanoseconds()
        event = idle(boxes.words, boxes.headers, rank, rank, MERGES, merges)
        waited = nanoseconds() - began
        if event != RELEASED:
            return event, waited
    if boxes.merge_info[1, 0] != signature(array, mean):
        return MISMATCH, waited
    add_slice(boxes, stage, tile, array.size, rank, mean)
    barrier(boxes.barrier, workers)
    for j in range(u64(array.size)):
        array[j] = stage[workers, j]
    return RELEASED, waited


@kernel
def free_slot_or_mail(headers: Array, rank: int, waits: bool) -> int:
    tries = 0
    while True:
        for slot in range(SLOTS * rank, SLOTS * rank + SLOTS):
            if load_acquire(headers[slot], _TO) == 0:
                return slot
        # Stop to receive, or two processes with full outboxes could wait for each other.
        if not waits or find_mail(headers, rank, 0) >= 0:
            return NOTHING
        tries = back_off(tries)


@kernel
def set_receiver(words: Array, header: Array, to: int, busy_change: int) -> None:
    fetch_add(words, BUSY, busy_change)
    store_release(header, _TO, to + 1)
