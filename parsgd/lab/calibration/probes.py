"""The small strategies that `calibrate` times. None of them is meant to train anything."""

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.job import Job, Variables
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.samples.task import Task
from parsgd.kernels.compiler import kernel
from parsgd.kernels.locks import Lock, Zeros


@kernel
def _visit_rows(task: Task, lock: Lock, locks: bool, writes: bool) -> None:
    while task.claim():
        for k in range(task.claimed()):
            visit = task.read(k)
            if locks:
                lock.acquire(task)
            if writes:
                task.write(visit)
            if locks:
                lock.release()


class Visits(SampleStrategy):
    """Reads each row, and then takes a lock, or writes, or both, or neither."""

    locks: bool = False
    writes: bool = False

    def share(self, job: Job, variables: Variables, zeros: Zeros) -> Lock:
        return Lock.create(zeros)

    def work(self, task: Task, shared: Lock) -> None:
        _visit_rows(task, shared, self.locks, self.writes)


class Merges(RoundStrategy):
    """Averages the weights after every row."""

    async def work(self, worker: Worker) -> None:
        while not worker.finished:
            await worker.average(worker.weights, await worker.train(1))

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        return Plan(curvature.step(), local_steps=1)
