"""The local steps of a compiled model, in the same kernels that per-sample strategies use."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.engine.job import Job, Variables
from parsgd.engine.rounds.corrections import catch_up_all
from parsgd.engine.rounds.local_batches import (
    LocalBatch,
    ShownBatch,
    apply_batch,
    descend_in_batches,
)
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.samples.assembly import row_sums, task_of_rows
from parsgd.engine.samples.task import BLOCK, LIMIT, NEXT, Task, descend
from parsgd.engine.updates.scale import DIVISOR, ScalePenalty, fold_divisor, resume_at
from parsgd.kernels.compiler import Array, bound
from parsgd.problem.gradients import Gradient


class CompiledSteps(LocalSteps):
    def __init__(self, job: Job, rank: int, variables: Variables) -> None:
        super().__init__(job, rank, variables)
        task = task_of_rows(job, variables, rank, self._feed, self._state)
        self._budget = task.feed.budget.data  # it is quicker to write than an array is
        self._scale = ScalePenalty.create(job.penalty.l2, BLOCK)  # in use only within `train`
        if job.in_batches or job.plan.exchanges_gradients:
            kind, room = (
                (ShownBatch, 1 + 3 * job.size) if job.rule.sees_updates else (LocalBatch, 0)
            )
            self._batch = kind(row_sums(job), np.zeros(1, np.int64), np.zeros(room, job.dtype))
        if job.plan.exchanges_gradients:
            stale = task._replace(state=task.state._replace(as_read=self._as_read))
            self._apply_batch = bound(apply_batch, stale, self._batch, later=(0, 0, 0))
        if job.plan.exchanges_gradients and rank < job.workers:
            self._add_rows = bound(descend_in_batches, task, self._batch, 0)
        if job.plan.trains and rank < job.workers:
            self.loop = self._compile_training(task)

    def _compile_training(self, task: Task) -> Callable[[], None]:
        job = self._job
        task = task._replace(feed=task.feed._replace(curve=self._local_curve))
        if self._correction:
            self._catch_up = bound(catch_up_all, self._correction, self.w)
            task = task._replace(unit=self._correction)
        if job.plan.local_loop:
            return job.plan.local_loop(job, task)
        if job.in_batches:
            return bound(descend_in_batches, task, self._batch, job.plan.batch_size)
        if job.is_scaled:
            task = task._replace(penalty=self._scale)
            scaled = self.w[job.penalty.unpenalised :], self._scale.state
            self._reduce_divisor = bound(resume_at, *scaled, later=(0,))
            self._fold_divisor = bound(fold_divisor, *scaled)
        return bound(descend, task)

    def restart_rule(self) -> None:
        super().restart_rule()
        self._count_updates_from(self._restarted_at)

    def _count_updates_from(self, first: int) -> None:
        """A rule may ask how many updates it has made, and the loop is bound to that offset."""
        if self._job.rule.is_plain or not self.loop or self._job.plan.local_loop:
            return
        task, *rest = self.loop.args
        state = task.state._replace(earlier=self._job.resumed.updates - first)
        self.loop = functools.partial(self.loop.func, task._replace(state=state), *rest)

    def _run(self, loop: Callable[[], None], rows: int) -> None:
        self._budget[NEXT], self._budget[LIMIT] = self.rows, self.rows + rows
        self.rows += rows
        loop()

    def train(self, rows: int) -> float:
        job, before = self._job, self.updates
        if job.is_scaled:
            for done in range(0, rows, job.longest_stretch):
                self._reduce_divisor(self.rows)
                self._run(self.loop, min(job.longest_stretch, rows - done))
        else:
            self._run(self.loop, rows)
        self.updates = int(self._batch.updates[0]) if job.in_batches else before + rows
        self.stalenesses[0] += self.updates - before
        return rows

    def end_training(self) -> None:
        if self._job.is_scaled:
            self._fold_divisor()
        if self._correction:
            self._catch_up()

    @property
    def divisor(self) -> float:
        return float(self._scale.state[DIVISOR])

    def add_to_gradient(self, rows: int) -> None:
        self._run(self._add_rows, rows)

    def take_gradient(self) -> Gradient:
        gradient = self._batch.sums.totals.copy().view(Gradient)
        self.discard_gradient()
        return gradient

    def discard_gradient(self) -> None:
        self._batch.sums.clear()

    def _apply(self, gradient: Array, sample: int, version: int, staleness: int) -> None:
        self._batch.sums.totals[:] = gradient
        self._apply_batch(sample, version, staleness)
        self.updates += 1

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._count_updates_from(self._restarted_at)

    def _arrays(self) -> dict[str, Array]:
        own = {"scale": self._scale.state}
        if self._job.in_batches or self._job.plan.exchanges_gradients:
            own["batches"] = self._batch.updates
        return super()._arrays() | own
