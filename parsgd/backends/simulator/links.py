"""A network whose links differ, as between data centres.

The algorithms are those of `collectives.py`, but here each is played out message by message, so
that it pays for just the links that it uses. No algorithm's messages depend on the links' costs.
That is why a slower link can never make a collective quicker.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from parsgd.backends.simulator.collectives import Network, levels_of
from parsgd.kernels.compiler import Array

Step = tuple[Array, Array, Any]  # messages that go at once: their senders, receivers and bytes


class Links:
    """Entry (i, j) is for a message from process i to process j."""

    def __init__(self, latency: Array, byte: Array) -> None:
        self._latency, self._byte = latency, byte
        self.all_reduce = functools.cache(self._all_reduce)

    def link(self, sender: int, receiver: int) -> tuple[float, float]:
        return float(self._latency[sender, receiver]), float(self._byte[sender, receiver])

    def card_byte(self, sender: int, receiver: int) -> float:
        return 0.0

    def among(self, ranks: Sequence[int]) -> "Links":
        return Links(self._latency[np.ix_(ranks, ranks)], self._byte[np.ix_(ranks, ranks)])

    def _all_reduce(self, workers: int, size: float) -> float:
        if workers == 1:
            return 0.0
        equal = np.full(workers, float(size))
        quickest = min(
            self._played(_pairing(workers, size, False)),
            self._played(_pairing(workers, size, True)),
            self._played(_ring(equal / workers, 2 * (workers - 1))),
            self._played(_bruck(equal)),
            self._direct(equal),
            2 * self._direct(equal / workers),  # each adds up a part, and hands that round
        )
        best, worst = self._extremes(workers)
        return min(max(quickest, best.all_reduce(workers, size)), worst.all_reduce(workers, size))

    def all_gather(self, sizes: Sequence[int]) -> float:
        if (workers := len(sizes)) == 1:
            return 0.0
        given = np.array(sizes, float)
        quickest = min(
            self._played(_bruck(given)),
            self._played(_ring(given, workers - 1)),
            self._direct(given),
        )
        best, worst = self._extremes(workers)
        return min(max(quickest, best.all_gather(sizes)), worst.all_gather(sizes))

    def _between(self, workers: int) -> tuple[Array, Array]:
        """For each worker, the costs of its links to the others."""
        others = ~np.eye(workers, dtype=bool)
        latency, byte = self._latency[:workers, :workers], self._byte[:workers, :workers]
        return latency[others].reshape(workers, -1), byte[others].reshape(workers, -1)

    def _extremes(self, workers: int) -> tuple[Network, Network]:
        """A collective lies between those of networks with only the best and the worst links."""
        latency, byte = self._between(workers)
        best = Network(float(latency.min()), float(byte.min()))
        return best, Network(float(latency.max()), float(byte.max()))

    def _direct(self, sizes: Array) -> float:
        """Each sends straight to all others, so the order of their ranks does not matter.

        It is charged a tree's steps, of which only one is over the longest link.
        """
        workers = sizes.size
        latency = self._between(workers)[0]
        transfers = sizes[:, None] * self._byte[:workers, :workers] * (1 - np.eye(workers))
        busiest = max(transfers.sum(0).max(), transfers.sum(1).max())
        return float(latency.max() + (levels_of(workers) - 1) * latency.min() + busiest)

    def _played(self, steps: Iterable[Step]) -> float:
        """Each worker goes on when it has sent its own message, and has the one that it needs."""
        clocks = np.zeros(len(self._latency))
        for senders, receivers, size in steps:
            clocks[senders] += size * self._byte[senders, receivers]
            arrivals = clocks[senders] + self._latency[senders, receivers]
            clocks[receivers] = np.maximum(clocks[receivers], arrivals)
        return float(clocks.max())


def links_of(latency: Any, byte: Any, size: int, processes: int) -> Network | Links:
    """From costs that are numbers, or matrices of this size."""
    latency, byte = (np.array(np.broadcast_to(x, (size, size)), float) for x in (latency, byte))
    for costs in latency, byte:
        # A server with no row of its own stands beside worker 0, and has its best link to it.
        np.fill_diagonal(costs, costs[0, 1:].min() if size > 1 else 0.0)
    places = np.ix_(*[np.arange(processes) % size] * 2)
    latency, byte = latency[places], byte[places]
    if np.ptp(latency) == np.ptp(byte) == 0:
        return Network(float(latency[0, 0]), float(byte[0, 0]))
    return Links(latency, byte)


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
