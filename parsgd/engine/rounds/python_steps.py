"""The local steps of a model in Python. They are the plain loop: fetch, loss, backward, step."""

import numpy as np

from parsgd.engine.job import Job, Variables
from parsgd.engine.rounds.corrections import correct_all
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.samples.task import sample_at
from parsgd.engine.updates.optimizer import CompiledOptimizer
from parsgd.engine.updates.state import State
from parsgd.kernels.compiler import Array, bound
from parsgd.kernels.curve import fill_steps
from parsgd.kernels.sampling import draw_rows
from parsgd.problem.gradients import DenseGradient, Gradient
from parsgd.problem.python.source import PythonBatches
from parsgd.rules.base import Moment, Optimizer


class PythonSteps(LocalSteps):
    def __init__(self, job: Job, rank: int, variables: Variables, source: PythonBatches) -> None:
        super().__init__(job, rank, variables)
        w, rule, self._batch_size = self.w, job.rule, job.plan.batch_size
        self._learner = source.learner(
            rank, rule, job.penalty, self._batch_size, job.key_of(rank), w
        )
        self._mean, self._marks = np.zeros_like(w), np.zeros(source.marks, w.dtype)
        self._choose_optimizers()
        self._batch: list[Array] = []  # the rows of the gradient that is being gathered
        self._step = np.zeros(1)
        self._draw = bound(draw_rows, self._feed.sampler, later=(0, self._feed.rows))
        self._fill_step = bound(fill_steps, self._local_curve, job.rows, later=(0, 0, self._step))
        if self._correction:
            self._correct = bound(correct_all, self._correction, w, later=(0.0,))

    def _choose_optimizers(self) -> None:
        self._optimizer = self._optimizer_for(self._state)
        stale = self._state._replace(as_read=self._as_read)
        self._for_sums = self._optimizer_for(stale) if self._as_read.size else self._optimizer

    def restart_rule(self) -> None:
        super().restart_rule()
        if self._learner.optimizer:
            self._learner.restart_optimizer()
            self._choose_optimizers()

    def _optimizer_for(self, state: State) -> Optimizer | CompiledOptimizer:
        job = self._job
        own = self._learner.optimizer
        return own or CompiledOptimizer(job.rule, state, job.proximal_penalty, job)

    def train(self, rows: int) -> float:
        w, gradient, marks, counted = self.w, self._mean, self._marks, 0.0
        end, per_epoch = self.rows + rows, self._feed.sampler.size
        while self.rows < end:
            step, (epoch, within) = self._next_step(), divmod(self.rows, per_epoch)
            batch = self._next_rows(min(self._batch_size, end - self.rows, per_epoch - within))
            counted += self._learner.gradient(w, batch, gradient, marks)
            self._learner.clip_and_decay(w, gradient)
            if self._correction:
                self._correct(step)
            moment = Moment(self.updates - self._restarted_at, epoch)
            self._optimizer.step(w, gradient, marks, step, moment)
            self.updates += 1
            self.stalenesses[0] += 1
        return counted

    def _next_step(self) -> float:
        self._fill_step(sample_at(self._feed, self.rows), 1, self._step)
        return float(self._step[0])

    def _next_rows(self, count: int) -> Array:
        self._draw(self.rows, rows := np.empty(count, np.uint32))
        self.rows += count
        self.burn_for(count)
        return rows

    def add_to_gradient(self, rows: int) -> None:
        self._batch.append(self._next_rows(rows))

    def take_gradient(self) -> Gradient:
        rows = np.concatenate([np.zeros(0, np.uint32), *self._batch])
        self.discard_gradient()
        count = self._learner.gradient(self.w, rows, self._mean, self._marks)
        return DenseGradient.from_mean(self._mean, self._marks, count, rows.size)

    def discard_gradient(self) -> None:
        self._batch.clear()

    def _apply(self, gradient: Array, sample: int, version: int, staleness: int) -> None:
        summed = DenseGradient.of(np.asarray(gradient), self.w.size)
        np.divide(summed.values, summed.count or 1, out=self._mean)
        self._learner.clip_and_decay(self.w, self._mean)
        step, moment = self._job.step_at(sample), Moment(self.updates, 0, staleness)
        self._for_sums.step(self.w, self._mean, summed.marks, step, moment)
        self.updates += 1
