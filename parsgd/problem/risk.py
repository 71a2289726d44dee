"""The contract for what is minimised: the mean loss, as a function of one flat weight vector."""

import abc
import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models import Loss, Model
from parsgd.models.base import Layout
from parsgd.models.losses import BestConstant
from parsgd.problem.gradients import GradientSource
from parsgd.problem.memo import Memo
from parsgd.problem.penalty import Penalty
from parsgd.problem.ranks import Spread
from parsgd.problem.usage import Usage

Found = TypeVar("Found")
AnyRisk = TypeVar("AnyRisk", bound="Risk")


def once_per_risk(find: Callable[[AnyRisk], Found]) -> Callable[[AnyRisk], Found]:
    """Keeps a function's answer, until the user's model or loss is edited."""

    @functools.wraps(find)
    def remembered(risk: AnyRisk) -> Found:
        return risk.memo.answer(find, lambda: find(risk))

    return remembered


class Risk(abc.ABC):
    """`CompiledRisk`, `PythonRisk` and `DatasetRisk` implement it.

    Problems that differ only in their penalty share one.
    """

    usual_batch: ClassVar[int]  # the rows in an update, where parsgd picks the strategies
    cheap_writes: ClassVar[float]  # the writes of weights that a default run may spend on epochs
    suits_hogwild: ClassVar[bool] = False  # whether that is the default for several workers

    model: Model
    loss: Loss
    count: int  # of rows or items
    spread: Spread  # over the processes that hold them
    dtype: np.dtype[Any]
    size: int  # of the vector
    usage: Usage
    entries: float  # the weights that an epoch writes
    memo: Memo

    # The vector.

    @property
    @abc.abstractmethod
    def layout(self) -> Layout: ...

    @abc.abstractmethod
    def initial(self, seed: int) -> Array: ...

    @abc.abstractmethod
    def parts(self, w: Array) -> dict[str, Array]:
        """By name, and in the order of the user's features. It only indexes and reshapes `w`."""

    @abc.abstractmethod
    def penalty(self, l2: float, l1: float) -> Penalty:
        """It leaves out the weights that the model exempts."""

    def untouched(self) -> Array:
        """Marks the penalised weights that the rows say nothing about, which a warm start keeps."""
        return np.zeros(self.size, bool)

    # The mean loss.

    @abc.abstractmethod
    def value(self, w: Array) -> float: ...

    @abc.abstractmethod
    def gradient(self, w: Array) -> Array: ...

    @abc.abstractmethod
    def best_constant(self) -> BestConstant:
        """What any fitted model should beat. Its loss is NaN if there is no such thing."""

    @abc.abstractmethod
    def source(self) -> GradientSource:
        """What the workers of one run get the gradients of their batches from."""

    def to_check(self, penalty: Penalty, w: Array) -> tuple[Callable[[Array], float], Array]:
        """A function and its gradient at `w`, computed as in training, for `check_gradient`."""
        return lambda v: self.value(v) + penalty.value(v), penalty.subgradient(w, self.gradient(w))

    def typical_weight(self) -> float:
        """Roughly how far a weight has to move for the scores to reach the size of the targets."""
        return 1.0

    def own_metrics(self, w: Array) -> dict[str, float]:
        """Figures on test data that are not worked out from scores."""
        return {}

    # The data.

    @abc.abstractmethod
    def labels(self) -> Array:
        """What shards by label are made from."""

    @abc.abstractmethod
    def identity(self) -> list[Array]:
        """Arrays that differ whenever the data does."""

    def code(self) -> tuple[Any, ...]:
        """The objects whose code decides the objective, for the keys of a study's runs."""
        return self.model, self.loss

    @property
    def bins(self) -> int:
        """For ratings, the number on each side of their blocks; see `rows/blocks.py`."""
        return 1

    def quickest_order(self, is_simulated: bool, may_renumber: bool) -> str:
        """The `sampling` in which single rows come soonest from memory."""
        return "reshuffle"

    def placed(self, sampling: str, shared: bool) -> tuple[GradientSource, Array | None]:
        """The source, with its rows in the order that suits this sampling, and maybe shared.

        If they were shuffled, the second value has the row that each place holds.
        """
        return self.source(), None

    # Around a run.

    def refresh(self) -> None:  # noqa: B027
        """Pick up any edit to the user's compiled model or loss."""

    def vet(self) -> list[str]:
        """Raise an error if the model would be trained wrongly, and return any lesser doubts."""
        return []

    def doubt_about(self, loss: float) -> str:
        """Advice if a run's mean loss shows a failure that is typical of this kind of model."""
        return ""

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """A run is inside this."""
        return contextlib.nullcontext()

    def set_aside(self) -> contextlib.AbstractContextManager[None]:
        """Within a run, the user's callback is inside this."""
        return contextlib.nullcontext()

    def carry(self, buffers: Mapping[str, Array]) -> None:  # noqa: B027
        """Until `in_use` ends, evaluate and start workers with these in place of the model's."""

    def buffers_at(self, w: Array) -> dict[str, Array]:
        """The parts of the model that are not trained, by their stored names."""
        return {}
