"""How the changes that workers have made to their own copies of the weights become one change."""

from collections.abc import Iterable, Sequence

import numpy as np

from parsgd.engine.rounds.worker import Worker
from parsgd.kernels.compiler import Array
from parsgd.support.values import Value


class Merge(Value):
    async def of_workers(self, worker: Worker, change: Array) -> Array:
        """The merge of the change that each worker's last `train` made. All of them call this."""
        raise NotImplementedError

    def at_server(self, changes: Iterable[Array], weights: Sequence[float]) -> Array:
        """The merge of changes that have arrived, each of which stands for so many rows."""
        raise NotImplementedError

    async def round(self, worker: Worker, steps: int | None) -> None:
        """All workers take local steps from the same weights, and end at the same weights."""
        w, snapshot = worker.weights, worker.weights.copy()
        await worker.train(steps)
        np.add(snapshot, await self.of_workers(worker, w - snapshot), out=w)


class Mean(Merge):
    """Each change counts for the rows that it stands for."""

    async def of_workers(self, worker: Worker, change: Array) -> Array:
        return await worker.average(change, worker.counted * worker.importance, compressed=True)

    def at_server(self, changes: Iterable[Array], weights: Sequence[float]) -> Array:
        shares = np.divide(weights, sum(weights) or 1)
        return np.asarray(sum(share * each for share, each in zip(shares, changes, strict=True)))

    async def round(self, worker: Worker, steps: int | None) -> None:
        if worker.job.compressor:  # only a change can be compressed
            await super().round(worker, steps)
        else:  # the mean of the weights themselves needs no snapshot
            await worker.train(steps)
            await worker.average(worker.weights, worker.counted * worker.importance)


class Sum(Merge):
    """As if one worker had taken everyone's steps."""

    async def of_workers(self, worker: Worker, change: Array) -> Array:
        return await worker.sum(worker.importance * change, compressed=True)
