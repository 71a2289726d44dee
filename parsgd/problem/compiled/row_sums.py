"""The gradients of a compiled model, added up row by row.

The model writes into a `Sink` that adds up. The rule then gets each coordinate's sum once.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, methods, u64
from parsgd.kernels.intrinsics import like
from parsgd.rules.base import clip_factor


@methods
class RowSums(NamedTuple):
    # Gradient sums, then how many rows touched each coordinate, then the number of rows.
    # It is one array so that two batches add up with +.
    totals: Array
    touched: Array
    listed: Array  # how much of `touched` is in use
    size: np.uint64
    whole: bool  # update untouched coordinates too
    clip: float  # the largest norm of the mean gradient, or 0 for any

    @classmethod
    def create(cls, size: int, whole: bool = False, clip: float = 0.0) -> "RowSums":
        touched, listed = np.zeros(size + 1, np.uint32), np.zeros(1, np.uint64)
        return cls(np.zeros(2 * size + 1), touched, listed, np.uint64(size), whole, clip)

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        j, listed = u64(j), self.listed[0]
        touches = self.totals[self.size + j]
        # Always store j, but keep it only if it is new. A branch would often be mispredicted.
        self.touched[listed] = j
        self.listed[0] = listed + u64(touches == 0)
        self.totals[self.size + j] = touches + 1
        self.totals[j] += gradient

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        first, count = u64(first), u64(count)
        # Only the first coordinate of a run counts its touches. The others are marked with -1.
        self.update(w, first, 0.0)
        if self.totals[self.size + first] == 1:
            for k in range(u64(1), count):
                self.totals[self.size + first + k] = -1
        for k in range(count):
            self.totals[first + k] += scale * source[u64(start) + k]

    def add_row(self) -> None:
        self.totals[self.size + self.size] += 1

    def clear(self) -> None:
        """In Python."""
        self.totals[:] = self.listed[:] = 0

    def clipping(self, is_listed: bool) -> Real:
        """The factor that keeps the mean gradient within `clip`."""
        if self.clip == 0:
            return 1.0
        squares = 0.0
        if is_listed:
            for k in range(self.listed[0]):
                j = u64(self.touched[k])
                while True:  # to the end of its run
                    squares, j = squares + self.totals[j] ** 2, j + u64(1)
                    if j == self.size or self.totals[self.size + j] >= 0:
                        break
        else:
            for j in range(self.size):
                squares += self.totals[j] ** 2
        return clip_factor(np.sqrt(squares) / self.totals[self.size + self.size], self.clip)

    def mean_into(self, out: Array) -> None:
        """Move the mean gradient to `out`."""
        share = self.clipping(False) / self.totals[self.size + self.size]
        for j in range(self.size):
            out[j] = self.totals[j] * share
        for j in range(u64(self.totals.size)):
            self.totals[j] = 0
        self.listed[0] = 0

    def flush_run(self, writer: Any, w: Array, j: Index, share: Real, clipping: Real) -> Index:
        """Apply and clear coordinate j and the rest of its run. Returns the next coordinate."""
        of_first, touches = writer.penalty.due(j), self.totals[self.size + j]
        while True:
            due = like(w, writer.penalty.due_in_run(j, of_first) * touches * share)
            writer.apply(w, j, self.totals[j] * share * clipping, due)
            self.totals[j] = self.totals[self.size + j] = 0
            j += u64(1)
            if j == self.size or self.totals[self.size + j] >= 0:
                return j

    def flush(self, writer: Any, w: Array, is_listed: bool) -> None:
        """Apply one update, from the mean of the rows' gradients and of their penalties."""
        share, clipping = 1 / self.totals[self.size + self.size], self.clipping(is_listed)
        if is_listed and not self.whole:
            for k in range(self.listed[0]):
                self.flush_run(writer, w, u64(self.touched[k]), share, clipping)
        else:
            j = u64(0)
            while j < self.size:
                if self.whole or self.totals[self.size + j] != 0 or self.totals[j] != 0:
                    j = self.flush_run(writer, w, j, share, clipping)
                else:
                    j += u64(1)
        self.listed[0] = 0
        self.totals[self.size + self.size] = 0
