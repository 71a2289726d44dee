"""Applies any rule to a vector that is no gradient of the rows, as a server optimiser does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.updates.state import PlainSums, State
from parsgd.kernels.compiler import Array, bound, kernel, u64
from parsgd.kernels.intrinsics import like
from parsgd.kernels.parts import pack
from parsgd.rules.base import Rule, Update


@kernel
def _descend(rule: Any, kept: State, update: Update, step: float, number: int) -> None:
    w = kept.w
    state = kept.during(w, 0, number)
    rule.begin_update(state, update)
    for j in range(u64(w.size)):
        direction, factor = rule.direction(state, j, update.values[j])
        w[j] -= like(w, step * factor * direction)


class OuterRule:
    """It has state of its own, and adds no penalty: the local steps have applied that."""

    def __init__(self, rule: Rule, job: Job, w: Array) -> None:
        self._w, self._clip, self._updates = w, rule.largest_norm, 0
        self._gradient = np.zeros_like(w)
        self._update: Callable[[float, int], None]
        if rule.in_python:
            model: Any = job.model
            update = rule.optimizer_for(model.for_worker({}, w.dtype), w.dtype)
            self._update = lambda step, _: update(w, self._gradient, step)
            return
        none = np.zeros(0, w.dtype)
        state = State(
            slots=tuple(np.zeros_like(w) for _ in range(rule.slots)) or (none,),
            slopes=np.zeros((0, 0), w.dtype),
            inverse_counts=job.arrays.inverse_counts,
            sums=PlainSums(),
            raced=False,
            is_adaptive=rule.is_adaptive,
            as_read=none,
            w=w,
            passes=0,
            number=0,
        )
        whole = Update(self._gradient, np.zeros(0, np.uint32))
        self._update = bound(_descend, pack(rule, w.dtype), state, whole, later=(0.0, 0))

    def descend(self, gradient: Array, step: float) -> None:
        self._gradient[:] = gradient
        if self._clip:
            self._gradient *= self._clip / max(self._clip, float(np.linalg.norm(gradient)))
        self._update(float(step), self._updates)
        self._updates += 1
