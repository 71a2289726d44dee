"""The interface of a model in plain Python, which works on a batch of rows at a time."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.base import Model

STATE = "state."  # starts the names of the stored parts that are not trained


def buffers_among(parts: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(STATE): x for name, x in parts.items() if name.startswith(STATE)}


@dataclasses.dataclass(slots=True)
class Batch:
    """The rows that a model in Python is asked about. `BatchModel` has an example.

    Attributes:
        X: The rows in their own shape, or a SciPy CSR array.
        y: −1 or 1 for two classes, the class's number for softmax, or the real target.
        weight: The sample weights, or None. A loss of your own must apply them.
        loss: `loss(scores)` gives the problem's weighted mean loss, and its gradient by the scores.
        seed: A seed for any random numbers.
        training: False during evaluation.
    """

    X: Any  # an array whose rows have the shape that they were given in, or a SciPy CSR array
    y: Array  # −1 or 1 for two classes, the class's number for softmax, and otherwise as given
    weight: (
        Array | None
    )  # the rows' sample weights, if there are any; their mean over all rows is 1
    seed: int  # for any random numbers, such as dropout's
    training: bool  # False while the objective is evaluated
    out: Array | None  # the gradient may be written here, which saves a copy
    # The problem's loss: for the batch's scores, their weighted mean loss and its gradient by them.
    loss: Callable[[Any], tuple[float, Array]]


@dataclasses.dataclass(frozen=True, slots=True)
class Mean:
    """A batch's loss."""

    value: float
    count: float  # what it is the mean over: the rows, unless the user's loss says otherwise


def weighted_mean(means: Iterable[Mean]) -> float:
    """That of all the batches together."""
    counted = [mean for mean in means if mean.count]
    count = sum(mean.count for mean in counted)
    return sum(mean.value * mean.count for mean in counted) / count if count else math.nan


class Trainee(Protocol):
    """The copy of a model that one worker trains."""

    def differentiate(self, w: Array, batch: Any, marks: Array) -> Mean:
        """Put the gradient of the batch's mean loss in `batch.out`, and add to its `marks`."""

    def changed_buffers(self) -> dict[str, Array]:
        """Those that are no longer as they were given."""

    def saved(self) -> Any:
        """All that training has changed in it besides the weights, as arrays and numbers."""

    def restore(self, saved: Any) -> None: ...


