"""Applies a compiled rule to a whole vector: a gradient from Python, or an outer step."""

from typing import Any

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.updates.penalty import dither, per_row
from parsgd.engine.updates.state import State
from parsgd.engine.updates.writer import Writes, write_dense, writes_for
from parsgd.kernels.compiler import Array, bound, kernel
from parsgd.kernels.intrinsics import like
from parsgd.kernels.parts import pack
from parsgd.problem.penalty import Penalty
from parsgd.rules.base import Moment, Rule, Update


@kernel
def _update(
    rule: Rule,
    kept: State,
    writes: Writes,
    penalty: Any,
    edges: Array,
    no_indices: Array,
    workers: int,
    gradient: Array,
    step: float,
    number: int,
    epoch: int,
    staleness: int,
) -> None:
    state = kept.during(kept.w, epoch, number)
    rule.begin_update(state, Update(gradient, no_indices))
    step = like(kept.w, step * rule.damping(staleness, workers))
    writer = writes.writer(rule, state, penalty, step, dither(number))
    write_dense(writer, kept.w, edges, gradient)


class CompiledOptimizer:
    """It steps as an `Optimizer` does, on the weights in `state` or those between the `edges`."""

    def __init__(
        self, rule: Rule, state: State, penalty: Penalty, job: Job, edges: Array | None = None
    ) -> None:
        parts = writes_for(rule, penalty), per_row(penalty, job.rows, job.usage)
        edges = penalty.edges(job.size) if edges is None else edges
        rest = edges, np.zeros(0, np.uint32), job.workers
        later = state.w, 0.0, *Moment(0)
        self._update = bound(_update, pack(rule, job.dtype), state, *parts, *rest, later=later)

    def step(self, w: Array, gradient: Array, marks: Array, step: float, moment: Moment) -> None:
        self._update(gradient, float(step), *moment)
