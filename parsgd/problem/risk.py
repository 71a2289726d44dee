"""What is minimised: the mean loss over the rows, as a function of one flat weight vector."""

import abc
import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from parsgd.data.encoder import Encoder
from parsgd.data.matrix import BYTES_PER_WEIGHT, Prepared, to_scipy
from parsgd.data.statistics import Moments
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import share
from parsgd.kernels.parts import pack
from parsgd.kernels.rows import DenseRows, SparseRows
from parsgd.models import Data, Loss, Model
from parsgd.models.base import Layout, Sizes
from parsgd.models.losses import Squared
from parsgd.problem.compiled.coordinates import count_writes
from parsgd.problem.compiled.objective import Arrays, Objective
from parsgd.problem.gradients import GradientSource
from parsgd.problem.inverse_counts import inverse_count_table
from parsgd.problem.penalty import Penalty
from parsgd.problem.rows import blocks
from parsgd.support import machine

_ROWS_SAMPLED = 2048

Found = TypeVar("Found")
AnyRisk = TypeVar("AnyRisk", bound="Risk")


class ScoreUnits(NamedTuple):
    unit: float
    curvature: float  # of the mean loss, over one unit about the best constant
    tail: float  # how many times sharper the loss is at the far end of the scores' likely range


class KnownTargets(NamedTuple):
    """What all the real targets of a stream say, in place of those of one batch."""

    mean: float
    spread: float
    constant: float  # the best constant score
    units: ScoreUnits | None = None  # those of a user's loss

    def standardised(self, center: float, unit: float) -> "KnownTargets":
        mean, constant = ((each - center) / unit for each in (self.mean, self.constant))
        return KnownTargets(mean, self.spread / unit, constant)


def once_per_risk(find: Callable[[AnyRisk], Found]) -> Callable[[AnyRisk], Found]:
    """Keeps a function's answer with the rows, until the user's model or loss is edited."""

    @functools.wraps(find)
    def remembered(risk: AnyRisk) -> Found:
        key = find, type(risk.objective.model), type(risk.objective.loss)
        if key not in risk.derived:
            risk.derived[key] = find(risk)
        return risk.derived[key]

    return remembered


