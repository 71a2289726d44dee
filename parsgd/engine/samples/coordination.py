"""Counters, barriers and queues for per-sample strategies. The lock is in `kernels/locks.py`.

A strategy creates them in `share`, and uses them in its kernel. They work on real processes and
in the simulator alike.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.samples.task import Task, Visit
from parsgd.errors import whole_number
from parsgd.kernels.compiler import Array, Index, methods, u64
from parsgd.kernels.intrinsics import compare_and_swap, fetch_add, load_acquire, store_release
from parsgd.kernels.locks import FOR_BARRIER, LINE, NOTHING, Ring, Zeros

_ROW, _POSITION, _STEP, _STAMP = range(1, 5)  # in a message's header
_HEADER_BYTES = 8 * len(Visit._fields)
_BYTES = LINE + 1  # among a ring's counters, on the line that only the server writes


@methods
class Counter(NamedTuple):
    """An integer that workers change atomically. It starts at 0.

    `Counter.create(zeros, count)` makes several, and `at(i)` picks one. The example drops any
    update that more than `limit` others have overtaken.

    Example:
        >>> @parsgd.kernel
        ... def drop_stale_updates(task, version, limit):
        ...     while task.claim():
        ...         for k in range(task.claimed()):
        ...             read_at = version.get(task)
        ...             visit = task.read(k)
        ...             if version.get(task) - read_at <= limit:
        ...                 task.write(visit)
        ...                 version.add(task, 1)
        >>> class DropStale(parsgd.SampleStrategy):
        ...     limit: int = 8
        ...
        ...     def share(self, job, variables, zeros):
        ...         return parsgd.Counter.create(zeros)
        ...
        ...     def work(self, task, shared):
        ...         drop_stale_updates(task, shared, self.limit)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> uneven = parsgd.Simulator("exponential", write_seconds=0)
        >>> parsgd.run(problem, DropStale(), 16, 5, backend=uneven, diagnose=True).staleness.size
        9
    """

    words: Array

    @classmethod
    def create(cls, zeros: Zeros, count: int = 1) -> "Counter":
        """Allocate a counter. With `count`, allocate so many, and choose among them with `at`."""
        return cls(zeros(whole_number("count", count) * LINE, np.int64))

    def at(self, i: Index) -> "Counter":
        return Counter(self.words[np.int64(i) * LINE :])

    def get(self, task: Task) -> Index:
        task.probe.touch(self.words, 0)
        return load_acquire(self.words, 0)

    def set(self, task: Task, value: Index) -> None:
        task.probe.touch(self.words, 0)
        store_release(self.words, 0, value)

    def add(self, task: Task, amount: Index) -> Index:
        """Add `amount`, and return the value before."""
        task.probe.touch(self.words, 0)
        return fetch_add(self.words, 0, amount)

    def compare_and_swap(self, task: Task, expected: Index, value: Index) -> bool:
        """Store `value` if the counter holds `expected`, and return whether it did."""
        task.probe.touch(self.words, 0)
        return compare_and_swap(self.words, 0, expected, value)


@methods
class Barrier(NamedTuple):
    """Holds each worker until all have arrived. Workers that have left their loop do not count.

    Example:
        >>> @parsgd.kernel
        ... def in_step(task, barrier):
        ...     while task.claim():
        ...         for k in range(task.claimed()):
        ...             task.write(task.read(k))
        ...         barrier.wait(task)
        >>> class InStep(parsgd.SampleStrategy):
        ...     def share(self, job, variables, zeros):
        ...         return parsgd.Barrier.create(zeros)
        ...
        ...     def work(self, task, shared):
        ...         in_step(task, shared)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, InStep(), workers=2, epochs=20).objective
        0.48
    """

    words: Array  # the number that have arrived and, one cache line later, the generation

    @classmethod
    def create(cls, zeros: Zeros) -> "Barrier":
        return cls(zeros(2 * LINE, np.int64))

    def wait(self, task: Task) -> None:
        probe, words = task.probe, self.words
        if task.running() == 0:  # this call only compiles the kernel
            return
        probe.touch(words, 0)
        since, tries, generation = probe.now(), 0, load_acquire(words, LINE)
        fetch_add(words, 0, 1)
        while load_acquire(words, LINE) == generation:
            arrived = load_acquire(words, 0)
            if arrived >= task.running() and compare_and_swap(words, 0, arrived, 0):
                store_release(words, LINE, generation + 1)
            else:
                tries = probe.wait(FOR_BARRIER, tries, words, LINE, NOTHING, generation + 1)
        probe.waited(since, FOR_BARRIER)


@methods
class Queue(NamedTuple):
    """Carries updates from the workers to the strategy's `serve`, in the order of reservation.

    Example:
        >>> @parsgd.kernel
        ... def send(task, queue):
        ...     while task.claim():
        ...         for k in range(task.claimed()):
        ...             ticket = queue.reserve(task)  # waits while the queue is full
        ...             queue.put(task, ticket, task.read(k))
        >>> @parsgd.kernel
        ... def receive(task, queue):
        ...     while queue.wait(task):  # False once the workers have returned and it is empty
        ...         task.write(queue.get(task))
        ...         queue.done(task)
        >>> class OneWriter(parsgd.SampleStrategy):
        ...     def share(self, job, variables, zeros):
        ...         return parsgd.Queue.create(zeros, job, size=4)
        ...
        ...     def work(self, task, shared):
        ...         send(task, shared)
        ...
        ...     def serve(self, task, shared):
        ...         receive(task, shared)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> uneven = parsgd.Simulator("exponential", write_seconds=0)
        >>> parsgd.run(problem, OneWriter(), 16, 5, backend=uneven, diagnose=True).staleness.size
        4
    """

    ring: Ring

    @classmethod
    def create(cls, zeros: Zeros, job: Job, size: int) -> "Queue":
        """Allocate a queue with room for `size` updates between `reserve` and `done`."""
        size = whole_number("size", size, most=1 << 20)
        return cls(Ring.create(zeros, size, job.scratch_size, job.dtype))

    def message_bytes(self, task: Task) -> Index:
        numbers = task.unit.length(task.scratch) - task.unit.marks()
        return _HEADER_BYTES + numbers * task.scratch.itemsize

    def reserve(self, task: Task) -> Index:
        """Wait until there is room, and return a ticket, which must then be given to `put`."""
        return self.ring.reserve(task.probe)

    def put(self, task: Task, ticket: Index, visit: Visit) -> None:
        """Send the update that `task.read` has just computed."""
        slot = self.ring.slot(ticket)
        header, payload = self.ring.headers[slot], self.ring.payloads[slot]
        header[_ROW], header[_POSITION], header[_STAMP] = visit.row, visit.position, visit.stamp
        header[_STEP] = np.float64(visit.step).view(np.int64)
        for k in range(u64(task.unit.length(task.scratch))):
            payload[k] = task.scratch[k]
        task.probe.sent(header, self.message_bytes(task))
        self.ring.publish(ticket)

    def wait(self, task: Task) -> bool:
        """Wait for an update. False means that the workers have left and the queue is empty."""
        task.probe.at_top()
        return self.ring.wait_for(self.ring.freed(), task.probe)

    def get(self, task: Task) -> Visit:
        """Take the oldest update, for which `wait` has returned True, for `task.write`."""
        ring, ticket = self.ring, self.ring.freed()
        header, payload = ring.headers[ring.slot(ticket)], ring.payloads[ring.slot(ticket)]
        task.probe.received(header)
        if ring.is_published(ticket + 1):
            upcoming = ring.headers[ring.slot(ticket + 1)][_ROW]
            task.unit.fetch_data(task, upcoming, upcoming)
        task.scratch[0] = payload[0]
        for k in range(u64(1), u64(task.unit.length(task.scratch))):
            task.scratch[k] = payload[k]
        step = np.int64(header[_STEP]).view(np.float64)
        return Visit(header[_ROW], header[_POSITION], step, header[_STAMP])

    def done(self, task: Task) -> None:
        """Give the place of the oldest update back to the workers."""
        self.ring.counters[_BYTES] += self.message_bytes(task)
        self.ring.free(self.ring.freed())
        task.probe.finished_message()


def queue_traffic(shared: Any) -> tuple[int, int]:
    """The bytes and the messages that have passed through the queues within `shared`."""
    counters = [queue.ring.counters for queue in queues_in(shared)]
    return sum(int(own[_BYTES]) for own in counters), sum(int(own[LINE]) for own in counters)


def queues_in(shared: Any) -> Iterator[Queue]:
    if isinstance(shared, Queue):
        yield shared
    elif isinstance(shared, tuple | list):
        for part in shared:
            yield from queues_in(part)
    elif isinstance(shared, dict):
        yield from queues_in(list(shared.values()))
    elif hasattr(shared, "__dict__"):
        yield from queues_in(vars(shared))
