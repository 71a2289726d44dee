"""Gives each worker of `BufferedHogwild` its own copy of the hot weights."""

from typing import Any

import numpy as np

from parsgd.engine.job import Job, Variables
from parsgd.engine.samples.strategy import Shared
from parsgd.engine.samples.task import Task
from parsgd.engine.updates.state import PlainSums, RacedSums
from parsgd.kernels.compiler import Array
from parsgd.kernels.locks import Zeros
from parsgd.kernels.memory import overlay, zero_heads
from parsgd.kernels.reduction import mean_squared_spread
from parsgd.steps.buffering import stable_share
from parsgd.strategies.buffered_hogwild.buffers import Buffers, Tiers, add_pending, tier_ends

_PASSES = 60  # over the hot weights, which a simulator charges for finding the tiers


def _plan_tiers(job: Job) -> Tiers:
    hot, period, curvature = (
        job.plan.private_weights,
        job.settings["period"],
        job.settings["curvature"],
    )
    if job.rule.slots and not job.rule.remembers_rows:
        curvature = 1e30  # such a rule sets its own step, so assume the worst
    by_weight = np.maximum(job.counts[:hot], 1) / job.rows * curvature + job.penalty_curvature(hot)
    return Tiers(
        ends=tier_ends(job, period),
        period=period,
        inverse_curvature=(1 / by_weight).astype(job.dtype),
        floor=stable_share(job.workers),
        scaled_l2=float(job.penalty.l2) if job.is_scaled else 0.0,
        unpenalised=job.penalty.unpenalised,
        has_l1=job.penalty.l1 > 0,
    )


class PrivateCopies(Shared):
    def __init__(self, job: Job, variables: Variables, zeros: Zeros) -> None:
        rule = job.rule
        with job.preparation.timed(numbers=2 * job.size + _PASSES * job.plan.private_weights):
            tiers = _plan_tiers(job)
        exact = variables.slots if rule.remembers_rows and rule.slots else ()
        self._hot = job.plan.private_weights
        self._buffers = Buffers.create(tiers, (variables.w, *exact), job.workers, zeros)
        # Other slots, such as Adagrad's, stay private and are never merged.
        shape = job.workers, rule.slots - len(exact)
        self._slots = zero_heads(shape, self._hot, job.dtype, zeros)
        for k, earlier in enumerate(job.resumed.slots[len(exact) :]):
            self._slots[:, k, : self._hot] = earlier[: self._hot]

    def for_worker(self, task: Task, rank: int) -> tuple[Task, Any]:
        state, hot = task.state, self._hot
        w, *heads = *self._buffers.copies[rank, :, :hot], *self._slots[rank, :, :hot]
        if heads:
            sums = PlainSums() if hot == task.w.size else RacedSums(np.uint64(hot))
            state = state._replace(slots=tuple(map(overlay, heads, state.slots)), sums=sums)
        return task._replace(w=overlay(w, task.w), state=state), self._buffers._replace(rank=rank)

    def merged(self, w: Array) -> Array:
        add_pending(self._buffers, w := w.copy())
        return w

    def merged_slots(self, slots: tuple[Array, ...]) -> Array:
        merged, private = np.array(slots), self._slots[:, :, : self._hot].mean(0)
        if private.size:
            merged[:, : self._hot] = private
        return merged

    def copies(self) -> list[Array]:
        return [self._buffers.copies[:, 0], self._buffers.bases[:, 0]]

    def disagreement(self) -> float:
        return mean_squared_spread(self._buffers.copies[:, 0, : self._hot])
