"""The base of strategies whose workers share one vector."""

from typing import Any, ClassVar

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.job import Job, Variables
from parsgd.engine.plan import Access, Plan
from parsgd.engine.samples.task import Task
from parsgd.engine.strategy import Strategy
from parsgd.kernels.compiler import Array
from parsgd.kernels.locks import Zeros


class SampleStrategy(Strategy):
    """Workers share one vector and one budget, and run a compiled loop over single rows.

    Write `work(self, task, shared)`, which calls a `@parsgd.kernel`. For one more process that
    receives from a `Queue`, also write `serve(self, task, shared)`. The same code runs on real
    processes and in the simulator.

    Your loop must follow three rules:

    - Keep your state in what `share` allocated. On real processes `work` is called once with an
      empty budget, to compile it, and then once for each slice of the run. It must return when
      `claim` gives 0, and must not wait for a worker that has already returned.
    - Do not rely on the size of a claim. It is up to 1,024 rows on real processes, and one row in
      the simulator.
    - Wait only through a `Lock`, `Counter`, `Barrier` or `Queue`, or call `task.pause()`. A loop
      that only watches a plain array never ends, since the compiler reads the array once.

    In `share`, `zeros(shape, dtype)` makes an array that all workers see, with no protection
    against races.

    Example:
        >>> @parsgd.kernel
        ... def read_and_write(task):
        ...     while task.claim():
        ...         for k in range(task.claimed()):
        ...             task.write(task.read(k))
        >>> class MyHogwild(parsgd.SampleStrategy):
        ...     def work(self, task, shared):
        ...         read_and_write(task)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, MyHogwild(), workers=2, epochs=20).objective
        0.48
    """

    in_rounds: ClassVar[bool] = False

    def work(self, task: Task, shared: Any) -> None:
        """Call a kernel that runs until `task.claim()` gives 0."""
        raise NotImplementedError

    def share(self, job: Job, variables: Variables, zeros: Zeros) -> Any:
        """Allocate what the workers have in common besides the vector, such as a lock."""
        return None

    def access(self, job: Facts) -> Access:
        return Access()

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        access = self.access(facts)
        batch = min(access.batch_size, facts.rows)
        staleness = 0 if access.locks_read else (access.in_flight or facts.workers) - 1
        return Plan(curvature.in_batches_of(batch).step(batch, staleness), batch, access=access)


class Shared:
    """What `share` may return if workers need things of their own, such as copies of weights.

    `BufferedHogwild` returns one. Anything else that `share` returns goes to every worker as it is,
    as in the example of `Counter`.
    """

    def for_worker(self, task: Task, rank: int) -> tuple[Task, Any]:
        """The two arguments that `work` is called with in this worker."""
        return task, self

    def merged(self, w: Array) -> Array | None:
        """The model for a checkpoint, if that is not just `w`. It must not change the run."""
        return None

    def merged_slots(self, slots: tuple[Array, ...]) -> Array:
        """A copy of the rule's slots, from which all workers of another run can go on."""
        return np.array(slots)

    def copies(self) -> list[Array]:
        """The arrays that hold weights, and so change with their scale."""
        return []

    def disagreement(self) -> float:
        """The mean squared distance of the workers' own weights from their mean."""
        return 0.0


class _SameForAll(Shared):
    def __init__(self, value: Any) -> None:
        self.value = value

    def for_worker(self, task: Task, rank: int) -> tuple[Task, Any]:
        return task, self.value


def allocate_shared(job: Job, variables: Variables, zeros: Zeros) -> Shared:
    assert isinstance(job.strategy, SampleStrategy)
    found = job.strategy.share(job, variables, zeros)
    return found if isinstance(found, Shared) else _SameForAll(found)


def run_loop(strategy: Strategy, task: Task, shared: Any) -> None:
    """Call `work`, or in the server's process `serve`."""
    getattr(strategy, "serve" if task.rank == task.workers else "work")(task, shared)
