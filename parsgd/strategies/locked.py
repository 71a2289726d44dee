from parsgd.engine.facts import Facts
from parsgd.engine.job import Job, Variables
from parsgd.engine.plan import Access
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.samples.task import Task
from parsgd.errors import flag
from parsgd.kernels.compiler import kernel
from parsgd.kernels.locks import Lock, Zeros
from parsgd.support.arguments import argument, whole_or


@kernel
def locked(task: Task, lock: Lock, reads: bool) -> None:
    while task.claim():
        for k in range(task.claimed()):
            task.fetch(k)
            if reads:
                lock.acquire(task)
            visit = task.read_into(k, task.scratch)
            if not reads:
                lock.acquire(task)
            task.write(visit)
            lock.release()


class Locked(SampleStrategy):
    """Workers apply their own updates under one lock, so none is lost.

    With `reads`, the lock also covers the read. No update is then stale, but only one worker
    computes at a time.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> options = {"epochs": 1, "diagnose": True, "backend": parsgd.Simulator()}
        >>> parsgd.run(problem, parsgd.Locked(reads=True), 4, **options).diagnosis.mean_staleness
        0.0
    """

    reads: bool = argument(flag, default=False)
    batch_size: int = argument(whole_or("tune"), default=1)

    def access(self, job: Facts) -> Access:
        return Access(
            locks_write=True,
            locks_read=self.reads,
            scalable=True,
            batch_size=self.batch_size,
            uses_row_numbers=False,
        )

    def share(self, job: Job, variables: Variables, zeros: Zeros) -> Lock:
        return Lock.create(zeros)

    def work(self, task: Task, shared: Lock) -> None:
        locked(task, shared, bool(self.reads))
