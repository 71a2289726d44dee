"""Applies a rule and the penalty to the coordinates that a model hands over."""

from typing import Any, NamedTuple

from parsgd.engine.updates.penalty import ProximalStep
from parsgd.engine.updates.state import State
from parsgd.kernels.compiler import Array, Index, Real, inline, methods, u64
from parsgd.kernels.intrinsics import compare_and_swap, like, load_acquire
from parsgd.kernels.static import StaticInt
from parsgd.models.base import Sink
from parsgd.problem.penalty import Penalty
from parsgd.rules import Rule
from parsgd.vectors import load, store

_SIXTEEN, _EIGHT, _FOUR, _TWO, _ONE = map(StaticInt, (16, 8, 4, 2, 1))


class Writes:
    """How a new weight is stored."""

    def writer(self, rule: Any, state: State, penalty: Any, step: Real, phase: Real) -> "Writer":
        return Writer(rule, state, self, penalty, step, phase)


class _NoFields(NamedTuple):
    unused: int = 0


@methods
class PlainWrites(_NoFields, Writes):
    """An ordinary load and store, which can overwrite another worker's update."""

    def move(self, w: Array, j: Index, update: ProximalStep) -> None:
        w[j] = update.moved(w[j])


@methods
class AtomicWrites(_NoFields, Writes):
    """Writes by compare-and-swap. An atomic add is not enough, because the penalty divides."""

    def move(self, w: Array, j: Index, update: ProximalStep) -> None:
        seen = load_acquire(w, j)
        while not compare_and_swap(w, j, seen, update.moved(seen)):
            seen = load_acquire(w, j)


@methods
class Writer(NamedTuple):
    """The `Sink` that applies the rule and the penalty. It lasts for one update."""

    rule: Any
    state: State
    writes: Any
    penalty: Any
    step: Real
    phase: Real

    def apply(self, w: Array, j: Index, gradient: Real, due: Real) -> None:
        direction, factor = self.rule.direction(self.state, j, like(w, gradient))
        factor = like(w, factor)
        if factor > 1 and self.state.is_adaptive:
            # An adaptive rule divides by the gradients that it has seen, which may all be 0. The
            # penalty's gradient counts too, so it never moves a weight by more than the step.
            pull = max(like(w, 1) / factor, self.penalty.pull(j, w[j], due))
            factor = max(like(w, 1), like(w, 1) / pull)
        step = self.step * factor
        change = step * like(w, direction)
        self.writes.move(w, j, self.penalty.proximal_step(j, change, step, due, self.phase))

    def update(self, w: Array, j: Index, gradient: Real) -> None:
        self.apply(w, u64(j), gradient, self.penalty.due(u64(j)))

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        self.update_each(w, first, count, scale, source, start)

    def update_each(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        due, factor = self.penalty.due(u64(first)), like(w, scale)
        for k in range(u64(count)):
            j = u64(first) + k
            self.apply(w, j, factor * source[u64(start) + k], self.penalty.due_in_run(j, due))


@methods
class _Run(NamedTuple):
    """`w[first + k]` becomes `keep * (w[first + k] + factor * source[start + k])`."""

    w: Array
    first: Index
    source: Array
    start: Index
    keep: Real
    factor: Real

    def move(self, k: Index, width: int) -> None:
        old, gradient = (
            load(self.w, self.first + k, width),
            load(self.source, self.start + k, width),
        )
        store(self.w, self.first + k, self.keep * (old + self.factor * gradient))


@methods
class PlainWriter(Writer):
    """For plain SGD with plain stores and an even penalty, where a whole run is one operation."""

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        keep, change = like(w, 1), self.step * like(w, scale)
        if self.penalty.is_felt():  # if not, a look-up and a division are saved
            due = self.penalty.due(u64(first))
            update = self.penalty.proximal_step(u64(first), change, self.step, due, self.phase)
            keep, change = update.as_affine()
        run = _Run(w, u64(first), source, u64(start), keep, -change)
        # For a few dozen items, the checks of LLVM's own vectors would take longer than the work.
        count = u64(count)
        for k in range(u64(0), count & ~u64(15), u64(16)):
            run.move(k, _SIXTEEN)
        if count & u64(8):
            run.move(count & ~u64(15), _EIGHT)
        if count & u64(4):
            run.move(count & ~u64(7), _FOUR)
        if count & u64(2):
            run.move(count & ~u64(3), _TWO)
        if count & u64(1):
            run.move(count & ~u64(1), _ONE)


@methods
class FusedWrites(PlainWrites):
    def writer(self, rule: Any, state: State, penalty: Any, step: Real, phase: Real) -> Writer:
        return PlainWriter(rule, state, self, penalty, step, phase)


def writes_for(rule: Rule, penalty: Penalty, is_even: bool = True) -> Writes:
    """Plain stores, of whole runs at once if the rule and the penalty allow that."""
    return FusedWrites() if rule.is_plain and is_even and not penalty.l1 else PlainWrites()


@inline
def write_dense(sink: Sink, w: Array, edges: Array, gradient: Array) -> None:
    """Update every weight. Between two `edges`, all weights have the same share of the penalty."""
    for k in range(edges.size - 1):
        sink.update_run(w, edges[k], edges[k + 1] - edges[k], 1.0, gradient, edges[k])
