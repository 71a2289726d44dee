"""The time of a merge, a gather or a broadcast, by the best of the algorithms that libraries use.

A message of n bytes takes latency + n·byte. A worker can send one while it receives another. The
algorithms are those of Thakur, Rabenseifner and Gropp (2005), and a pipelined ring.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array


def levels_of(workers: int) -> int:
    """⌈log₂ P⌉"""
    return (workers - 1).bit_length()


class Network(NamedTuple):
    latency: float
    byte: float  # the inverse of the bandwidth

    def link(self, sender: int, receiver: int) -> tuple[float, float]:
        return self.latency, self.byte

    def card_byte(self, sender: int, receiver: int) -> float:
        """How long each byte of a message takes up the cards that its nodes share, if any."""
        return 0.0

    def among(self, ranks: Sequence[int]) -> "Network":
        return self

    def all_reduce(self, workers: int, size: float) -> float:
        """The time until every worker has the sum of all their arrays of `size` bytes."""
        latency, transfer = self.latency, size * self.byte
        # Doubling and halving pair the workers off, which takes a power of two. Each of the others
        # first hands its array to a partner, and at the end gets the sum back.
        levels = workers.bit_length() - 1
        paired = 1 << levels
        others = 0.0 if paired == workers else 2 * (latency + transfer)
        doubling = others + levels * (latency + transfer)
        halving_and_doubling = others + 2 * (levels * latency + (1 - 1 / paired) * transfer)
        ring = 2 * (workers - 1) * (latency + transfer / workers)
        gathering = levels_of(workers) * latency + (workers - 1) * transfer  # each adds them up
        return min(doubling, halving_and_doubling, ring, gathering)

    def all_gather(self, sizes: Sequence[int]) -> float:
        """The time until every worker has every message. In a broadcast, all but one are empty."""
        if len(sizes) == 1 or not self.byte or min(sizes) == max(sizes):
            # Bruck's algorithm then meets the lower bounds on both the steps and the bytes.
            return levels_of(len(sizes)) * self.latency + (len(sizes) - 1) * sizes[0] * self.byte
        given = np.array(sizes, float)
        return min(self._bruck(given), self._scatter_first(given), self._pipelined_ring(given))

    def _bruck(self, sizes: Array) -> float:
        """In each step a worker passes on all that it has. For a broadcast, it is a binary tree."""
        workers, seconds = sizes.size, 0.0
        before = np.cumsum(np.concatenate([[0], sizes, sizes]))
        for level in range(levels_of(workers)):
            count = min(1 << level, workers - (1 << level))
            longest = (before[count : count + workers] - before[:workers]).max()
            seconds += self.latency + float(longest) * self.byte
        return seconds

    def _scatter_first(self, sizes: Array) -> float:
        """The longest message is dealt out down a tree, so that all links help to spread it."""
        workers, piece = sizes.size, float(sizes.max()) / sizes.size
        dealt = sizes + piece
        dealt[sizes.argmax()] = piece
        scatter = levels_of(workers) * self.latency + (workers - 1) * piece * self.byte
        return scatter + self._bruck(dealt)

    def _pipelined_ring(self, sizes: Array) -> float:
        """Messages follow one another round a ring in pieces, whose size is the best of a few."""
        piece = sizes.max() / 2.0 ** np.arange(int(sizes.max()).bit_length())
        # A worker with nothing to say still takes a step to pass the others' pieces on.
        pieces = np.ceil(sizes / piece[:, None]).clip(1)
        steps = pieces.sum(axis=1) - pieces.min(axis=1)
        return float((steps * (self.latency + piece * self.byte)).min())
