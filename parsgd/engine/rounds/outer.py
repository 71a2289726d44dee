"""The outer optimiser, which takes a merged change of the weights as a gradient."""

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.updates.optimizer import CompiledOptimizer
from parsgd.engine.updates.state import State
from parsgd.kernels.compiler import Array
from parsgd.problem.penalty import Penalty
from parsgd.rules.base import Moment, Rule, clip_factor


class OuterOptimizer:
    """It has state of its own, and adds no penalty: the local steps have applied that."""

    def __init__(self, rule: Rule, job: Job, w: Array) -> None:
        self._w, self._clip, self._gradient = w, rule.largest_norm, np.zeros_like(w)
        self._marks = np.zeros(job.source.marks)  # so that only what has changed counts as used
        slots = tuple(np.zeros_like(w) for _ in range(rule.slots))
        state = State.create(rule, w, slots, job.usage.inverse_counts)
        own = job.source.own_optimizer(rule, w)
        self._optimizer = own or CompiledOptimizer(rule, state, Penalty(0.0), job)
        self._updates = 0

    def descend(self, gradient: Array, step: float) -> None:
        self._gradient[:] = gradient
        if self._clip:
            self._gradient *= clip_factor(float(np.linalg.norm(gradient)), self._clip)
        self._optimizer.step(self._w, self._gradient, self._marks, step, Moment(self._updates))
        self._updates += 1
