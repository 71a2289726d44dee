"""An all-reduce that a worker starts, and finishes later, through the stage of the mailboxes.

Starting puts the worker's array on the stage. Whoever comes to finish adds up the slices that are
left, so no worker waits for another that has started and is now computing. Each worker has at most
one merge on the stage, and so its row and the result's are free when it starts the next.

All counts only grow. `words[STARTED]` has the arrivals in its low bits, and in its high bits the
workers that wait for the last arrival. Only for those is the release an event; see `mailboxes.py`.
"""

from parsgd.backends.processes.mailboxes import (
    ADDED,
    BUSY,
    CLAIMED,
    COMPLETED,
    MISMATCH,
    RELEASED,
    STARTED,
    Mailboxes,
    add_slice,
    idle,
    signature,
)
from parsgd.kernels.compiler import Array, inline, kernel, u64
from parsgd.kernels.intrinsics import compare_and_swap, fetch_add, load_acquire, nanoseconds
from parsgd.kernels.locks import back_off

_WAITER = 1 << 48


@kernel
def start(
    boxes: Mailboxes, stage: Array, rank: int, array: Array, weight: float, mean: bool, number: int
) -> None:
    """`number` counts the merges that were started before this one."""
    for j in range(u64(array.size)):
        stage[rank, j] = array[j]
    boxes.merge_info[0, rank], boxes.merge_info[1, rank] = weight, signature(array, mean)
    waiters, arrived = divmod(fetch_add(boxes.words, STARTED, 1) + 1, _WAITER)
    if arrived == (len(stage) - 1) * (number + 1):
        fetch_add(boxes.words, STARTED, -waiters * _WAITER)
        fetch_add(boxes.words, BUSY, waiters)
        fetch_add(boxes.words, COMPLETED, 1)


@inline
def _join_waiters(words: Array, everyone: int) -> bool:
    """Returns False instead if all have arrived."""
    while True:
        seen = load_acquire(words, STARTED)
        if seen % _WAITER >= everyone:
            return False
        if compare_and_swap(words, STARTED, seen, seen + _WAITER):
            return True


@kernel
def finish(
    boxes: Mailboxes,
    stage: Array,
    tile: Array,
    rank: int,
    out: Array,
    mean: bool,
    number: int,
    is_waiting: bool,
) -> tuple[int, int]:
    """Returns what `all_reduce` does. Until the event is RELEASED, call it with `is_waiting`."""
    words, workers, waited = boxes.words, len(stage) - 1, 0
    everyone = workers * (number + 1)
    if is_waiting or _join_waiters(words, everyone):
        began = nanoseconds()
        event = idle(words, boxes.headers, rank, rank, COMPLETED, number)
        waited = nanoseconds() - began
        if event != RELEASED:
            return event, waited
    while True:
        claimed = load_acquire(words, CLAIMED)
        if claimed >= everyone:
            break
        if compare_and_swap(words, CLAIMED, claimed, claimed + 1):
            if boxes.merge_info[1, claimed % workers] != signature(out, mean):
                return MISMATCH, waited
            add_slice(boxes, stage, tile, out.size, claimed % workers, mean)
            fetch_add(words, ADDED, 1)
    tries = 0
    while load_acquire(words, ADDED) < everyone:
        tries = back_off(tries)
    for j in range(u64(out.size)):
        out[j] = stage[workers, j]
    return RELEASED, waited