class Risk(abc.ABC):
    """The prepared rows, a model and a loss. Problems that differ only in penalty share one.

    This is the contract for what is minimised. `CompiledRisk`, `PythonRisk` and `DatasetRisk`
    implement the first part of the class, and share the rest. All sums over rows go through
    `total`, so that the rows can be spread over several machines.
    """

    # Whether formulas give the curvature from the rows. If not, trial runs find the step.
    knows_curvature: ClassVar[bool]
    has_targets: ClassVar[bool] = True  # whether there is a constant prediction to compare with
    usual_batch: ClassVar[int]  # the rows in an update, where parsgd picks the strategies
    cheap_writes: ClassVar[float]  # the writes of weights that a default run may spend on epochs

    @abc.abstractmethod
    def source(self) -> GradientSource:
        """What the workers of one run get their gradients from."""

    @abc.abstractmethod
    def value(self, w: Array) -> float:
        """The mean loss."""

    @abc.abstractmethod
    def gradient(self, w: Array) -> Array:
        """The gradient of the mean loss."""

    @abc.abstractmethod
    def scores(self, w: Array, data: Data, rows: int) -> Iterator[tuple[slice, Array]]:
        """The scores of other prepared rows, a few at a time. All metrics follow from them."""

    @staticmethod
    def as_matrix(X: Any) -> tuple[Any, tuple[int, ...]]:
        """The user's rows with one dimension each, and the shape that a row had if it had more."""
        return X, ()

    @staticmethod
    def precision_for(model: Any, matrix: Any) -> str:
        """The least that this kind of model needs for these rows."""
        return "float32"

    def note_form(self, encoder: Encoder, row_shape: tuple[int, ...], given: np.dtype[Any]) -> None:
        """Learn in which shape and type the rows were given, and tell the encoder what to keep."""
        encoder.row_shape = row_shape

    def as_given(self, X: Any) -> Any:
        """Rows of `matrix` in the form in which the user gave them."""
        return X

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """A run is inside this."""
        return contextlib.nullcontext()

    def set_aside(self) -> contextlib.AbstractContextManager[None]:
        """Within a run, the user's callback is inside this."""
        return contextlib.nullcontext()

    def vet(self) -> None:  # noqa: B027
        """Before the first run, raise an error if the model would be trained wrongly."""

    def carry(self, buffers: Mapping[str, Array]) -> None:  # noqa: B027
        """Until `in_use` ends, evaluate and start workers with these in place of the model's."""

    def own_metrics(self, w: Array) -> dict[str, float]:
        """Figures on test data that are not worked out from scores."""
        return {}

    def labels(self) -> Array:
        """What shards by label are made from."""
        return self.objective.y

    def identity(self) -> list[Array]:
        """Arrays that differ whenever the data does."""
        rows = self.objective
        return [*rows.data.X, rows.y, rows.sample_weight, self.renumbering]

    def code(self) -> tuple[Any, ...]:
        """The objects whose code decides the objective, for the keys of a study's runs."""
        return self.model, self.loss

    def buffers_at(self, w: Array) -> dict[str, Array]:
        """The parts of the model that are not trained, by their stored names."""
        return {}

    def to_check(self, w: Array, penalty: Penalty) -> tuple[Callable[[Array], float], Array]:
        """A function and its gradient at `w`, computed as in training, for `check_gradient`."""
        return lambda v: self.value(v) + penalty.value(v), penalty.subgradient(w, self.gradient(w))

    def trial_value(self, w: Array) -> float:
        """A quick estimate of the mean loss, by which trial runs are judged."""
        return self.value(w)

    def doubt_about(self, loss: float, of_constant: float) -> str:
        """Advice if a run's mean loss shows a failure that is typical of this kind of model."""
        return ""

    sizes: Sizes
    mean_target: float
    is_sharded = False
    # Those of all the columns so far, if the rows are only a batch from a stream.
    known_moments: Moments | None = None
    known_covariance: Array | None = None
    known_targets: KnownTargets | None = None
    extra_curvature = 1.0  # a factor on the model's own estimate
    # Each row's second derivative at some weights, as a share of the largest that the loss has.
    # Without them, every row counts as bending that much.
    bends: Array | None = None

    def __init__(
        self,
        model: Model,
        loss: Loss,
        data: Data,
        prepared: Prepared,
        y: Array,
        sample_weight: Array,
    ) -> None:
        self.model, self.loss = model, loss
        self.set_rows(data, prepared, y, sample_weight)

    def set_rows(self, data: Data, prepared: Prepared, y: Array, sample_weight: Array) -> None:
        model = self.model
        self.renumbering, self.feature_counts = prepared.renumbering, prepared.counts
        self.derived: dict[Any, Any] = {}  # what the functions marked `once_per_risk` have found
        self.dtype = y.dtype
        self.rows = int(self.total(y.size))
        self.size = int(model.size(data))
        self.scratch_size = max(int(model.scratch_size(data)), data.outputs)
        self.unpenalised, self.exempt = int(model.unpenalised(data)), model.exempt(data)
        self._free = (0, self.unpenalised), *self.exempt
        if not 1 <= self.size < 2**32:
            raise OptionError(f"the model has {self.size:,} weights; the limit is 1 to 2**32 - 1")
        machine.require_memory(self.size * BYTES_PER_WEIGHT, f"{self.size:,} weights")

        self._measure_rows(y, sample_weight, prepared.squares, data.intercept)
        offset = self.dtype.type(model.offset(self.mean_target))
        one = self.dtype.type(1)
        objective = Objective(None, None, data, y, sample_weight, offset, y[:0], one, one)
        objective = self._current(objective)
        counts = model.counts(data, self.rows, prepared.counts)
        if counts is None:
            counts = self.total(count_writes(objective, self.size, self.scratch_size))
        inverse_counts = inverse_count_table(counts, self._free, self.dtype)
        self._arrays = Arrays(objective, inverse_counts, counts)
        self.bins = blocks.bins_for(objective, self.size)
        self.entries = float(counts.sum(dtype=np.uint64))  # the weights that an epoch writes

    def with_bends(self, bends: Array) -> Self:
        """The same rows, from which new variables and steps will follow for this curvature."""
        other = copy.copy(self)
        other.bends = bends
        return other

    @property
    def curvature_weights(self) -> Array:
        """What each row counts for in the Hessian. It is empty if all count alike."""
        weights = self.objective.sample_weight
        if self.bends is None:
            return weights
        return self.bends * weights if weights.size else self.bends

    @property
    def mean_bend(self) -> float:
        if self.bends is None:
            return 1.0
        return float(self.total(float(self.curvature_weights.sum()))) / self.rows

    def know_targets(self, known: KnownTargets) -> None:
        self.known_targets, self.derived = known, {}
        self.mean_target, self.target_variance = known.mean, known.spread**2
        slope = known.spread if type(self.loss) is Squared else 1.0
        self.sizes = self.sizes._replace(target=known.spread, slope=slope)

    def standardise_scores(self, center: float, unit: float, gain: float, spread: float) -> None:
        """Let the loss see center + unit · score. The model's scores must then vary by `spread`."""
        offset, unit, gain = (self.dtype.type(number) for number in (center, unit, gain))
        objective = self.objective._replace(offset=offset, unit=unit, gain=gain)
        self._arrays = self._arrays._replace(objective=objective)
        self.mean_target, self.sizes = 0.0, self.sizes._replace(target=spread)

    def allow_for_change(self, penalty_factors: Array, squares: Array) -> None:
        """Give each weight its own penalty, and keep each row's squared norm to cap its step."""
        objective, weights = self.objective, self.objective.sample_weight
        squares = (weights if weights.size else 1.0) * (squares + self.data.intercept)
        table = None
        if not np.allclose(penalty_factors[self.unpenalised :], 1, rtol=1e-12, atol=0):
            table = inverse_count_table(self.counts, self._free, self.dtype, penalty_factors)
        if not self.model.caps_steps:
            objective = objective._replace(row_squares=squares.astype(self.dtype))
        self._arrays = self._arrays._replace(objective=objective, penalty_table=table)
        self.derived.clear()

    def with_model(self, model: Model) -> Self:
        """The same rows, for a model that differs only in its `part_units`."""
        if model is self.model:
            return self
        other = copy.copy(self)
        other.model, other.derived = model, self.derived  # which includes any sorted copy
        other.arrays()
        return other

    def __getstate__(self) -> dict[str, Any]:
        # The tuple classes of the user's model and loss are made at run time, so pickle cannot
        # find them by name. They are left out here, and made again on loading.
        objective = self.objective._replace(model=None, loss=None)
        return vars(self) | {"_arrays": self._arrays._replace(objective=objective), "derived": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._arrays = self._arrays._replace(objective=self._current(self.objective))

    def total(self, value: Any) -> Any:
        return value

    def largest(self, value: float) -> float:
        return value

    def row_numbers(self) -> Array:
        """The numbers of the rows that this process holds."""
        return np.arange(self.rows)

    def _measure_rows(self, y: Array, weights: Array, squares: Array, intercept: bool) -> None:
        """The sizes of rows and targets, found in pieces that need no large temporary arrays."""
        pieces = [slice(first, first + (1 << 15)) for first in range(0, y.size, 1 << 15)]

        def mean(values: Callable[[slice], Array]) -> float:
            return float(self.total(float(sum(values(at).sum() for at in pieces)))) / self.rows

        def weighted(values: Array, at: slice) -> Array:
            return weights[at] * values if weights.size else values

        def length(at: slice) -> Array:
            return weighted(squares[at] + intercept, at)

        self.mean_target, self.target_variance = 0.0, 1.0
        if self.loss.targets == "real":
            center = self.mean_target = mean(lambda at: weighted(y[at].astype(float), at))
            self.target_variance = mean(
                lambda at: weighted((y[at].astype(float) - center) ** 2, at)
            )
        spread = np.sqrt(self.target_variance) or 1.0
        slope = float(spread) if type(self.loss) is Squared else 1.0
        self.sizes = Sizes(self.rows, mean(lambda at: squares[at]), float(spread), slope)
        # Each row counts by its weight, so a few rows that make up much of the loss set the step.
        bends = np.broadcast_to(1.0, y.size) if self.bends is None else self.bends
        self.mean_square = mean(lambda at: weighted(length(at) * bends[at], at)) or 1.0
        self.longest_square = self.largest(max((length(at).max() for at in pieces), default=0.0))
        # The automatic step is derived from `row_square`. Where a long row could make the run
        # explode, it gives such rows more weight, and keeps the step stable for the longest.
        self.row_square = self.mean_square
        if not self.loss.bounded_slope and self.longest_square > self.mean_square:
            typical = mean(lambda at: length(at) ** 2) / mean(length)
            self.row_square = max(typical, self.longest_square / 4)

    def _current(self, objective: Objective) -> Objective:
        model, loss = pack(self.model, self.dtype), pack(self.loss, self.dtype)
        return objective._replace(model=model, loss=loss)

    @property
    def objective(self) -> Objective:
        return self._arrays.objective

    @property
    def data(self) -> Data:
        return self._arrays.objective.data

    @property
    def layout(self) -> Layout:
        return self.model.parameter_layout(self.data)

    @property
    def typical_weight(self) -> float:
        """Roughly how far a weight has to move for the scores to reach the size of the targets."""
        length = self.row_square * self.model.sensitivity(self.data, self.sizes)
        spread = self.sizes.target
        target = spread if self.objective.offset else np.hypot(self.mean_target, spread)
        return float(target / np.sqrt(length))

    @property
    def has_values(self) -> bool:
        """False if every stored value is 1. All MPI ranks agree, even those without rows."""
        return isinstance(self.data.X, DenseRows | SparseRows)

    @property
    def counts(self) -> Array:
        """How many rows hold each weight."""
        return self._arrays.counts

    def arrays(self, shared: bool = False) -> Arrays:
        """Return the arrays that workers read, with the current version of the user's code.

        With `shared`, the arrays move to shared memory permanently, and the private copy is
        dropped.
        """
        arrays = self._arrays._replace(objective=self._current(self.objective))
        self._arrays = share(arrays) if shared else arrays
        return self._arrays

    def reordered(self, name: str, copy: Callable[[Objective], Objective], shared: bool) -> Arrays:
        """The same with the rows in another order. Their `copy` is made once, and kept by name."""
        objective = self._current(self.derived.get(name) or copy(self.objective))
        arrays = self._arrays._replace(objective=objective)
        arrays = share(arrays) if shared else arrays
        self.derived[name] = arrays.objective
        return arrays

    def in_blocks(self, shared: bool = False) -> Arrays:
        """With ratings in the order that `blocks.py` describes."""
        if self.bins == 1:
            return self.arrays(shared)
        return self.reordered("blocks", lambda rows: blocks.in_blocks(rows, self.bins), shared)

    def initial(self, seed: int) -> Array:
        w = self.model.initial(self.data, self.sizes, np.random.default_rng(seed))
        if np.shape(w) != (self.size,):
            raise OptionError(f"the model's initial weights must be a vector of {self.size}")
        return self.with_unused_at_zero(np.asarray(w, self.dtype))

    def with_unused_at_zero(self, w: Array) -> Array:
        """Set penalised weights that no row uses to their optimum, 0. No update would do so."""
        unused = self.counts == 0
        unused[: self.unpenalised] = False
        return np.where(unused, self.dtype.type(0), w) if w[unused].any() else w

    @once_per_risk
    def untouched(self) -> Array:
        """Marks the penalised weights that the rows say nothing about, which a warm start keeps.

        A column that stores only zeros counts as absent, so that dense and sparse rows agree.
        """
        rows, counts = self.data.X, self.counts
        if self.has_values:
            if isinstance(rows, DenseRows):
                held = np.count_nonzero(rows.values.reshape(-1, self.data.features), axis=0)
            else:
                held = np.bincount(rows.columns[rows.values != 0], minlength=self.data.features)
            by_weight = self.model.counts(self.data, self.rows, self.total(held))
            counts = counts if by_weight is None else by_weight
        return (counts == 0) & (np.arange(self.size) >= self.unpenalised)

    def matrix(self, pick: Array | None = None) -> Any:
        return to_scipy(self.data.X, self.objective.y.size, self.data.features, pick)

    def sampled_rows(self, least: int = 0) -> Array:
        """An evenly spread sample of the rows, for estimates."""
        entries = self.entries / self.size * self.data.features
        stride = max(1, min(self.rows // max(least, _ROWS_SAMPLED), int(entries) // 100_000))
        if not self.is_sharded:
            return np.arange(0, self.rows, stride)
        return np.flatnonzero(self.row_numbers() % stride == 0)
