"""The gradient of a batch, and the contract for where the workers of a run get theirs."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.base import Layout
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.penalty import Penalty
from parsgd.problem.usage import Usage
from parsgd.rules.base import Optimizer, Rule

_WORTH_PACKING = 8192  # a shorter array is copied sooner than it is searched


class Gradient(np.ndarray):
    """A batch's gradient, as `worker.gradient()` returns it. Gradients add with + and `sum`.

    `values` is the gradient of the loss summed over the batch's `rows`, with one entry for each of
    `worker.weights`. It never includes the penalty, which `apply` adds. Change it in place, and
    `apply` uses every entry. The rest of the array counts the rows that hold each weight.

    `apply` divides every entry by `gradient.count`, which is usually the number of rows, passes it
    to the rule, and adds the penalty for the weights that those rows hold. If you have changed the
    values after a collective, every weight gets its mean share of the penalty instead, so that all
    workers make the same update. The example sends only the larger half of each gradient, and keeps
    the rest for later.

    Example:
        >>> class LargerHalf(parsgd.RoundStrategy):
        ...     batch_size: int = 8
        ...
        ...     async def work(self, worker):
        ...         kept_back = worker.state.setdefault("kept_back", np.zeros(worker.weights.size))
        ...         while not worker.finished:
        ...             gradient = await worker.gradient()
        ...             whole = gradient.values + kept_back
        ...             gradient.values = np.where(abs(whole) > np.median(abs(whole)), whole, 0)
        ...             kept_back[:] = whole - gradient.values
        ...             worker.apply(await worker.sum(gradient))
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, LargerHalf(), 4, epochs=20, backend=parsgd.Simulator()).objective
        0.48
    """

    @property
    def weights(self) -> int:
        return self.size // 2

    @property
    def values(self) -> Array:
        return np.asarray(self)[: self.weights]

    @values.setter
    def values(self, new: Any) -> None:
        self.values[:] = new

    @property
    def rows(self) -> int:
        return int(self[-1])

    @property
    def count(self) -> float:
        """What `apply` divides by: the rows, unless the loss says what its mean is over."""
        return float(self[-1])

    @property
    def tally(self) -> Array:
        """The few numbers that must travel with the values if those are compressed."""
        return self[-1:]

    def weigh(self, factor: float) -> None:
        """Let each row count for so many."""
        if factor != 1:
            self[:-1] *= factor

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]  # a part of a gradient is an ordinary array

    def _holding(self, array: Array) -> Self:
        return array.view(type(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.shape == self.shape and array.dtype == self.dtype:
            return array if type(array) is type(self) else self._holding(array)
        return np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        whole = np.asarray(self)
        if whole.size > _WORTH_PACKING and (at := np.flatnonzero(whole != 0)).size < whole.size / 2:
            return _unpack, (whole[at], at, whole.size)
        return _unpack, (whole,)


def _unpack(entries: Array, at: Array | None = None, size: int = 0) -> Gradient:
    if at is None:
        return entries.view(Gradient)
    gradient = np.zeros(size)
    gradient[at] = entries
    return gradient.view(Gradient)


class DenseGradient(Gradient):
    """That of a model in Python. The values are followed by `marks`, the `count` and the rows.

    All of those add up. So once workers have summed their gradients, they agree on which parameters
    any of them has used, and on what the mean is over.
    """

    _weights: int

    @classmethod
    def of(cls, array: Array, weights: int) -> Self:
        gradient = array.view(cls)
        gradient._weights = weights
        return gradient

    @classmethod
    def from_mean(cls, mean: Array, marks: Array, count: float, rows: int) -> Self:
        gradient = cls.of(np.empty(mean.size + marks.size + 2, mean.dtype), mean.size)
        np.multiply(mean, count, out=gradient.values)
        gradient.marks[:], gradient[-2:] = marks, (count, rows)
        return gradient

    def __array_finalize__(self, original: Any) -> None:
        self._weights = getattr(original, "_weights", 0)

    @property
    def weights(self) -> int:
        return self._weights

    @property
    def marks(self) -> Array:
        """See `BatchModel.marks`."""
        return self[self.weights : -2]

    @property
    def count(self) -> float:
        return float(self[-2])

    @property
    def tally(self) -> Array:
        return self[self.weights :]

    def weigh(self, factor: float) -> None:
        if factor != 1:
            self.values *= factor

    def _holding(self, array: Array) -> Self:
        return self.of(array, self.weights)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return DenseGradient.of, (np.asarray(self), self.weights)


class ModelState(NamedTuple):
    """What one process holds of the model, besides its weights."""

    buffers: dict[str, Array]  # those that training has changed
    # What its optimiser would add to the weights before they are evaluated, if anything.
    to_evaluation: Array | None = None


class GradientSource(abc.ABC):
    """The part of a `Risk` that travels to the workers: `CompiledRows` or `PythonBatches`."""

    # Whether a compiled loop can read and write one row. If not, every update is a batch.
    reads_rows: ClassVar[bool]
    process_bytes: ClassVar[float]  # about what a worker process needs, apart from its arrays
    keeps_state: ClassVar[bool] = False  # whether `state_of` may have any

    usage: Usage
    marks = 0  # see `BatchModel.marks`
    scratch_size: int  # the room that one row needs or, if rows are not read singly, one batch

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @property
    @abc.abstractmethod
    def layout(self) -> Layout: ...

    @property
    @abc.abstractmethod
    def gradient_size(self) -> int:
        """The length of its `Gradient`s."""

    @abc.abstractmethod
    def gradient_of(self, values: Array, tally: Array, all_rows: int) -> Gradient:
        """A gradient of which only the values and the `tally` have arrived."""

    @property
    def objective(self) -> Objective:
        raise OptionError("this strategy's own loop needs a compiled model")

    @property
    def intercept(self) -> bool:
        return True

    @property
    def longest_row(self) -> int:
        """The most weights that one row writes."""
        return self.usage.counts.size

    @property
    def idle_weights(self) -> int:
        """The places at the start of the vector that are always 0, as those of no intercept are."""
        return 0

    @property
    def data_bytes(self) -> int:
        """What an epoch streams from memory. Beside a gradient in Python, that takes no time."""
        return 0

    @property
    def worker_bytes(self) -> float:
        """The memory of each worker's copy of the model, also in a simulator."""
        return 0.0

    def proximal_part(self, penalty: Penalty) -> Penalty:
        """The part of the penalty that each update applies, after the rule."""
        return penalty

    def own_optimizer(self, rule: Rule, w: Array) -> Optimizer | None:
        """For an outer step; see `Rule.own_optimizer`."""
        return None

    def state_of(self, rank: int) -> ModelState:
        """In the process that has this rank."""
        return ModelState({})

    def saved(self, rank: int) -> Any:
        """All that this process needs to go on with its copy of the model, besides the weights."""
        return None

    def restore(self, rank: int, saved: Any) -> None:  # noqa: B027
        pass

    def batch_seconds(self, rows: int) -> float | None:
        """The model's own estimate of the time of one gradient, if it has one."""
        return None
