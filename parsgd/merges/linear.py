"""The mean and the sum. Unless workers lie, each is one all-reduce, with no `combine`."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from parsgd.engine.rounds.collectives import Pending
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.worker import Worker
from parsgd.kernels.compiler import Array
from parsgd.merges.base import Merge, State
from parsgd.problem.gradients import Gradient


class Mean(Merge):
    """The mean, in which each update counts for the rows that it stands for.

    Example:
        >>> parsgd.merges.Mean().combine(np.array([[1.0], [2], [30]]), np.ones(3), {}).tolist()
        [11.0]
    """

    command: ClassVar[str] = "average"
    passes: ClassVar[float] = 0  # an all-reduce adds on its way
    adds_up: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "combine" in vars(cls):  # what follows would never call it
            raise TypeError(f"{cls.__name__} has its own `combine`, so its base must be Merge")

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        return np.average(updates, 0, weights)

    def averaged(self, count: int) -> int:
        return count

    async def round(self, worker: Worker, steps: int | None) -> None:
        if worker.job.compressor or worker.job.liars:  # both need the change
            await super().round(worker, steps)
        else:  # the mean of the weights themselves needs no snapshot
            await worker.train(steps)
            await worker.average(worker.weights, self._weight(worker, worker.counted))

    async def of_changes(self, worker: Worker, change: Array) -> Array:
        if worker.job.liars:
            return await super().of_changes(worker, change)
        return await worker.average(change, self._weight(worker, worker.counted), compressed=True)

    def start_merge(
        self, worker: Worker, change: Array, counted: float, name: Any = None
    ) -> Pending:
        if worker.job.liars:
            return super().start_merge(worker, change, counted, name)
        return worker.start_average(
            change, self._weight(worker, counted), compressed=True, name=name
        )

    async def finish_merge(self, worker: Worker, pending: Pending, name: Any = None) -> Array:
        return await (super().finish_merge(worker, pending, name) if worker.job.liars else pending)

    async def of_gradients(self, worker: Worker, gradient: Gradient) -> Array:
        if worker.job.liars:
            return await super().of_gradients(worker, gradient)
        gradient.weigh(worker.importance)
        return await worker.sum(gradient, compressed=True)

    def at_server(
        self,
        server: Server,
        ranks: Sequence[int],
        changes: Iterable[Array],
        weights: Sequence[float],
    ) -> Array:
        if server.job.liars:
            return super().at_server(server, ranks, changes, weights)
        shares = np.divide(weights, sum(weights) or 1)
        return np.asarray(sum(share * each for share, each in zip(shares, changes, strict=True)))


class Sum(Merge):
    """The sum of the changes, as if one worker had taken everyone's steps; for Synchronous.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.Synchronous(merge="sum"), workers=2, epochs=5).objective
        0.44
    """

    passes: ClassVar[float] = 0
    adds_up: ClassVar[bool] = True

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        return weights @ updates

    async def of_changes(self, worker: Worker, change: Array) -> Array:
        if worker.job.liars:
            return await super().of_changes(worker, change)
        return await worker.sum(worker.importance * change, compressed=True)

    def _weight(self, worker: Worker, counted: float) -> float:
        return super()._weight(worker, 1.0 if counted else 0.0)
