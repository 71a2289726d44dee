"""Where a run's gradients come from: the part of a `Risk` that travels to the workers.

There are two sources. `row_sums.py` adds up compiled rows, and `row_list.py` asks a model in Python
for a whole batch.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.objective import Arrays
from parsgd.problem.penalty import Penalty
from parsgd.rules import Rule

_WORTH_PACKING = 8192  # a shorter array is copied sooner than it is searched


class Gradient(np.ndarray):
    """A batch's gradient, as `worker.gradient()` returns it. Gradients add with + and `sum`.

    `values` is the gradient of the loss summed over the batch's `rows`, with one entry for each of
    `worker.weights`. It never includes the penalty, which `apply` adds. Change it in place, and
    `apply` uses every entry. The rest of the array counts the rows that hold each weight.
    """

    @property
    def values(self) -> Array:
        return np.asarray(self)[: self.size // 2]

    @values.setter
    def values(self, new: Any) -> None:
        self.values[:] = new

    @property
    def rows(self) -> int:
        return int(self[-1])

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]  # a part of a gradient is an ordinary array

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.shape == self.shape and array.dtype == self.dtype:
            return array if type(array) is type(self) else array.view(type(self))
        return np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        whole = np.asarray(self)
        if whole.size > _WORTH_PACKING and (at := np.flatnonzero(whole != 0)).size < whole.size / 2:
            return _unpack, (whole[at], at, whole.size)
        return _unpack, (whole,)


class DenseGradient(Gradient):
    """That of rows which all hold every weight, so that it needs no counts."""

    @property
    def values(self) -> Array:
        return np.asarray(self)[:-1]

    @values.setter
    def values(self, new: Any) -> None:
        self.values[:] = new

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.ndarray.view, (np.asarray(self), DenseGradient)


def _unpack(entries: Array, at: Array | None = None, size: int = 0) -> Gradient:
    if at is None:
        return entries.view(Gradient)
    gradient = np.zeros(size)
    gradient[at] = entries
    return gradient.view(Gradient)


class Batches(Protocol):
    """One process's means of adding up the gradient of a batch."""

    @property
    def sums(self) -> Any:
        """What compiled loops write rows into. It has the methods of `RowSums`."""

    @property
    def optimizer(self) -> Callable[[int, int, int], None] | None:
        """For a rule in Python, what `OptimizerWrites` calls. It lasts as long as the source."""

    def make_room(self, rows: int) -> None:
        """Allow for a batch of so many rows. This may replace `sums`."""

    def take(self, w: Array) -> Gradient:
        """Return the gradient of the rows so far, and start again."""

    def discard(self) -> None:
        """Start again."""

    def put(self, gradient: Array, w: Array) -> None:
        """Make `sums` hold this gradient, for an update of `w`."""


class GradientSource(Protocol):
    @property
    def reads_rows(self) -> bool:
        """Whether a compiled loop can read and write one row. If not, every update is a batch."""

    @property
    def has_users_code(self) -> bool:
        """Whether a gradient runs code that parsgd did not write."""

    @property
    def process_bytes(self) -> float:
        """About how much memory a worker process needs, apart from its arrays."""

    @property
    def worker_bytes(self) -> float:
        """The same for each worker's copy of the model, also in a simulator."""

    @property
    def keeps_buffers(self) -> bool:
        """Whether `changed_buffers` may have any."""

    def batches(self, arrays: Arrays, penalty: Penalty, rule: Rule, rows: int, key: int) -> Batches:
        """For batches of up to so many `rows`. Their random numbers follow from `key`."""

    def changed_buffers(self, key: int) -> dict[str, Array]:
        """What the model behind the `batches` of this key has changed by itself."""

    def batch_seconds(self, arrays: Arrays, rows: int) -> float | None:
        """The model's own estimate of the time of one gradient, if it has one."""

    def gradient_of(self, values: Array, rows: int, arrays: Arrays, all_rows: int) -> Gradient:
        """A gradient of which only the values are known. Each weight gets its mean penalty."""

    def proximal_part(self, penalty: Penalty) -> Penalty:
        """The part of the penalty that each update applies, after the rule."""
