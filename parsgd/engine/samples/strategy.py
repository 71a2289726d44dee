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
    """What `share` may return if workers need things of their own, such as copies of weights."""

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
