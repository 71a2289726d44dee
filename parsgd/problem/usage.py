"""How many rows use each weight, from which each update's share of the penalty follows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, Index, Real, methods, u64
from parsgd.support import machine

# With more weights than this, they and the table no longer fit in a core's private cache.
_CACHED_WEIGHTS = 1 << 17
_PAGE_BITS = 9


@methods
class FlatTable(NamedTuple):
    values: Array

    def at(self, j: Index) -> Real:
        return self.values[j]


@methods
class PagedTable(NamedTuple):
    """A compressed table, in which a page that equals the previous one is not stored again.

    Weights are sorted by count, so most pages are such repeats.
    """

    values: Array
    starts: Array

    def at(self, j: Index) -> Real:
        return self.values[u64(self.starts[j >> u64(_PAGE_BITS)]) + (j & u64(2**_PAGE_BITS - 1))]


Table = FlatTable | PagedTable


def _inverse_count_table(
    counts: Array, free: Sequence[tuple[int, int]], dtype: Any, factors: Any = 1
) -> Table:
    def inverses(first: int, last: int) -> Array:
        scales = factors[first:last] if np.ndim(factors) else factors
        values = np.divide(scales, np.maximum(counts[first:last], 1), dtype=dtype)
        for start, stop in free:
            values[max(0, start - first) : max(0, stop - first)] *= -1
        return values

    if counts.size <= _CACHED_WEIGHTS:
        return FlatTable(inverses(0, counts.size))
    kept, marks = [], []
    for first in range(0, counts.size, _CACHED_WEIGHTS):  # the whole table is never in memory
        values = inverses(first, first + _CACHED_WEIGHTS)
        pages = np.pad(values, (0, -values.size % 2**_PAGE_BITS), "edge").reshape(-1, 2**_PAGE_BITS)
        marks.append(np.append(True, (pages[1:] != pages[:-1]).any(1)))
        kept.append(pages[marks[-1]].reshape(-1))
    starts = (np.cumsum(np.concatenate(marks)) - 1) << _PAGE_BITS
    return PagedTable(np.concatenate(kept), starts.astype(np.uint32))


def entries(table: Table, size: int) -> Array:
    """The table's first entries as a plain array."""
    if isinstance(table, FlatTable):
        return table.values[:size]
    pages = table.starts[: (size >> _PAGE_BITS) + 1] >> _PAGE_BITS
    return table.values.reshape(-1, 2**_PAGE_BITS)[pages].reshape(-1)[:size]


class Usage(NamedTuple):
    counts: Array
    # 1 / count, negated for a weight that has no penalty, so that one look-up tells both.
    inverse_counts: Table
    penalty_table: Table | None = None  # the same times a factor, if the penalties differ

    @classmethod
    def create(
        cls,
        counts: Array,
        free: Sequence[tuple[int, int]],
        dtype: Any,
        factors: Array | None = None,
    ) -> "Usage":
        """`free` has the start and stop of each stretch with no penalty, the first from 0."""
        table = _inverse_count_table(counts, free, dtype)
        if factors is None or np.allclose(factors[free[0][1] :], 1, rtol=1e-12, atol=0):
            return cls(counts, table)
        return cls(counts, table, _inverse_count_table(counts, free, dtype, factors))


def require_room(size: int) -> int:
    """Return the number of weights, if a problem can have so many."""
    from parsgd.data.matrix import BYTES_PER_WEIGHT  # workers start sooner without SciPy

    if not 1 <= size < 2**32:
        raise OptionError(f"the model has {size:,} weights; the limit is 1 to 2**32 - 1")
    machine.require_memory(size * BYTES_PER_WEIGHT, f"{size:,} weights")
    return size
