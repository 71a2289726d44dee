"""What a compiled loop tells the outside: its diagnostics, and when it waits for other workers."""

from typing import NamedTuple

import numpy as np

from parsgd.engine.samples.tracer import NoTracer, Tracer
from parsgd.kernels.compiler import Array, Index, methods
from parsgd.kernels.intrinsics import fetch_add, load_acquire, nanoseconds, yield_core
from parsgd.kernels.locks import back_off
from parsgd.tracing.spans import MERGE, NO_UPDATE, Notes

STALENESS_BINS = 1 << 16  # the last bin also counts every larger staleness
WAITING, MERGING, STALENESS_SUM = 0, 1, 2


class Probe:
    """The points at which the simulator switches workers or charges time, and a diagnosis counts.

    These defaults are for real processes, and measure nothing.
    """

    running: Array  # the number of workers that are still in their loop

    def at_top(self) -> None:
        """The loop begins its next row or message, and keeps nothing from those before."""

    def take_turn(self) -> None:
        """The worker is about to look at something that others change."""

    def touch(self, words: Array, i: Index) -> None:
        """The worker is about to use `words[i]`, which has a cache line of its own."""

    def acquired(self, words: Array) -> None:
        """The worker has taken the lock in `words`."""

    def combined(self, first: Index, last: Index) -> None:
        """The worker has merged the shared weights `first:last` with a copy of its own."""

    def sent(self, header: Array, size: Index) -> None:
        """The worker has put a message of `size` bytes into the slot with this header."""

    def received(self, header: Array) -> None:
        """The server is about to read the message with this header."""

    def finished_message(self) -> None:
        """The server has done with its message."""

    def wait(
        self, reason: int, tries: Index, words: Array, plus: Index, minus: Index, least: Index
    ) -> Index:
        """Wait a moment, at most until `words[plus] - words[minus] >= least`. Counts the tries."""
        return back_off(tries)

    def pause(self) -> None:
        """The worker has nothing to do until another one changes something."""
        yield_core()

    def now(self) -> Index:
        return 0

    def waited(self, since: Index, reason: int) -> None:
        pass

    def merged(self, since: Index) -> None:
        pass

    def begin(self) -> Index:
        """The time, if a trace wants what begins now."""
        return 0

    def did(self, detail: int, since: Index, update: Index) -> None:
        """`since` is what `begin` gave."""

    def moved(self, w: Array, scratch: Array) -> None:
        """The worker has written its update."""

    def take_notes(self) -> Notes | None:
        return None

    def stamp(self) -> Index:
        return 0

    def commit(self, stamp: Index) -> None:
        pass


class Staleness(Probe):
    """Counts each update by its staleness."""

    version: Array  # the number of updates applied so far, shared by all workers
    histogram: Array
    totals: Array
    tracer: Tracer | NoTracer

    def take_notes(self) -> Notes | None:
        return self.tracer.take_notes()

    def stamp(self) -> Index:
        return load_acquire(self.version, 0)

    def commit(self, stamp: Index) -> None:
        """Count a finished update, and how many others finished since its read began."""
        staleness = max(0, fetch_add(self.version, 0, 1) - stamp)
        self.histogram[min(staleness, STALENESS_BINS - 1)] += 1
        self.totals[STALENESS_SUM] += staleness


class _NoProbeFields(NamedTuple):
    running: Array


@methods
class NoProbe(_NoProbeFields, Probe):
    """Measures nothing, and compiles to nothing."""


class _ProbeFields(NamedTuple):
    running: Array
    version: Array
    histogram: Array
    totals: Array
    tracer: Tracer | NoTracer


@methods
class TimingProbe(_ProbeFields, Staleness):
    @classmethod
    def create(cls, running: Array, version: Array, tracer: Tracer | NoTracer) -> "TimingProbe":
        histogram, totals = np.zeros(STALENESS_BINS, np.int64), np.zeros(3, np.int64)
        return cls(running, version, histogram, totals, tracer)

    def now(self) -> Index:
        return nanoseconds()

    def waited(self, since: Index, reason: int) -> None:
        now = nanoseconds()
        self.totals[WAITING] += now - since
        self.tracer.note(0, reason, since / 1e9, now / 1e9, NO_UPDATE)

    def merged(self, since: Index) -> None:
        now = nanoseconds()
        self.totals[MERGING] += now - since
        self.tracer.note(0, MERGE, since / 1e9, now / 1e9, NO_UPDATE)

    def begin(self) -> Index:
        return nanoseconds() if self.tracer.is_open() else 0

    def did(self, detail: int, since: Index, update: Index) -> None:
        if since:
            self.tracer.note(0, detail, since / 1e9, nanoseconds() / 1e9, update)

    def moved(self, w: Array, scratch: Array) -> None:
        self.tracer.note_weights(0, w, scratch)
