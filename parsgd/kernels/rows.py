"""The feature matrix as compiled code sees it. Every layout has the same five methods.

first, last = X.span(i)
for p in range(first, last):
    X.column(p, first), X.value(p)
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, inline, methods, u64
from parsgd.kernels.intrinsics import items_per_line, like, prefetch

Rows: TypeAlias = Any  # one of the classes below

# The hardware's own prefetcher takes over on longer rows.
_PREFETCH_LINES = 32
STARTS_SENTENCE = 2**31


@inline
def prefetch_run(array: Array, first: Index, last: Index) -> None:
    per_line = items_per_line(array)
    p, end = u64(first), min(u64(last), u64(first) + u64(_PREFETCH_LINES) * per_line)
    while p < end:
        prefetch(array, p)
        p += per_line
    prefetch(array, end - u64(1))


@methods
class DenseRows(NamedTuple):
    values: Array  # flat
    width: np.uint64

    def is_dense(self) -> bool:
        return True

    def span(self, i: Index) -> tuple[Index, Index]:
        return u64(i) * self.width, (u64(i) + u64(1)) * self.width

    def column(self, p: Index, first: Index) -> Index:
        return u64(p) - u64(first)

    def value(self, p: Index) -> Real:
        return self.values[u64(p)]

    def fetch(self, far: Index, near: Index) -> None:
        first, last = self.span(near)
        prefetch_run(self.values, first, last)


@methods
class SparseRows(NamedTuple):
    values: Array
    columns: Array
    starts: Array

    def is_dense(self) -> bool:
        return False

    def span(self, i: Index) -> tuple[Index, Index]:
        return u64(self.starts[u64(i)]), u64(self.starts[u64(i) + u64(1)])

    def column(self, p: Index, first: Index) -> Index:
        return u64(self.columns[u64(p)])

    def value(self, p: Index) -> Real:
        return self.values[u64(p)]

    def fetch(self, far: Index, near: Index) -> None:
        prefetch(self.starts, far)
        first, last = self.span(near)
        prefetch_run(self.columns, first, last)
        prefetch_run(self.values, first, last)


@methods
class BinaryRows(NamedTuple):
    """Sparse rows whose values are all 1, and so are not stored."""

    values: Array  # empty
    columns: Array
    starts: Array

    def is_dense(self) -> bool:
        return False

    def span(self, i: Index) -> tuple[Index, Index]:
        return u64(self.starts[u64(i)]), u64(self.starts[u64(i) + u64(1)])

    def column(self, p: Index, first: Index) -> Index:
        return u64(self.columns[u64(p)])

    def value(self, p: Index) -> Real:
        return np.float32(1)

    def fetch(self, far: Index, near: Index) -> None:
        prefetch(self.starts, far)
        first, last = self.span(near)
        prefetch_run(self.columns, first, last)


@methods
class PairRows(NamedTuple):
    """Binary rows with exactly two columns, such as a user and an item."""

    values: Array  # empty
    columns: Array

    def is_dense(self) -> bool:
        return False

    def span(self, i: Index) -> tuple[Index, Index]:
        return u64(2) * u64(i), u64(2) * u64(i) + u64(2)

    def column(self, p: Index, first: Index) -> Index:
        return u64(self.columns[u64(p)])

    def value(self, p: Index) -> Real:
        return np.float32(1)

    def fetch(self, far: Index, near: Index) -> None:
        prefetch(self.columns, u64(2) * u64(far))


@methods
class TextRows(NamedTuple):
    """Each row is one place in a text, and has the word at that place as its only column."""

    values: Array  # empty
    # Each word's number, plus STARTS_SENTENCE if it does. One more item ends the last sentence.
    columns: Array

    def is_dense(self) -> bool:
        return False

    def span(self, i: Index) -> tuple[Index, Index]:
        return u64(i), u64(i) + u64(1)

    def column(self, p: Index, first: Index) -> Index:
        return self.word(p)

    def value(self, p: Index) -> Real:
        return np.float32(1)

    def fetch(self, far: Index, near: Index) -> None:
        prefetch(self.columns, u64(far) - u64(8))  # a model also reads the words around it
        prefetch(self.columns, u64(far) + u64(8))

    def word(self, i: Index) -> Index:
        return u64(self.columns[u64(i)]) & u64(STARTS_SENTENCE - 1)

    def starts_sentence(self, i: Index) -> bool:
        return self.columns[u64(i)] >= STARTS_SENTENCE

    def ends_sentence(self, i: Index) -> bool:
        return self.starts_sentence(u64(i) + u64(1))


@inline
def squared_norm(X: Rows, i: Index) -> Real:
    first, last = X.span(i)
    total = like(X.values, 0)
    for p in range(first, last):
        total += X.value(p) * X.value(p)
    return total
