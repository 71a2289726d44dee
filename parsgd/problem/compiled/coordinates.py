"""Lists and counts the weights that an update writes, without writing them."""

from typing import NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, Index, Real, kernel, methods, u64
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.problem.compiled.objective import Objective, write_rows

_MARGIN = 4096  # padding, so that a small overrun is harmless and can be reported


@methods
class Coordinates(NamedTuple):
    """A `Sink` that counts every coordinate, and lists those that fit."""

    found: Array
    length: Array

    @classmethod
    def create(cls, room: int) -> "Coordinates":
        return cls(np.zeros(room, np.uint32), np.zeros(1, np.uint64))

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        if self.length[0] < u64(self.found.size):
            self.found[self.length[0]] = j
        self.length[0] += u64(1)

    def apply(self, w: Array, j: Index, gradient: Real, due: Real) -> None:
        self.update(w, j, gradient)

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(u64(count)):
            self.update(w, u64(first) + k, scale)

    def take(self) -> Index:
        """How many coordinates are in `found`. The next update starts the list again."""
        count, self.length[0] = self.length[0], 0
        return np.int64(count)


@kernel
def _longest(objective: Objective, listed: Coordinates, w: Array, scratch: Array) -> int:
    longest = u64(0)
    for i in range(objective.y.size):
        objective.write(listed, w, i, scratch)
        longest, listed.length[0] = max(longest, listed.length[0]), 0
    return longest


def most_writes(objective: Objective, size: int, scratch_size: int) -> int:
    """The most weights that one row writes."""
    return int(_longest(objective, Coordinates.create(0), np.zeros(size), np.zeros(scratch_size)))


@methods
class WriteCounter(NamedTuple):
    counts: Array
    out_of_range: Array  # becomes (1, j) if a coordinate j is out of range

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        if 0 <= np.int64(j) < self.counts.size:
            self.counts[np.int64(j)] += 1
        else:
            self.out_of_range[0], self.out_of_range[1] = 1, np.int64(j)

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        for k in range(np.int64(count)):
            self.update(w, np.int64(first) + k, scale)


def count_writes(objective: Objective, size: int, scratch_size: int) -> Array:
    """How many rows write each weight. This trial pass also catches writes out of range."""
    counter = WriteCounter(np.zeros(size, np.uint32), np.zeros(2, np.int64))
    w, scratch = np.zeros(size + _MARGIN), np.full(scratch_size + _MARGIN, 0.12345)
    with pointing_at_users_line():
        write_rows(objective, counter, w[:size], 0, objective.y.size, scratch[:scratch_size])
    if counter.out_of_range[0]:
        raise OptionError(
            f"the model writes weight {counter.out_of_range[1]}, but its size is {size}"
        )
    if (scratch[scratch_size:] != 0.12345).any():
        raise OptionError(f"the model writes past its scratch_size of {scratch_size}")
    return counter.counts
