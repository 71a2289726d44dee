"""Follows each cache line of the shared weights from core to core, and charges for its moves.

A line is held by the worker that wrote it last, and by those that have read it since. Reading a
line that one does not hold, or writing a line that another holds, moves it. That costs nothing if
the line is used too seldom to stay in a core's cache, because a worker alone has such misses too,
and the cost of a row already includes them.
"""

from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, Records, kernel, methods, record, u64
from parsgd.kernels.intrinsics import items_per_line
from parsgd.problem.compiled.objective import Objective

LINE_BYTES = 64
CACHE_LINE = record(
    [
        ("holders", "u8"),  # one bit for each fiber, modulo 64
        ("writer", "i8"),  # the fiber + 1, or 0 before the first write
        ("writes", "i8"),  # the number of updates that have written it
        ("last_write", "i8"),  # the number of the last such update
        ("free_at", "f8"),  # when its last move to a writer ends
    ]
)
_UPDATES, _LINES = 0, 1


class Coherence(NamedTuple):
    lines: Records  # empty if moving a line costs nothing
    totals: Array  # the updates so far, and the lines that they have written
    found: Array  # of the access in hand: the lines moved, and when the last of them is free
    miss_seconds: float  # paid once by an access that moves any line, since the moves overlap
    line_seconds: float  # paid for each line that moves
    capacity: float  # a line is evicted once its core has used so many others
    vectors: int  # the weights, and each of the rule's slots, whose lines move with them


@methods
class LineAccess(NamedTuple):
    """A `Sink`, which a model's `write` tells which coordinates a row holds."""

    coherence: Coherence
    fiber: Index
    private: Index  # the coordinates below this one are the fiber's own copy
    writes: bool
    now: Real

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        if np.int64(j) >= self.private:
            self.touch(u64(j) // items_per_line(w))
        else:
            self.coherence.totals[_LINES] += self.writes

    def apply(self, w: Array, j: Index, gradient: Real, due: Real) -> None:
        self.update(w, j, gradient)

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        low, high = max(np.int64(first), self.private), np.int64(first) + np.int64(count)
        if low < high:
            per_line = items_per_line(w)
            for line in range(u64(low) // per_line, u64(high - 1) // per_line + u64(1)):
                self.touch(line)

    def touch(self, number: Index) -> None:
        coherence, own = self.coherence, u64(1) << u64(self.fiber & 63)
        line, totals = coherence.lines[number], coherence.totals
        is_writer = line.writer == self.fiber + 1
        is_held = line.holders == own and is_writer if self.writes else line.holders & own != 0
        if not is_held and line.writer and totals[_LINES] < coherence.capacity * line.writes:
            coherence.found[0] += 1
            if self.writes:  # a line can be on its way to only one writer at a time
                line.free_at = max(line.free_at, self.now) + coherence.miss_seconds
                coherence.found[1] = max(coherence.found[1], line.free_at)
        if self.writes:
            is_new = line.last_write != totals[_UPDATES] + 1
            line.writes, line.last_write = line.writes + is_new, totals[_UPDATES] + 1
            line.holders, line.writer = own, self.fiber + 1
            totals[_LINES] += is_new
        else:
            line.holders |= own

    def seconds(self) -> Real:
        """What the lines touched so far cost. This also clears the count."""
        coherence = self.coherence
        moved, free_at = coherence.found[0], coherence.found[1]
        coherence.found[0] = coherence.found[1] = 0
        coherence.totals[_UPDATES] += self.writes
        moved *= coherence.vectors if self.writes else 1
        if moved == 0:
            return 0.0
        return max(coherence.miss_seconds + moved * coherence.line_seconds, free_at - self.now)


@kernel
def row_seconds(
    access: LineAccess, unit: Any, objective: Objective, w: Array, row: int, scratch: Array
) -> float:
    """The time that it takes to bring the weights of a row or a batch to this fiber's core."""
    unit.write(objective, access, w, row, scratch)
    return access.seconds()
