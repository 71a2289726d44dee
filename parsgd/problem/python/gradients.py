"""The gradients of a model in Python, which computes a whole batch at once.

A compiled loop only lists the batch's rows, and then calls Python once. The update stays compiled.
As in PyTorch, the gradient is clipped, and then the L2 penalty is added, before the rule sees it.
"""

import ctypes
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.callbacks import call_python
from parsgd.kernels.compiler import Array, Index, Real, i64, kernel, methods, u64
from parsgd.kernels.intrinsics import address_of, like
from parsgd.models.base import Data, Model
from parsgd.models.batch_model import BatchModel
from parsgd.problem.compiled.objective import Arrays
from parsgd.problem.compiled.row_sums import write_dense
from parsgd.problem.gradients import Batches, DenseGradient, Gradient
from parsgd.problem.penalty import Penalty
from parsgd.problem.python.calls import (
    EVALUATED_ROWS,
    MOST_ROWS,
    BatchFeed,
    PythonModel,
    naming_the_users_line,
)
from parsgd.rules import Rule

LISTED, BATCHES = 0, 1


class RowNumbers(Model):
    """Stands in for a `BatchModel` in compiled loops. It only tells a `RowList` the row."""

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        for k in range(data.outputs):
            scratch[k] = 0

    def write(self, data: Data, rule: Any, w: Array, i: Index, scratch: Array) -> None:
        rule.update(w, i, scratch[0])


@methods
class RowList(NamedTuple):
    """Takes the place of `RowSums`."""

    function: int  # the `id` of a `_Callback`
    key: int  # the seeds of the batches count up from this
    rows: Array
    counts: Array
    totals: Array  # a summed gradient, and then its number of rows
    edges: Array  # see `write_dense`

    def update(self, w: Array, row: Index, gradient: Real) -> None:
        """The model's stand-in gives a row's number in place of a coordinate."""
        self.rows[u64(self.counts[LISTED])] = row

    def add_row(self) -> None:
        self.counts[LISTED] += 1

    def take(self) -> tuple[Index, Index]:
        """The number of rows so far, and a seed for their batch. Python calls this too."""
        count, self.counts[LISTED] = self.counts[LISTED], 0
        self.counts[BATCHES] += 1
        return count, (self.key + self.counts[BATCHES]) % 2**32

    def mean_into(self, w: Array, out: Array) -> None:
        count, seed = self.take()
        weights, gradient = i64(address_of(w, 0)), i64(address_of(out, 0))
        call_python(self.function, (weights, i64(address_of(self.rows, 0)), count, seed, gradient))

    def complete(self, w: Array) -> None:
        self.mean_into(w, self.totals)
        self.totals[-1] = 1

    def flush(self, writer: Any, w: Array, is_listed: bool) -> None:
        write_dense(writer, w, self.edges, 1 / self.totals[-1], self.totals)


@kernel
def _add_decay(w: Array, first: int, last: int, l2: float, gradient: Array) -> None:
    for j in range(u64(first), u64(last)):
        gradient[j] += like(w, l2) * w[j]


class _Callback:
    """One worker's model. A `RowList` calls this with the addresses of its arrays."""

    def __init__(
        self, model: PythonModel, start: Array, penalty: Penalty, rule: Rule, rows: int
    ) -> None:
        self.model, self._batch_size = model, rows
        self._size, self._dtype = start.size, start.dtype
        self._l2, self._clip = penalty.l2, rule.largest_norm
        self._penalised = penalty.stretches(start.size) if penalty.l2 else []
        self._views: dict[tuple[int, int, str], Array] = {}
        self.optimizer: Callable[[int, int, int], None] | None = None
        if rule.in_python:
            self._update = rule.optimizer_for(model.model, start.dtype)
            self.optimizer = self._optimize

    def rehearse(self, start: Array, rows: Array) -> None:
        """A first update finds errors, imports and compiles. It spoils this model's buffers."""
        w, gradient = start.copy(), np.empty_like(start)
        with np.errstate(all="ignore"):
            self.mean_gradient(w, rows, 0, gradient)
            self.finish(w, 1.0, gradient)
        if self.optimizer:
            with naming_the_users_line("the optimiser"):
                self._update(w, gradient, 1e-9)

    def mean_gradient(self, w: Array, rows: Array, seed: int, out: Array) -> None:
        if rows.size == 1 and self._batch_size > 1:  # batch norm refuses a last batch of one row
            rows = rows.repeat(2)
        self.model.mean_gradient(w, rows, seed, out)

    def finish(self, w: Array, rows: float, gradient: Array) -> None:
        """Clip the sum of so many rows' gradients, and add their penalty."""
        if self._clip and rows:
            norm = float(np.linalg.norm(gradient)) / rows + 1e-6  # as `clip_grad_norm_` has it
            if norm > self._clip:
                gradient *= self._clip / norm
        for at in self._penalised:
            _add_decay(w, at.start, at.stop, self._l2 * rows, gradient)

    def __call__(self, w: int, rows: int, count: int, seed: int, out: int) -> None:
        weights, gradient = (self._view(at, self._size, self._dtype) for at in (w, out))
        with np.errstate(all="ignore"):
            self.mean_gradient(weights, self._view(rows, count, np.dtype("u4")), seed, gradient)
            self.finish(weights, 1.0, gradient)

    def _optimize(self, w: int, summed: int, numbers: int) -> None:
        weights, gradient = (self._view(at, self._size, self._dtype) for at in (w, summed))
        step, scale = self._view(numbers, 2, np.dtype(float)).tolist()
        if scale != 1:
            gradient *= scale
        self._update(weights, gradient, step)

    def _view(self, address: int, size: int, dtype: np.dtype[Any]) -> Array:
        if (key := (address, size, dtype.char)) not in self._views:
            memory: Any = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
            self._views[key] = np.frombuffer(memory, dtype)
        return self._views[key]


