import warnings
from typing import Any

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.job import Job, Variables
from parsgd.engine.plan import Access, Plan
from parsgd.engine.samples.coordination import Barrier
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.samples.task import Task
from parsgd.errors import OptionError, ParsgdWarning
from parsgd.kernels.compiler import kernel
from parsgd.kernels.locks import Zeros
from parsgd.steps import periods
from parsgd.strategies.cyclades.conflicts import NO_ROW, Conflicts, Shares, first_groups, share_out
from parsgd.support.arguments import argument, whole_or

_MOST_PLANNERS = 16  # workers that each find the groups of one batch at the same time


@kernel
def cyclades(task: Task, conflicts: Conflicts, shares: Shares, barrier: Barrier) -> None:
    while task.claim():  # several batches, and the same ones for every worker
        batches = -(-task.claimed() // shares.batch_size)
        if task.rank < batches:
            share_out(task, conflicts, shares, task.rank)
        barrier.wait(task)
        for batch in range(batches):
            k = shares.first[batch, task.rank]
            while k != NO_ROW:  # no other worker touches these rows' weights in this batch
                task.write(task.read(k))
                k = shares.following[k]
            barrier.wait(task)


class Cyclades(SampleStrategy):
    """Rows of a batch that share no weight run in parallel, so the result is the serial one.

    Rows that share a weight are joined into a group, and each group goes whole to one worker. The
    batch is finished before the next begins. An intercept or a frequent feature makes the whole
    batch one group, and then only one worker trains at a time.

    Finding the groups costs about as much as a linear model's update, so it pays only with more
    than two cores or a costly model. `result.settings` has the `largest_group` and the `mean_group`
    of the first batch.

    Example:
        >>> X, y = parsgd.make_sparse(4_000, 50_000, 5, skew=0)
        >>> problem = parsgd.Problem(X, y, loss="logistic", intercept=False)
        >>> parallel = parsgd.run(problem, parsgd.Cyclades(), workers=2, epochs=2)
        >>> serial = parsgd.run(problem, parsgd.Sequential(), epochs=2)
        >>> np.allclose(parallel.weights, serial.weights, atol=1e-4)
        True

    Pan et al. (2016).
    """

    batch_size: int | str = argument(whole_or("auto", "tune"), default="auto")

    def share(self, job: Job, variables: Variables, zeros: Zeros) -> Any:
        size = job.settings["batch_size"]
        planners = -(-job.plan.access.same_rows // size)
        conflicts = [Conflicts.create(job, size, zeros) for _ in range(planners)]
        return conflicts, Shares.create(planners, size, job.workers, zeros), Barrier.create(zeros)

    def work(self, task: Task, shared: Any) -> None:
        conflicts, shares, barrier = shared
        cyclades(task, conflicts[task.rank % len(conflicts)], shares, barrier)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if not facts.reads_rows:
            raise OptionError("Cyclades needs a compiled model whose rows use few weights each")
        if self.rule.has_damping:
            raise OptionError(f"no update of Cyclades is stale, so {self.rule!r} does not apply")
        if self.rule.needs_whole_updates:
            raise OptionError(f"Cyclades writes single rows, so it cannot use {self.rule!r}")
        # Groups stay small while a row conflicts with less than one other row of its batch.
        overlap = float(np.square(facts.counts / facts.rows).sum())
        automatic = int(np.clip(0.5 / (overlap or 1), 256, 8192))
        size = min(facts.rows, periods.chosen(self.batch_size, automatic))
        groups = first_groups(facts, size)
        largest, planners = int(groups.max()), min(facts.workers, _MOST_PLANNERS)
        if facts.workers > 1 and 2 * largest > size:
            cause = "the intercept" if facts.intercept else "frequent features"
            warnings.warn(
                f"{largest:,} of the {size:,} rows in a batch of Cyclades form one group, through "
                f"{cause}, so little runs in parallel; it needs intercept=False and rare features",
                ParsgdWarning,
                stacklevel=5,
            )
        rows = min(facts.rows, size * planners)
        mean = float(groups.mean())
        return Plan(
            step=curvature.step(),
            access=Access(
                locks_write=True,
                locks_read=True,
                scalable=True,
                same_rows=rows,
                uses_row_numbers=False,
            ),
            settings={"batch_size": size, "largest_group": largest, "mean_group": mean},
            extra_bytes=4 * planners,
        )
