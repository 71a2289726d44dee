"""How the loop of a per-sample strategy reaches a model in Python, and any optimiser of its own."""

from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.samples.task import Task
from parsgd.engine.samples.units import Unit, Visit
from parsgd.engine.updates.state import State
from parsgd.engine.updates.writer import Writes, write_dense
from parsgd.kernels.callbacks import Callback
from parsgd.kernels.compiler import Array, Index, Real, bound, i64, methods
from parsgd.kernels.sampling import Sampler, draw_rows
from parsgd.models.base import Sink
from parsgd.problem.python.learner import Learner
from parsgd.rules.base import Moment, Optimizer, Update


class _Fields(NamedTuple):
    gradient: Callback
    size: int
    rows: int  # of the whole problem
    edges: Array  # see `write_dense`
    marked: int  # the numbers after the gradient; see `BatchModel.marks`


@methods
class PythonBatch(_Fields, Unit):
    """The scratch is the batch's mean gradient, and then its marks."""

    @classmethod
    def create(
        cls, learner: Learner, sampler: Sampler, size: int, edges: Array, marks: int, dtype: Any
    ) -> "PythonBatch":
        per_epoch = -(-sampler.size // size)
        draw = bound(draw_rows, sampler, later=(0, np.zeros(0, np.uint32)))

        def gradient(w: Array, scratch: Array, position: float) -> None:
            epoch, number = divmod(int(position), per_epoch)
            rows = np.empty(min(size, sampler.size - number * size), np.uint32)
            draw(epoch * sampler.size + number * size, rows)
            mean = scratch[: w.size]
            with np.errstate(all="ignore"):
                learner.gradient(w, rows, mean, scratch[w.size : w.size + marks])
                learner.clip_and_decay(w, mean)

        return cls(Callback.create(gradient, dtype), size, sampler.size, edges, marks)

    def read(self, task: Task, visit: Visit, k: Index, scratch: Array) -> None:
        self.gradient.call(task.w, scratch, visit.position)

    def show(self, task: Task, state: State, row: Index, scratch: Array) -> None:
        task.rule.begin_update(state, Update(scratch[: task.w.size], task.feed.rows[:0]))

    def write(self, objective: None, sink: Sink, w: Array, row: Index, scratch: Array) -> None:
        write_dense(sink, w, self.edges, scratch)

    def fullness(self, row: Index) -> Real:
        return min(self.size, self.rows - i64(row) * self.size) / self.size

    def marks(self) -> Index:
        return self.marked


class _Step(NamedTuple):
    step: Callback


@methods
class OptimizerWrites(_Step, Writes):
    """Takes the place of the compiled writes of `writer.py`."""

    @classmethod
    def create(cls, optimizer: Optimizer, dtype: Any) -> "OptimizerWrites":
        def step(w: Array, scratch: Array, step: float) -> None:
            optimizer.step(w, scratch[: w.size], scratch[w.size :], step, Moment(0))

        return cls(Callback.create(step, dtype))

    def writer(self, rule: Any, state: State, penalty: Any, step: Real, phase: Real) -> Any:
        return _ToOptimizer(self.step, state, step)


@methods
class _ToOptimizer(NamedTuple):
    callback: Callback
    state: State
    step: Real

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        """With no penalty left to apply, an update is one run."""
        self.callback.call(w, source, self.step)
