"""Hands each whole update to a rule in Python, in place of the compiled writes of `writer.py`."""

from typing import Any, NamedTuple

from parsgd.kernels.callbacks import call_python
from parsgd.kernels.compiler import Array, Index, Real, i64, methods
from parsgd.kernels.intrinsics import address_of


@methods
class OptimizerWrites(NamedTuple):
    function: int  # the `id` of `Batches.optimizer`
    numbers: Array  # the step and the gradient's scale, since a call can pass only integers

    def writer(self, rule: Any, state: Any, penalty: Any, step: Real, phase: Real) -> Any:
        self.numbers[0] = step
        return OptimizerWriter(self, state)


@methods
class OptimizerWriter(NamedTuple):
    writes: OptimizerWrites
    state: Any

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        """With no penalty left to apply, an update is one run."""
        numbers = self.writes.numbers
        numbers[1] = scale
        where = i64(address_of(w, 0)), i64(address_of(source, 0)), i64(address_of(numbers, 0))
        call_python(self.writes.function, where)
