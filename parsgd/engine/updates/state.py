"""The state that a rule keeps between updates, as its compiled methods see it."""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, inline, methods, u64
from parsgd.kernels.intrinsics import exchange, prefetch_for_write
from parsgd.kernels.locks import atomic_add
from parsgd.problem.usage import Table
from parsgd.rules import Rule


@methods
class PlainSums(NamedTuple):
    unused: int = 0

    def add(self, values: Array, j: Index, amount: Real) -> None:
        values[j] += amount


@methods
class RacedSums(NamedTuple):
    """Atomic adds for lock-free writers. One lost add would bias SAGA's mean permanently."""

    private: Index  # coordinates below this index are private, and need no atomic add

    def add(self, values: Array, j: Index, amount: Real) -> None:
        if j < self.private:
            values[j] += amount
        else:
            atomic_add(values, j, amount)


@inline
def _prefetch_slots(slots: tuple[Array, ...], j: Index) -> None:
    for slot in range(len(slots)):
        if slots[slot].size:
            prefetch_for_write(slots[slot], j)


@methods
class State(NamedTuple):
    """What a rule's compiled methods can see and keep.

    `get(slot, j)` and `set(slot, j, value)` reach the rule's own numbers. The weights are those
    that the workers train, which the automatic step may have rescaled. `weight_as_read` needs
    `remembers_weights = True`. The example shortens the step of a weight that has moved since it
    was read.

    Example:
        >>> class Wary(parsgd.Rule):
        ...     caution: float = 30.0
        ...     remembers_weights = True
        ...
        ...     def direction(self, state, j, gradient):
        ...         moved = abs(state.weight(j) - state.weight_as_read(j))
        ...         return gradient, 1 / (1 + self.caution * moved)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> backend = parsgd.Simulator("exponential")
        >>> parsgd.run(problem, parsgd.Hogwild(rule=Wary()), 64, 5, backend=backend).objective
        0.48
    """

    slots: tuple[Array, ...]
    slopes: Array  # rows × outputs
    inverse_counts: Table
    sums: PlainSums | RacedSums
    raced: bool
    is_adaptive: bool  # see `Rule.is_adaptive`
    as_read: Array  # empty if no update is ever stale, or if the rule does not ask
    w: Array
    passes: Index
    number: Index
    earlier: Index = 0  # the updates of the runs that this one resumes

    @classmethod
    def create(
        cls, rule: Rule, w: Array, slots: tuple[Array, ...], inverse_counts: Table
    ) -> "State":
        """For one process alone, which keeps nothing for single rows."""
        none = np.zeros(0, w.dtype)
        return cls(
            slots=slots or (none,),  # Numba cannot index an empty tuple
            slopes=none.reshape(0, 0),
            inverse_counts=inverse_counts,
            sums=PlainSums(),
            raced=False,
            is_adaptive=rule.is_adaptive,
            as_read=none,
            w=w,
            passes=0,
            number=0,
        )

    def during(self, w: Array, passes: Index, number: Index) -> "State":
        """The state for one update of `w`."""
        return State(
            self.slots,
            self.slopes,
            self.inverse_counts,
            self.sums,
            self.raced,
            self.is_adaptive,
            self.as_read,
            w,
            passes,
            number,
            self.earlier,
        )

    def weight(self, j: Index) -> Real:
        """The weight as it is now, before this update."""
        return self.w[j]

    def weight_as_read(self, j: Index) -> Real:
        """The weight at which this update's gradient was computed."""
        return self.as_read[j] if self.as_read.size else self.w[j]

    def epoch(self) -> Index:
        """The number of the epoch that this update belongs to, from 0."""
        return self.passes

    def updates(self) -> Index:
        """The number of updates of these weights that came before this one."""
        return self.earlier + self.number

    def is_penalised(self, j: Index) -> bool:
        """False for a weight that has no penalty, such as the intercept."""
        return self.inverse_counts.at(j) > 0

    def get(self, slot: Index, j: Index) -> Real:
        return self.slots[slot][j]

    def set(self, slot: Index, j: Index, value: Real) -> None:
        self.slots[slot][j] = value

    def add(self, slot: Index, j: Index, amount: Real) -> None:
        """Add to a slot in such a way that no concurrent add is lost."""
        self.sums.add(self.slots[slot], j, amount)

    def inverse_count(self, j: Index) -> Real:
        """1 / the number of rows that hold coordinate j."""
        return abs(self.inverse_counts.at(j))

    def slope(self, i: Index, k: Index) -> Real:
        """The slope that was last stored for row i and output k."""
        return self.slopes[u64(i), k]

    def swap(self, i: Index, k: Index, slope: Real) -> Real:
        """Store row i's slope for output k, and return the previous one."""
        row = self.slopes[u64(i)]
        if self.raced:
            return exchange(row, k, slope)
        before, row[k] = row[k], slope
        return before

    def fetch(self, w: Array, j: Index) -> None:
        """Prefetch all that an update of coordinate j writes."""
        prefetch_for_write(w, j)
        _prefetch_slots(self.slots, j)

    def fetch_row(self, i: Index) -> None:
        if self.slopes.size:
            prefetch_for_write(self.slopes, u64(i) * u64(self.slopes.shape[1]))
