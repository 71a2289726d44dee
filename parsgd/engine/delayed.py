"""One worker whose updates are applied late, for `Simulator(delay=...)` and for trial runs."""

import collections
import dataclasses
from typing import Any

from parsgd.engine.job import Job
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.samples.task import Task, descend


class _DelayedRows(SampleStrategy):
    """Plain SGD on a simulated task, which holds each write back."""

    def work(self, task: Task, shared: None) -> None:
        descend(task)


class _DelayedBatches(RoundStrategy):
    delay: int

    async def work(self, worker: Worker) -> None:
        queue: collections.deque[Any] = collections.deque()
        while not worker.finished:
            queue.append((await worker.gradient(), worker.updates))
            while queue and (len(queue) > self.delay or worker.finished):
                worker.apply(*queue.popleft())


def with_fixed_delay(job: Job, delay: int) -> Job:
    """The job of a serial strategy, with every update so stale."""
    if not job.in_batches:
        return dataclasses.replace(job, strategy=_DelayedRows(rule=job.rule))
    plan = dataclasses.replace(job.plan, trains=False, exchanges_gradients=True)
    return dataclasses.replace(job, strategy=_DelayedBatches(delay, rule=job.rule), plan=plan)
