"""Locks, barriers and a bounded queue over words of shared memory.

If a process dies while it holds a lock, the others spin. The parent takes no locks, so it notices
and kills them all. If the parent dies, a watchdog thread in each worker ends that worker.

Each operation tells the worker's `Timekeeper` what it does. On real processes those calls compile
to nothing, or to a pause in a spin loop. In the simulator they are where workers take turns.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from parsgd.errors import whole_number
from parsgd.kernels.compiler import Array, Index, Real, inline, kernel, methods, u64
from parsgd.kernels.intrinsics import (
    compare_and_swap,
    exchange,
    fetch_add,
    load_acquire,
    nanoseconds,
    nap,
    spin_hint,
    store_release,
    yield_core,
)

# Words this far apart are on different cache lines, even on CPUs that fetch lines in pairs.
LINE = 16

Zeros = Callable[..., Array]  # np.zeros, or its equivalent in shared memory


@inline
def back_off(tries: Index) -> Index:
    """Wait a moment: spin at first, then give the core to whoever we are waiting for."""
    if tries < 48:
        spin_hint()
    elif tries < 20_000:
        yield_core()
    else:
        nap()
    return tries + 1


@inline
def atomic_add(array: Array, j: Index, amount: Real) -> None:
    seen = load_acquire(array, j)
    while not compare_and_swap(array, j, seen, seen + amount):
        seen = load_acquire(array, j)


@kernel
def burn(duration: Index) -> None:
    """Keep the core busy for `duration` nanoseconds."""
    end = nanoseconds() + duration
    while nanoseconds() < end:
        pass


# What a worker can wait for. The last two also end when other workers leave their loop.
FOR_LOCK, FOR_ROOM, FOR_CHANGE, FOR_MESSAGE, FOR_BARRIER = range(5)
NOTHING = -1  # in place of an index in `Timekeeper.wait`, this stands for the number 0


class Timekeeper(Protocol):
    """What locks and queues need from a worker. `engine/samples/probe.py` describes the methods."""

    @property
    def running(self) -> Array: ...
    def now(self) -> Index: ...
    def waited(self, since: Index, reason: int) -> None: ...
    def merged(self, since: Index) -> None: ...
    def take_turn(self) -> None: ...
    def touch(self, words: Array, i: Index) -> None: ...
    def acquired(self, words: Array) -> None: ...
    def combined(self, first: Index, last: Index) -> None: ...
    def wait(
        self, reason: int, tries: Index, words: Array, plus: Index, minus: Index, least: Index
    ) -> Index: ...


@methods
class Lock(NamedTuple):
    """A spin lock. Create it in `SampleStrategy.share`, and use it in the strategy's kernel.

    `Lock.create(zeros, count)` makes several, and `at(i)` picks one.

    Example:
        >>> @parsgd.kernel
        ... def write_under(task, lock):
        ...     while task.claim():
        ...         for k in range(task.claimed()):
        ...             visit = task.read(k)
        ...             lock.acquire(task)
        ...             task.write(visit)
        ...             lock.release()
        >>> class MyLocked(parsgd.SampleStrategy):
        ...     def share(self, job, variables, zeros):
        ...         return parsgd.Lock.create(zeros)
        ...
        ...     def work(self, task, shared):
        ...         write_under(task, shared)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, MyLocked(), workers=2, epochs=20).objective
        0.48
    """

    word: Array

    @classmethod
    def create(cls, zeros: Zeros, count: int = 1) -> "Lock":
        """Allocate a lock. With `count`, allocate so many, and choose among them with `at`."""
        return cls(zeros(whole_number("count", count) * LINE, np.int64))

    def at(self, i: Index) -> "Lock":
        return Lock(self.word[np.int64(i) * LINE :])

    def acquire(self, task: Any) -> None:
        """Wait for the lock, and take it."""
        self.take(task.probe)

    def take(self, keeper: Timekeeper) -> None:
        keeper.take_turn()
        if exchange(self.word, 0, 1) != 0:
            since, tries = keeper.now(), 0
            # Spin on a plain read, so that waiters do not take the cache line from the holder.
            while load_acquire(self.word, 0) != 0 or exchange(self.word, 0, 1) != 0:
                tries = keeper.wait(FOR_LOCK, tries, self.word, NOTHING, 0, 0)
            keeper.waited(since, FOR_LOCK)
        keeper.acquired(self.word)

    def release(self) -> None:
        store_release(self.word, 0, 0)


@methods
class Ring(NamedTuple):
    """A queue for many senders and one receiver, who reads slots in order of reservation."""

    counters: Array  # the number of tickets reserved and, one cache line later, the number freed
    headers: Array  # per slot: its ticket + 1 once filled, then the sender's own words
    payloads: Array
    depth: int  # the most tickets that may be reserved and not yet freed

    @classmethod
    def create(cls, zeros: Zeros, depth: int, width: int, dtype: np.dtype) -> "Ring":
        # Header and payload are views of one row, so that a small message is one cache line.
        header = 6
        words = -(-(header * 8 + width * dtype.itemsize) // (LINE * 8)) * LINE
        # A power of two, so that finding a slot takes no division.
        rows = zeros((1 << (depth - 1).bit_length(), words), np.int64)
        return cls(zeros(2 * LINE, np.int64), rows, rows[:, header:].view(dtype)[:, :width], depth)

    def slot(self, ticket: Index) -> Index:
        return u64(ticket) & u64(self.headers.shape[0] - 1)

    def reserve(self, keeper: Timekeeper) -> Index:
        """Wait for a free slot, and reserve it by taking the next ticket.

        The wait comes first, because a sender that waited while holding a ticket would block the
        rest.
        """
        keeper.touch(self.counters, 0)
        since, tries = keeper.now(), 0
        while True:
            ticket = load_acquire(self.counters, 0)
            if ticket - self.freed() >= self.depth:
                tries = keeper.wait(FOR_ROOM, tries, self.counters, LINE, 0, 1 - self.depth)
            elif compare_and_swap(self.counters, 0, ticket, ticket + 1):
                if tries:
                    keeper.waited(since, FOR_ROOM)
                return ticket

    def publish(self, ticket: Index) -> None:
        store_release(self.headers[self.slot(ticket)], 0, ticket + 1)

    def is_published(self, ticket: Index) -> bool:
        return load_acquire(self.headers[self.slot(ticket)], 0) == ticket + 1

    def wait_for(self, ticket: Index, keeper: Timekeeper) -> bool:
        """Wait for a ticket's message. False means that every sender has left without it."""
        keeper.take_turn()
        since, tries, header = keeper.now(), 0, self.headers[self.slot(ticket)]
        while not self.is_published(ticket) and load_acquire(keeper.running, 0) > 0:
            tries = keeper.wait(FOR_MESSAGE, tries, header, 0, NOTHING, ticket + 1)
        if tries:
            keeper.waited(since, FOR_MESSAGE)
        return self.is_published(ticket)

    def free(self, ticket: Index) -> None:
        store_release(self.counters, LINE, ticket + 1)

    def freed(self) -> Index:
        return load_acquire(self.counters, LINE)


@kernel
def barrier(words: Array, parties: int) -> None:
    """A reusable barrier over 2 * LINE words."""
    generation = load_acquire(words, LINE)
    if fetch_add(words, 0, 1) == parties - 1:
        store_release(words, 0, 0)
        store_release(words, LINE, generation + 1)
        return
    tries = 0
    while load_acquire(words, LINE) == generation:
        tries = back_off(tries)


@kernel
def count_down(words: Array) -> None:
    fetch_add(words, 0, -1)
