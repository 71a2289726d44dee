"""Notes single reads, writes and waits of a compiled loop, in a short window of its run."""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, Records, methods
from parsgd.kernels.intrinsics import load_acquire
from parsgd.tracing.spans import POINT, SPAN, STEPS_NOTED, Notes

# The window's updates: so many for each worker, within these bounds.
_UPDATES_OF_EACH, _FEWEST_UPDATES, _MOST_UPDATES = 32, 2048, 1 << 15
_SPANS_PER_UPDATE, _MOST_POINTS = 8, 1 << 14
# For real processes it opens once they are under way, and away from the usual checkpoints.
_WARM_UPDATES_OF_EACH, _SHARE_OF_EPOCH = 20_000, 0.37
_SPANS, _POINTS, _SPANS_TAKEN, _POINTS_TAKEN = range(4)
_WRITES, _NEXT_NOTED = range(2)


@methods
class NoTracer(NamedTuple):
    """Notes nothing, and compiles to nothing."""

    unused: int = 0  # Numba cannot pass a tuple that has an empty one inside

    def is_open(self) -> bool:
        return False

    def note(self, lane: Index, detail: Index, start: Real, end: Real, update: Index) -> None:
        pass

    def note_weights(self, lane: Index, w: Array, scratch: Array) -> None:
        pass

    def arrays(self) -> list[Array]:
        return []

    def take_notes(self) -> Notes | None:
        return None


@methods
class Tracer(NamedTuple):
    """That of one real process, which has lane 0, or of all the simulator's fibers."""

    version: Array  # the number of updates applied so far, shared by all workers
    first: int  # the window is open from this version
    last: int
    counts: Array
    spans: Records
    points: Records  # empty unless paths are traced
    lanes: Array  # for each, its _WRITES so far and the _NEXT_NOTED of them
    ranks: Array  # of each lane
    unscaled: int  # the weights before this one are not stored on a scale

    @classmethod
    def create(
        cls, window: range, version: Array, ranks: list[int], paths: bool, unscaled: int
    ) -> "Tracer":
        return cls(
            version=version,
            first=window.start,
            last=window.stop,
            counts=np.zeros(4, np.int64),
            spans=np.zeros(_SPANS_PER_UPDATE * len(window), SPAN),
            points=np.zeros(_MOST_POINTS if paths else 0, POINT),
            lanes=np.zeros((len(ranks), 2), np.int64),
            ranks=np.array(ranks),
            unscaled=unscaled,
        )

    def is_open(self) -> bool:
        return self.first <= load_acquire(self.version, 0) < self.last

    def note(self, lane: Index, detail: Index, start: Real, end: Real, update: Index) -> None:
        if end > start and self.is_open() and self.counts[_SPANS] < self.spans.size:
            span = self.spans[self.counts[_SPANS]]
            span.worker, span.detail, span.update = self.ranks[lane], detail, update
            span.start, span.end = start, end
            self.counts[_SPANS] += 1

    def note_weights(self, lane: Index, w: Array, scratch: Array) -> None:
        """After a write, the weights as that worker sees them."""
        if self.counts[_POINTS] == self.points.size:
            return
        writes = self.lanes[lane, _WRITES] = self.lanes[lane, _WRITES] + 1
        if writes >= self.lanes[lane, _NEXT_NOTED]:
            self.lanes[lane, _NEXT_NOTED] = writes + 1 + writes // STEPS_NOTED
            point = self.points[self.counts[_POINTS]]
            point.worker = self.ranks[lane]
            point.w0 = self.weight(w, 0, scratch)
            point.w1 = self.weight(w, 1, scratch)
            point.w2 = self.weight(w, 2, scratch)
            self.counts[_POINTS] += 1

    def weight(self, w: Array, j: Index, scratch: Array) -> Real:
        if j >= w.size:
            return 0.0
        return w[j] if j < self.unscaled else w[j] / scratch[-1]  # see `ScalePenalty`

    def arrays(self) -> list[Array]:
        """Those that a saved run must keep."""
        return [self.counts, self.lanes]

    def take_notes(self) -> Notes | None:
        spans, points, spans_taken, points_taken = self.counts.tolist()
        self.counts[[_SPANS_TAKEN, _POINTS_TAKEN]] = spans, points
        return Notes(self.spans[spans_taken:spans].copy(), self.points[points_taken:points].copy())


def window_of(updates: int, workers: int, per_epoch: int) -> range:
    """With `per_epoch` 0, it opens at once."""
    count = min(max(_UPDATES_OF_EACH * workers, _FEWEST_UPDATES), _MOST_UPDATES)
    first = min(_WARM_UPDATES_OF_EACH * workers, int(_SHARE_OF_EPOCH * per_epoch), updates - count)
    return range(max(first, 0), max(first, 0) + count)
