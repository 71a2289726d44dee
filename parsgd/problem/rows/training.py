"""The training rows: their arrays, their statistics, and their order in memory."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from parsgd.data.matrix import Prepared, to_scipy
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import share
from parsgd.kernels.rows import DenseRows, SparseRows
from parsgd.models.base import Data
from parsgd.problem.memo import Memo
from parsgd.problem.ranks import Spread
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.statistics import Lengths, Means, Stream, Targets

_ROWS_SAMPLED = 2048

Reorder = Callable[[RowArrays], RowArrays]


class Store:
    """Where the arrays lie. They may move, and gain copies in other orders, but never change."""

    def __init__(self, arrays: RowArrays) -> None:
        self.arrays, self.copies = arrays, Memo()

    def placed(self, shared: bool) -> RowArrays:
        """With `shared`, they move to shared memory for good, and the private copy is dropped."""
        if shared:
            self.arrays = share(self.arrays)
        return self.arrays

    def reordered(self, name: str, reorder: Reorder, shared: bool) -> RowArrays:
        return self.copies.answer(name, lambda: Store(reorder(self.arrays))).placed(shared)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingRows:
    """All sums over them go through `total`, so that they can be spread over several machines."""

    store: Store
    count: int  # in all processes
    renumbering: Array  # the user's feature j is column renumbering[j]
    feature_counts: Array  # for each column, the number of rows that hold it
    targets: Targets
    lengths: Lengths
    spread: Spread
    stream: Stream = Stream()  # noqa: RUF009
    # Each row's second derivative at some weights, as a share of the largest that the loss has.
    # Without them, every row counts as bending that much.
    bends: Array | None = None

    @classmethod
    def measure(
        cls,
        arrays: RowArrays,
        prepared: Prepared,
        has_real_targets: bool,
        spread: Spread = Spread(),  # noqa: B008
        bends: Array | None = None,
    ) -> Self:
        means = Means(arrays, spread)
        return cls(
            store=Store(arrays),
            count=means.count,
            renumbering=prepared.renumbering,
            feature_counts=prepared.counts,
            targets=means.of_targets() if has_real_targets else Targets(),
            lengths=means.of_lengths(prepared.squares, bends),
            spread=spread,
            bends=bends,
        )

    def within(self, stream: Stream) -> Self:
        known = stream.targets
        targets = Targets(known.mean, known.spread**2) if known else self.targets
        return dataclasses.replace(self, stream=stream, targets=targets)

    @property
    def data(self) -> Data:
        return self.store.arrays.data

    @property
    def y(self) -> Array:
        """Those of this process's rows, as are the sample weights."""
        return self.store.arrays.y

    @property
    def sample_weight(self) -> Array:
        return self.store.arrays.sample_weight

    def total(self, value: Any) -> Any:
        return self.spread.total(value)

    @property
    def has_values(self) -> bool:
        """False if every stored value is 1. All MPI ranks agree, even those without rows."""
        return isinstance(self.data.X, DenseRows | SparseRows)

    @property
    def curvature_weights(self) -> Array:
        """What each row counts for in the Hessian. It is empty if all count alike."""
        if self.bends is None:
            return self.sample_weight
        return self.bends * self.sample_weight if self.sample_weight.size else self.bends

    @property
    def mean_bend(self) -> float:
        if self.bends is None:
            return 1.0
        return float(self.total(float(self.curvature_weights.sum()))) / self.count

    def class_shares(self) -> Array:
        """Two classes are encoded as −1 and 1, and more as 0, 1, 2, …"""
        classes, count = np.maximum(self.y, 0).astype(np.intp), max(2, self.data.outputs)
        weights = self.sample_weight if self.sample_weight.size else None
        return self.total(np.bincount(classes, weights, count)) / self.count

    def matrix(self, pick: Array | None = None) -> Any:
        """In float64, as a NumPy or SciPy array."""
        return to_scipy(self.data.X, self.y.size, self.data.features, pick)

    def sampled(self, entries: float, least: int = 0) -> Array:
        """An evenly spread sample for estimates, given about how many values X has."""
        stride = max(1, min(self.count // max(least, _ROWS_SAMPLED), int(entries) // 100_000))
        return self.spread.every(stride, self.count)

    def nonzero_counts(self) -> Array:
        """Like `feature_counts`, without the zeros that are stored."""
        X, features = self.data.X, self.data.features
        if isinstance(X, DenseRows):
            return self.total(np.count_nonzero(X.values.reshape(-1, features), axis=0))
        return self.total(np.bincount(X.columns[X.values != 0], minlength=features))

    def identity(self) -> list[Array]:
        """Arrays that differ whenever the rows do."""
        return [*self.data.X, self.y, self.sample_weight, self.renumbering]