@dataclasses.dataclass
class _ListedBatches:
    sums: RowList
    callback: _Callback

    @property
    def optimizer(self) -> Callable[[int, int, int], None] | None:
        return self.callback.optimizer

    def make_room(self, rows: int) -> None:
        if rows > self.sums.rows.size:
            self.sums = self.sums._replace(rows=np.zeros(rows, np.uint32))

    def take(self, w: Array) -> Gradient:
        count, seed = self.sums.take()
        if count == 0:
            return np.zeros_like(self.sums.totals).view(DenseGradient)
        totals = np.empty_like(self.sums.totals)
        self.callback.mean_gradient(w, self.sums.rows[:count], int(seed), totals[:-1])
        totals[-1] = 1
        totals *= int(count)
        return totals.view(DenseGradient)

    def discard(self) -> None:
        self.sums.counts[LISTED] = 0

    def put(self, gradient: Array, w: Array) -> None:
        self.sums.totals[:] = gradient
        self.callback.finish(w, float(gradient[-1]), self.sums.totals[:-1])


@dataclasses.dataclass
class PythonBatches:
    """A `GradientSource`. It belongs to one run, and holds the models of this process's workers."""

    model: BatchModel
    feed: BatchFeed
    start: Array  # the model's own first weights
    buffers: Mapping[str, Array]  # those that the workers start with in place of the model's
    _callbacks: dict[int, _Callback] = dataclasses.field(default_factory=dict)
    reads_rows = False
    has_users_code = keeps_buffers = True
    process_bytes = 390e6

    def __reduce__(self) -> Any:
        return PythonBatches, (self.model, self.feed, self.start, self.buffers)

    @property
    def worker_bytes(self) -> float:
        return self.model.bytes_of_worker()

    def _own_model(self, arrays: Arrays) -> PythonModel:
        model = self.model.for_worker(self.buffers, self.start.dtype)
        return PythonModel(model, self.feed, arrays.objective)

    def _some_rows(self, arrays: Arrays, rows: int) -> Array:
        return np.arange(rows) % arrays.objective.y.size

    def batches(self, arrays: Arrays, penalty: Penalty, rule: Rule, rows: int, key: int) -> Batches:
        def callback() -> _Callback:
            return _Callback(self._own_model(arrays), self.start, penalty, rule, rows)

        if not self._callbacks:
            callback().rehearse(self.start, self._some_rows(arrays, min(rows, MOST_ROWS)))
        if key not in self._callbacks:
            self._callbacks[key] = callback()
        listed, counts = np.zeros(rows, np.uint32), np.zeros(2, np.int64)
        totals = np.zeros(self.start.size + 1, self.start.dtype)
        edges = self.proximal_part(penalty).edges(self.start.size)
        sums = RowList(id(self._callbacks[key]), key, listed, counts, totals, edges)
        return _ListedBatches(sums, self._callbacks[key])

    def changed_buffers(self, key: int) -> dict[str, Array]:
        own = self._callbacks.get(key)
        return own.model.model.changed_buffers() if own else {}

    def batch_seconds(self, arrays: Arrays, rows: int) -> float | None:
        some = self._some_rows(arrays, min(rows, EVALUATED_ROWS))
        seconds = PythonModel(self.model, self.feed, arrays.objective).seconds_for(self.start, some)
        return seconds and seconds * rows / some.size

    def gradient_of(self, values: Array, rows: int, arrays: Arrays, all_rows: int) -> Gradient:
        return np.append(values, rows).astype(arrays.objective.y.dtype).view(DenseGradient)

    def proximal_part(self, penalty: Penalty) -> Penalty:
        return dataclasses.replace(penalty, l2=0.0) if penalty.l1 else Penalty(0.0)
