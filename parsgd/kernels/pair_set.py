"""A set of pairs of numbers that compiled code can ask about."""

from typing import NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, Index, kernel, methods, u64
from parsgd.kernels.intrinsics import prefetch
from parsgd.kernels.memory import large_zeros

_SLOTS_PER_PAIR = 3  # most searches then end in their first slot
_AHEAD = 16


@methods
class PairSet(NamedTuple):
    """Pairs of features. Each first one has a hash table of its seconds, searched slot by slot.

    A model of pairs makes one in `tables`, and its compiled methods call `has`.

    Example:
        >>> known = parsgd.PairSet.of(np.array([0, 0, 1]), np.array([2, 3, 2]))
        >>> @parsgd.kernel
        ... def has(pairs, user, item):
        ...     return pairs.has(user, item)
        >>> has(known, 0, 3), has(known, 1, 3)
        (True, False)
    """

    starts: Array  # of the tables. The last one is empty, and stands for all higher firsts.
    slots: Array  # the second plus 1, or 0 if empty

    @classmethod
    def of(cls, firsts: Array, seconds: Array) -> "PairSet":
        if len(firsts) != len(seconds) or min(firsts.min(initial=0), seconds.min(initial=0)) < 0:
            raise OptionError("a set of pairs needs two arrays of one length, with no negatives")
        starts = np.zeros(int(firsts.max(initial=0)) + 3, np.uint64)
        _lay_out(firsts, starts)
        _add_all(found := cls(starts, large_zeros(int(starts[-1]), np.uint32)), firsts, seconds)
        return found

    def has(self, first: Index, second: Index) -> bool:
        """Compiled."""
        return self.slots[self.slot_of(first, second)] != 0

    def fetch(self, first: Index, second: Index) -> None:
        """Compiled. Start loading what `has` will read."""
        prefetch(self.slots, self.home(first, second))

    def table(self, first: Index) -> tuple[Index, Index]:
        k = min(u64(first), u64(self.starts.size - 2))
        return self.starts[k], self.starts[k + u64(1)]

    def home(self, first: Index, second: Index) -> Index:
        start, stop = self.table(first)
        mixed = u64(second) * u64(0x9E3779B97F4A7C15) >> u64(32)
        return start + (mixed * (stop - start) >> u64(32))

    def slot_of(self, first: Index, second: Index) -> Index:
        """The slot that holds the pair, or else the empty one in which it belongs."""
        (start, stop), at = self.table(first), self.home(first, second)
        while self.slots[at] != 0 and self.slots[at] != u64(second) + u64(1):
            at = at + u64(1) if at + u64(1) < stop else start
        return at


@kernel
def _lay_out(firsts: Array, starts: Array) -> None:
    for first in firsts:
        starts[u64(first) + u64(1)] += u64(_SLOTS_PER_PAIR)
    for k in range(1, starts.size):
        starts[k] += starts[k - 1] + u64(1)  # so that every table has an empty slot


@kernel
def _add_all(pairs: PairSet, firsts: Array, seconds: Array) -> None:
    for k in range(firsts.size):
        ahead = min(k + _AHEAD, firsts.size - 1)
        pairs.fetch(firsts[ahead], seconds[ahead])
        pairs.slots[pairs.slot_of(firsts[k], seconds[k])] = seconds[k] + 1
