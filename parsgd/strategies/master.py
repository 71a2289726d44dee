from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.job import Job, Variables
from parsgd.engine.plan import Access, Plan
from parsgd.engine.samples.coordination import Queue
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.samples.task import Task
from parsgd.kernels.compiler import kernel
from parsgd.kernels.locks import Lock, Zeros
from parsgd.support.arguments import argument, whole_or


@kernel
def send_gradients(task: Task, queue: Queue) -> None:
    while task.claim():
        for k in range(task.claimed()):
            task.fetch(k)
            ticket = queue.reserve(task)  # reserve before reading, to bound staleness
            queue.put(task, ticket, task.read_into(k, task.scratch))


@kernel
def apply_gradients(task: Task, queue: Queue, lock: Lock) -> None:
    while queue.wait(task):
        visit = queue.get(task)
        lock.acquire(task)  # nobody else writes, but the method is defined with it, and pays for it
        task.write(visit)
        lock.release()
        queue.done(task)


class Master(SampleStrategy):
    """Workers read the shared vector; one master process applies all updates, in one order.

    A worker's message holds the row's number, its position in the run, its step size, a version
    stamp, and the model's scratch array, which for a linear model is one slope. The master also has
    the data, so it can rebuild the whole gradient from these. For a batch, the message holds
    the gradient itself.

    At most `in_flight` updates are between their read and their write, so staleness stays below
    that number. "auto" is twice the number of workers, and at least 8.

    The master is one more process, so by default there is one worker fewer than there are cores.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> options = {"epochs": 1, "diagnose": True, "backend": parsgd.Simulator()}
        >>> parsgd.run(problem, parsgd.Master(in_flight=4), 8, **options).staleness.size
        4
    """

    in_flight: int | str = argument(whole_or("auto", most=1 << 16), default="auto")
    batch_size: int = argument(whole_or("tune"), default=1)

    def share(self, job: Job, variables: Variables, zeros: Zeros) -> tuple[Queue, Lock]:
        return Queue.create(zeros, job, job.plan.access.in_flight), Lock.create(zeros)

    def work(self, task: Task, shared: tuple[Queue, Lock]) -> None:
        send_gradients(task, shared[0])

    def serve(self, task: Task, shared: tuple[Queue, Lock]) -> None:
        apply_gradients(task, *shared)

    def access(self, job: Facts) -> Access:
        in_flight = max(8, 2 * job.workers) if self.in_flight == "auto" else int(self.in_flight)
        return Access(
            locks_write=True,
            in_flight=in_flight,
            scalable=True,
            batch_size=self.batch_size,
            uses_row_numbers=False,
        )

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        access = self.access(facts)
        batch, in_flight = min(access.batch_size, facts.rows), access.in_flight or facts.workers
        staleness = in_flight - 1
        if not facts.reads_rows:
            # A write takes little time beside a network's gradient, so the queue stays short. But
            # a worker reads again before its own last update has landed.
            staleness = min(staleness, facts.workers)
        step = curvature.in_batches_of(batch).step(batch, 0 if access.locks_read else staleness)
        return Plan(step, batch, settings={"in_flight": access.in_flight}, access=access)