class BatchModel(Model):
    """A model whose gradient comes from Python: NumPy, JAX, or anything else.

    Write `size` and `loss_and_gradient`, and for predictions `scores`. The methods `initial` and
    `unpenalised` of `Model` apply too. parsgd adds the penalty, and applies the update itself.

    Annotated attributes become its arguments, as for other models, or it may have an `__init__`.

    You may compute the loss yourself, as with JAX. The problem's `loss` then only says how labels
    are encoded and predictions are made. `check_gradient` passes `w` in float64, so JAX needs
    `jax_enable_x64` for it. The simulator's cost of a row follows the number of weights.

    No formula gives a network's curvature, so under a compiled rule `step="auto"` probes. One
    worker takes about 100 batches at each of several steps, with the run's rule, batch size and
    staleness, up to a staleness of 8. `result.settings["probed_step"]` is the largest step that
    does nearly as well as the best, with a margin against collapse. From a staleness of 2, it is
    half of the smallest such step. A stale run never gets more than the serial step, nor more than
    1.5 times that over its staleness. The strategy shrinks it for a greater staleness, or raises it
    for an average of workers: up to twofold for one local step, and by √2 for several. The run
    warms up to that over 100 batches a worker, or a twentieth of its length if that is less, and
    the step then falls to 0 in a straight line, or like 1 / t if the run may stop early.

    The probe's time is `result.overheads["probe"]`, off the clock. It always starts from the
    model's own initial weights, and later runs of the problem reuse its answer. The columns are not
    rescaled, so give raw tables `standardize=True`. A run on arrays that ends no better than a
    constant says so.

    Example:
        >>> class Softmax(parsgd.BatchModel):
        ...     def size(self, data):
        ...         return data.features * data.outputs
        ...
        ...     def scores(self, w, X):
        ...         return X @ w.reshape(X.shape[1], -1)
        ...
        ...     def loss_and_gradient(self, w, batch):
        ...         loss, slopes = batch.loss(self.scores(w, batch.X))
        ...         return loss, (batch.X.T @ slopes).ravel()
        >>> X = np.random.default_rng(0).normal(size=(2_000, 10))
        >>> problem = parsgd.Problem(X, X[:, :3].argmax(1), loss="softmax", model=Softmax())
        >>> parsgd.run(problem, parsgd.Sequential(batch_size=32)).objective < 0.2
        True
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__setattr__ = object.__setattr__  # type: ignore[method-assign]

    def loss_and_gradient(self, w: Array, batch: Batch) -> tuple[float, Any]:
        """Return the batch's mean loss, and its gradient by `w`. This must not change `w`."""
        raise OptionError(f"{type(self).__name__} needs `loss_and_gradient(self, w, batch)`")

    def loss(self, w: Array, batch: Batch) -> float:
        """The loss alone. Override this to make checkpoints quicker."""
        return self.loss_and_gradient(w, batch)[0]

    def scores(self, w: Array, X: Any) -> Any:
        """Return a score for each row or, for softmax, one for each row and class."""
        raise OptionError(f"to predict or test, {type(self).__name__} needs `scores(self, w, X)`")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """A run is inside this. It keeps libraries to one thread, as they are in a worker."""
        import threadpoolctl

        with threadpoolctl.threadpool_limits(1):
            yield

    def evaluate(self, w: Array, batch: Any) -> Mean:
        return Mean(float(self.loss(w, batch)), batch.y.size)

    def differentiate(self, w: Array, batch: Any, marks: Array) -> Mean:
        answer, name = self.loss_and_gradient(w, batch), type(self).__name__
        if not isinstance(answer, tuple | list) or len(answer) != 2 or np.ndim(answer[0]):
            raise OptionError(f"{name}.loss_and_gradient must return a number and a gradient")
        loss, gradient = answer
        if np.shape(gradient) != w.shape:
            raise OptionError(
                f"{name} gives a gradient of shape {np.shape(gradient)} for {w.size} weights"
            )
        if gradient is not batch.out:
            batch.out[:] = gradient
        return Mean(float(loss), batch.y.size)

    def marks(self) -> int:
        """How many counts go with a gradient, to say which parts of the model it has used."""
        return 0

    def for_run(self) -> Self:
        """The model that is sent to the workers, with any global settings of this process."""
        return self

    def doubts_about(self, targets: str) -> list[str]:
        """Warnings about how the model suits a loss with such `targets`."""
        return []

    def wants_integers(self) -> bool:
        """Whether rows that were given as integers are to stay integers."""
        return False

    # Buffers are what a model changes by itself while it trains, or must otherwise keep.

    def for_worker(self, buffers: Mapping[str, Array], dtype: Any) -> Trainee:
        """It starts with these buffers in place of its own."""
        return self

    def changed_buffers(self) -> dict[str, Array]:
        return {}

    def saved(self) -> Any:
        return None

    def restore(self, saved: Any) -> None:
        pass

    def find_buffers(
        self, w: Array, changed: Mapping[str, Array], batches: Iterable[Batch]
    ) -> dict[str, Array]:
        """All that evaluation needs besides `w`, given the workers' and some training batches."""
        return {}

    def use_buffers(self, buffers: Mapping[str, Array]) -> None:
        """Evaluate with these from now on."""

    def splits_batches(self) -> bool:
        """Whether a batch's gradient is the mean of those of its parts."""
        return True

    def bytes_of_worker(self) -> float:
        """The memory that `for_worker` takes."""
        return 0.0

    def seconds_for(self, w: Array, batch: Batch) -> float | None:
        """For a simulator, an estimate of the time of one gradient. It must always be the same."""
        return None

    def vet(self, batches: Sequence[Batch], dtype: Any) -> None:
        """Before the first run, raise an `OptionError` if the model would be trained wrongly."""
