"""The part of a risk in Python that travels to the workers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models.base import Layout
from parsgd.models.batch_model import BatchModel
from parsgd.problem.gradients import DenseGradient, Gradient, GradientSource, ModelState
from parsgd.problem.penalty import Penalty
from parsgd.problem.python.calls import EVALUATED_ROWS, Feed, naming_the_users_line
from parsgd.problem.python.learner import MOST_ROWS, Learner
from parsgd.problem.usage import Usage
from parsgd.rules import Rule
from parsgd.rules.base import Moment, Optimizer


@dataclasses.dataclass(eq=False)
class PythonBatches(GradientSource):
    """It belongs to one run, and knows the learners of this process."""

    model: BatchModel
    feed: Feed
    usage: Usage
    start: Array  # the model's own first weights
    buffers: Mapping[str, Array]  # those that the workers start with in place of the model's
    _layout: Layout
    _learners: dict[int, Learner] = dataclasses.field(default_factory=dict)

    reads_rows = False
    keeps_state = True
    process_bytes = 390e6

    def __post_init__(self) -> None:
        self.marks = self.model.marks()
        self.scratch_size = self.start.size + self.marks

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_learners": {}}

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.start.dtype

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def gradient_size(self) -> int:
        return self.scratch_size + 2  # the count and the rows

    @property
    def worker_bytes(self) -> float:
        return self.model.bytes_of_worker()

    def learner(
        self, rank: int, rule: Rule, penalty: Penalty, batch_size: int, key: int, w: Array
    ) -> Learner:
        def create(w: Array) -> Learner:
            trainee = self.model.for_worker(self.buffers, self.dtype)
            return Learner(self.model, trainee, self.feed, rule, penalty, batch_size, key, w)

        if not self._learners:
            self._rehearse(create(spare := w.copy()), spare, min(batch_size, MOST_ROWS))
        self._learners[rank] = create(w)
        return self._learners[rank]

    def own_optimizer(self, rule: Rule, w: Array) -> Optimizer | None:
        return rule.own_optimizer(self.model.for_worker({}, self.dtype), w)

    def proximal_part(self, penalty: Penalty) -> Penalty:
        return dataclasses.replace(penalty, l2=0.0) if penalty.l1 else Penalty(0.0)

    def _rehearse(self, learner: Learner, w: Array, rows: int) -> None:
        """A first update finds errors, imports and compiles, before the clock starts."""
        gradient, marks = np.empty_like(w), np.zeros(self.marks, w.dtype)
        with np.errstate(all="ignore"):
            learner.gradient(w, self._some_rows(rows), gradient, marks)
            learner.clip_and_decay(w, gradient)
        if learner.optimizer:
            with naming_the_users_line("the optimiser"):
                learner.optimizer.step(w, gradient, marks, 1e-9, Moment(0))

    def _some_rows(self, rows: int) -> Array:
        return np.arange(rows) % self.feed.count

    def state_of(self, rank: int) -> ModelState:
        return self._learners[rank].state() if rank in self._learners else ModelState({})

    def saved(self, rank: int) -> Any:
        return self._learners[rank].saved()

    def restore(self, rank: int, saved: Any) -> None:
        self._learners[rank].restore(saved)

    def batch_seconds(self, rows: int) -> float | None:
        some = self._some_rows(min(rows, EVALUATED_ROWS))
        with naming_the_users_line(type(self.model).__name__, some.size):
            batch = self.feed.batch(some, self.dtype, 0, True, np.empty_like(self.start))
            seconds = self.model.seconds_for(self.start, batch)
        return seconds and seconds * rows / some.size

    def gradient_of(self, values: Array, tally: Array, all_rows: int) -> Gradient:
        return DenseGradient.of(np.append(values, tally).astype(self.dtype), values.size)
