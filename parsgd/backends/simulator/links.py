"""A network whose links differ, as between data centres.

The algorithms are those of `collectives.py`, but here each is played out message by message, so
that it pays for just the links that it uses. It runs with the workers in the order of their ranks,
and in an order that keeps near ones together.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array

Step = tuple[Array, Array, Any]  # messages that go at once: their senders, receivers and bytes


class Links:
    """Entry (i, j) is for a message from process i to process j."""

    is_uniform = False

    def __init__(self, latency: Array, byte: Array) -> None:
        self._latency, self._byte = latency, byte
        self.all_reduce = functools.cache(self._all_reduce)

    def link(self, sender: int, receiver: int) -> tuple[float, float]:
        return float(self._latency[sender, receiver]), float(self._byte[sender, receiver])

    def among(self, ranks: Sequence[int]) -> "Links":
        return Links(self._latency[np.ix_(ranks, ranks)], self._byte[np.ix_(ranks, ranks)])

    def _all_reduce(self, workers: int, size: float) -> float:
        equal = np.full(workers, float(size))
        algorithms = _pairing(workers, size, False), _pairing(workers, size, True)
        ring = _ring(equal / workers, 2 * (workers - 1))
        return self._quickest(workers, size, [*algorithms, ring, _bruck(equal)])

    def all_gather(self, sizes: Sequence[int]) -> float:
        workers, given = len(sizes), np.array(sizes, float)
        return min(
            self._seconds(order, steps)
            for order in self._orders(workers, given.mean())
            for steps in (_bruck(given[order]), _ring(given[order], workers - 1))
        )

    def _quickest(self, workers: int, size: float, algorithms: list[Iterator[Step]]) -> float:
        orders = self._orders(workers, size)
        return min(
            self._seconds(order, steps) for steps in map(list, algorithms) for order in orders
        )

    def _orders(self, workers: int, size: float) -> list[Array]:
        cost = (self._latency + size * self._byte)[:workers, :workers]
        cost, chain = cost + cost.T, [0]
        for _ in range(workers - 1):
            cost[:, chain[-1]] = np.inf
            chain.append(int(cost[chain[-1]].argmin()))
        return [np.arange(workers), np.array(chain)]

    def _seconds(self, order: Array, steps: Any) -> float:
        """Each worker goes on when it has sent its own message, and has the one that it needs."""
        clocks = np.zeros(len(self._latency))
        for senders, receivers, size in steps:
            link = order[senders], order[receivers]
            clocks[link[0]] += size * self._byte[link]
            arrivals = clocks[link[0]] + self._latency[link]
            clocks[link[1]] = np.maximum(clocks[link[1]], arrivals)
        return float(clocks.max())


def _pairing(workers: int, size: float, halves: bool) -> Iterator[Step]:
    """Recursive doubling, or halving and then doubling."""
    levels = list(range(workers.bit_length() - 1))
    paired, others = np.arange(1 << len(levels)), np.arange(1 << len(levels), workers)
    yield others, others - paired.size, size
    for level in levels + levels[::-1] if halves else levels:
        yield paired, paired ^ (1 << level), size / (2 << level) if halves else size
    yield others - paired.size, others, size


def _ring(sizes: Array, steps: int) -> Iterator[Step]:
    ranks = np.arange(sizes.size)
    for step in range(steps):
        yield ranks, (ranks + 1) % sizes.size, np.roll(sizes, step)


def _bruck(sizes: Array) -> Iterator[Step]:
    workers, ranks = sizes.size, np.arange(sizes.size)
    before = np.cumsum(np.concatenate([[0], sizes, sizes]))
    for level in range((workers - 1).bit_length()):
        count = min(1 << level, workers - (1 << level))
        yield ranks, (ranks - (1 << level)) % workers, before[ranks + count] - before[ranks]
