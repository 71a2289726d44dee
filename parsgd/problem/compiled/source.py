"""The part of a compiled risk that travels to the workers."""

import dataclasses
import functools
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models.base import Layout, Model
from parsgd.problem.compiled.coordinates import most_writes
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.gradients import Gradient, GradientSource
from parsgd.problem.usage import Usage


@dataclasses.dataclass(frozen=True, eq=False)
class CompiledRows(GradientSource):
    model: Model
    _objective: Objective
    usage: Usage
    scratch_size: int

    reads_rows = True
    process_bytes = 130e6

    @property
    def objective(self) -> Objective:
        return self._objective

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.objective.y.dtype

    @property
    def intercept(self) -> bool:
        return self.objective.data.intercept

    @property
    def data_bytes(self) -> int:
        objective = self.objective
        return sum(x.nbytes for x in (*objective.data.X, objective.y, objective.sample_weight))

    @functools.cached_property
    def layout(self) -> Layout:
        return self.model.parameter_layout(self.objective.data)

    @functools.cached_property
    def longest_row(self) -> int:
        """Unless the model states it, finding out takes a pass over the data."""
        if stated := self.model.most_writes(self.objective.data):
            return int(stated)
        return most_writes(self.objective, self.usage.counts.size, self.scratch_size)

    @property
    def gradient_size(self) -> int:
        return 2 * self.usage.counts.size + 1

    @property
    def idle_weights(self) -> int:
        outputs = self.objective.data.outputs
        return 0 if self.intercept or self.usage.counts[:outputs].any() else outputs

    def gradient_of(self, values: Array, tally: Array, all_rows: int) -> Gradient:
        """Each weight gets its mean share of the penalty."""
        touches = self.usage.counts * (tally[-1] / all_rows)
        return np.concatenate([values, touches, tally]).view(Gradient)
