"""Estimates the share of the writes that overwrite another worker's, for a diagnosis."""

from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.updates.penalty import ProximalStep
from parsgd.engine.updates.state import State
from parsgd.engine.updates.writer import Writer, Writes
from parsgd.kernels.compiler import Array, Index, Real, methods
from parsgd.kernels.intrinsics import exchange, load_acquire

_CHECKED, _LOST = 0, 1
# A checked write takes many times as long. If all were checked, a lock would be held for that
# much longer, and the diagnosis would show waits that the run does not have.
_ONE_IN = 256


class _Counts(NamedTuple):
    counts: Array


@methods
class _CheckedWrites(_Counts, Writes):
    """Plain writes that notice when they have overwritten another worker's."""

    def move(self, w: Array, j: Index, update: ProximalStep) -> None:
        seen = load_acquire(w, j)
        found = exchange(w, j, update.moved(seen))
        self.counts[_CHECKED] += 1
        self.counts[_LOST] += abs(found - seen) > 0  # a NaN after divergence is not a race


@methods
class _EitherWriter(NamedTuple):
    state: State
    penalty: Any
    is_checked: bool
    checked: Writer
    usual: Writer

    def apply(self, w: Array, j: Index, gradient: Real, due: Real) -> None:
        if self.is_checked:
            self.checked.apply(w, j, gradient, due)
        else:
            self.usual.apply(w, j, gradient, due)

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        if self.is_checked:
            self.checked.update(w, j, gradient)
        else:
            self.usual.update(w, j, gradient)

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        if self.is_checked:
            self.checked.update_run(w, first, count, scale, source, start)
        else:
            self.usual.update_run(w, first, count, scale, source, start)


class _Sample(NamedTuple):
    counts: Array  # the writes that were checked, and those of them that were lost
    updates: Array
    checked: _CheckedWrites
    usual: Writes


@methods
class CountedWrites(_Sample, Writes):
    """The `usual` writes, but now and then a whole update is checked."""

    @classmethod
    def create(cls, usual: Writes) -> "CountedWrites":
        counts = np.zeros(2, np.int64)
        return cls(counts, np.zeros(1, np.int64), _CheckedWrites(counts), usual)

    def writer(self, rule: Any, state: State, penalty: Any, step: Real, phase: Real) -> Any:
        is_checked = self.updates[0] % _ONE_IN == 0
        self.updates[0] += 1
        checked = self.checked.writer(rule, state, penalty, step, phase)
        usual = self.usual.writer(rule, state, penalty, step, phase)
        return _EitherWriter(state, penalty, is_checked, checked, usual)
