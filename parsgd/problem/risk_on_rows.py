"""What a compiled model and one in Python have in common, if they score prepared rows."""

import abc
import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import share
from parsgd.models import Data, Loss, Model
from parsgd.models.base import Layout, Sizes
from parsgd.models.losses import BestConstant
from parsgd.problem.constant import find_best_constant
from parsgd.problem.gradients import GradientSource
from parsgd.problem.memo import Memo
from parsgd.problem.penalty import Penalty
from parsgd.problem.risk import Risk, once_per_risk
from parsgd.problem.rows import blocks, runs
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.training import TrainingRows
from parsgd.problem.usage import require_room


class RiskOnRows(Risk):
    def __init__(self, model: Model, loss: Loss, rows: TrainingRows) -> None:
        self.model, self.loss, self.rows, self.memo = model, loss, rows, Memo()
        self.count, self.spread, self.dtype = rows.count, rows.spread, rows.y.dtype
        self.size = require_room(int(model.size(rows.data)))
        self.unpenalised = int(model.unpenalised(rows.data))
        self.offset = self.dtype.type(model.offset(rows.targets.mean))  # added to every score

    @abc.abstractmethod
    def scores(self, w: Array, data: Data, count: int) -> Iterator[tuple[slice, Array]]:
        """The scores of other prepared rows, a few at a time. All metrics follow from them."""

    @abc.abstractmethod
    def source_on(self, arrays: RowArrays) -> GradientSource: ...

    def as_given(self, X: Any) -> Any:
        """Rows of the matrix in the form in which the user gave them."""
        return X

    def but(self, *, model: Model | None = None, rows: TrainingRows | None = None) -> Self:
        """For a model that differs only in its `part_units`, or rows in their statistics."""
        other = copy.copy(self)
        other.model, other.rows, other.memo = model or self.model, rows or self.rows, Memo()
        other.refresh()
        return other

    @property
    def sizes(self) -> Sizes:
        rows, spread = self.rows, self.rows.targets.spread
        return Sizes(rows.count, rows.lengths.plain, spread, self.loss.unit_of_slopes(spread))

    @property
    def row_square(self) -> float:
        """The squared norm from which the automatic step follows.

        Where a long row could make the run explode, this keeps the step stable for the longest.
        """
        lengths = self.rows.lengths
        if self.loss.bounded_slope or lengths.longest <= lengths.mean:
            return lengths.mean
        return max(lengths.typical, lengths.longest / 4)

    def typical_weight(self) -> float:
        targets = self.rows.targets
        length = self.row_square * self.model.sensitivity(self.rows.data, self.sizes)
        target = targets.spread if self.offset else np.hypot(targets.mean, targets.spread)
        return float(target / np.sqrt(length))

    @property
    def layout(self) -> Layout:
        return self.model.parameter_layout(self.rows.data)

    def initial(self, seed: int) -> Array:
        w = self.model.initial(self.rows.data, self.sizes, np.random.default_rng(seed))
        if np.shape(w) != (self.size,):
            raise OptionError(f"the model's initial weights must be a vector of {self.size}")
        # The optimum of a penalised weight that no row uses is 0, and no update would find it.
        w, unused = np.asarray(w, self.dtype), self._penalised_without(self.usage.counts)
        return np.where(unused, self.dtype.type(0), w) if w[unused].any() else w

    def _penalised_without(self, counts: Array) -> Array:
        unused = counts == 0
        unused[: self.unpenalised] = False
        return unused

    @once_per_risk
    def untouched(self) -> Array:
        """A column that stores only zeros counts as absent, so that dense and sparse rows agree."""
        rows, counts = self.rows, None
        if rows.has_values:
            counts = self.model.counts(rows.data, rows.count, rows.nonzero_counts())
        return self._penalised_without(self.usage.counts if counts is None else counts)

    def parts(self, w: Array) -> dict[str, Array]:
        return self.model.split(self.rows.data, w, self.rows.renumbering)

    def penalty(self, l2: float, l1: float) -> Penalty:
        return Penalty(l2, self.unpenalised, l1, exempt=self.model.exempt(self.rows.data))

    @once_per_risk
    def best_constant(self) -> BestConstant:
        return find_best_constant(self.loss, self.rows)

    def labels(self) -> Array:
        return self.rows.y

    def identity(self) -> list[Array]:
        return self.rows.identity()

    def sampled_rows(self, least: int = 0) -> Array:
        """A sample for estimates."""
        return self.rows.sampled(self.entries / self.size * self.rows.data.features, least)

    @property
    def bins(self) -> int:
        return blocks.bins_for(self.rows.store.arrays, self.size)

    @once_per_risk
    def has_related_neighbours(self) -> bool:
        return self.spread.is_sharded or runs.has_related_neighbours(self.rows)

    def in_blocks(self, shared: bool = False) -> RowArrays:
        """With ratings in the order that `blocks.py` describes."""
        store, bins = self.rows.store, self.bins
        if bins == 1:
            return store.placed(shared)
        return store.reordered("blocks", lambda arrays: blocks.in_blocks(arrays, bins), shared)

    def source(self) -> GradientSource:
        return self.source_on(self.rows.store.arrays)

    def placed(self, sampling: str, shared: bool) -> tuple[GradientSource, Array | None]:
        store = self.rows.store
        if shared:
            self.usage = share(self.usage)
        if sampling == "runs" and self.has_related_neighbours():
            arrays = store.reordered("runs", runs.shuffled_copy, shared)
            return self.source_on(arrays), runs.shuffled_order(arrays.y.size)
        arrays = self.in_blocks(shared) if sampling == "blocks" else store.placed(shared)
        return self.source_on(arrays), None
