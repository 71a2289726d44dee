"""The outer optimiser, which takes a merged change of the weights as a gradient."""

import collections
from typing import Any

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.updates.optimizer import CompiledOptimizer
from parsgd.engine.updates.state import State
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.problem.penalty import Penalty
from parsgd.rules.base import Moment, Optimizer, Rule, clip_factor
from parsgd.storage.plain import put_back


class OuterOptimizer:
    """It has state of its own, and adds no penalty: the local steps have applied that."""

    def __init__(self, rule: Rule, job: Job, w: Array) -> None:
        self._w, self._clip, self._gradient = w, rule.largest_norm, np.zeros_like(w)
        self._marks = np.zeros(job.source.marks)  # so that only what has changed counts as used
        slots = tuple(np.zeros_like(w) for _ in range(rule.slots))
        state = State.create(rule, w, slots, job.usage.inverse_counts)
        self._rule, self._state, self._job = rule, state, job
        self._own = job.source.own_optimizer(rule, w)
        self._of_part = {(0, w.size): self._optimizer_of(0, w.size)}  # this compiles it
        self._updates = collections.Counter[int]()  # of each part, by its first weight

    def _optimizer_of(self, first: int, last: int) -> Optimizer | CompiledOptimizer:
        if self._own and last - first < self._w.size:
            raise OptionError(f"{self._rule!r} cannot take an outer step on a part of the weights")
        edges = np.array([first, last], np.int64)
        return self._own or CompiledOptimizer(
            self._rule, self._state, Penalty(0.0), self._job, edges
        )

    def descend(self, gradient: Array, step: float, part: slice) -> None:
        first, last, stride = part.indices(self._w.size)
        if stride != 1:
            raise OptionError(f"`descend` takes consecutive weights, not {part}")
        self._gradient[part] = gradient
        if self._clip:
            self._gradient[part] *= clip_factor(float(np.linalg.norm(gradient)), self._clip)
        moment = Moment(self._updates[first])
        if (first, last) not in self._of_part:
            self._of_part[first, last] = self._optimizer_of(first, last)
        self._of_part[first, last].step(self._w, self._gradient, self._marks, step, moment)
        self._gradient[part] = 0  # a rule may look at the whole vector
        self._updates[first] += 1

    def saved(self) -> dict[str, Any]:
        own = self._own and self._own.saved()
        return {"slots": self._state.slots, "updates": self._updates, "own": own}

    def restore(self, saved: dict[str, Any]) -> None:
        put_back(self._state.slots, saved["slots"])
        self._updates = saved["updates"]
        if self._own:
            self._own.restore(saved["own"])
