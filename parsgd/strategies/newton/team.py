"""Who adds up the shards' sums: the workers of a run, or processes that only measure."""

from collections.abc import Callable
from typing import Any, Protocol

from parsgd.engine.rounds.worker import Worker
from parsgd.kernels.compiler import Array


class OutOfPasses(Exception):
    """The budget is spent, perhaps in the middle of an iteration."""


class Team(Protocol):
    async def sweep(self, work: Callable[[], Array]) -> Array:
        """The sum over all shards of what `work` finds in a pass over one."""

    async def calculate(self, work: Callable[[], Array]) -> Array:
        """The same for work that reads a few numbers of each row, and not its features."""

    def spend(self, numbers: float) -> None:
        """Tell a simulator of other arithmetic."""


class Workers:
    # Evaluating a loss takes about as long as one pass over so many numbers.
    _NUMBERS_PER_SCORE = 256

    def __init__(self, worker: Worker) -> None:
        self._worker, self.spend = worker, worker.spend

    async def sweep(self, work: Callable[[], Array]) -> Array:
        if not self._worker.has_steps_left:
            raise OutOfPasses
        return await self._worker.sum(await self._worker.sweep(work))

    async def calculate(self, work: Callable[[], Array]) -> Array:
        worker = self._worker
        scores = worker.shard_size * worker.job.source.objective.data.outputs
        return await worker.sum(worker.calculate(work, self._NUMBERS_PER_SCORE * scores))


class OffTheClock:
    """It never waits. `total` adds up over the machines that hold the rows."""

    def __init__(
        self, total: Callable[[Any], Any], passes: int, is_stopped: Callable[[], bool]
    ) -> None:
        self._total, self._passes, self._is_stopped = total, passes, is_stopped

    async def sweep(self, work: Callable[[], Array]) -> Array:
        if not self._passes or self._is_stopped():
            raise OutOfPasses
        self._passes -= 1
        return await self.calculate(work)

    async def calculate(self, work: Callable[[], Array]) -> Array:
        return self._total(work())

    def spend(self, numbers: float) -> None:
        pass
