from typing import Any

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.job import Job, Variables
from parsgd.engine.plan import Access, Plan
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.samples.task import Task, Visit, descend
from parsgd.errors import OptionError
from parsgd.kernels.compiler import i64, kernel
from parsgd.kernels.locks import Zeros
from parsgd.steps import buffering, periods
from parsgd.strategies.buffered_hogwild.buffers import (
    MERGES,
    ROWS,
    STAMP,
    STEPS,
    Buffers,
    merge_tiers,
    tier_ends,
)
from parsgd.strategies.buffered_hogwild.private_copies import PrivateCopies
from parsgd.support.arguments import argument, whole_or


@kernel
def buffered_hogwild(task: Task, buffers: Buffers) -> None:
    log = buffers.logs[buffers.rank]
    rows, stamp, idle = i64(log[ROWS]), i64(log[STAMP]), True
    while task.claim():
        idle = False
        for k in range(task.claimed()):
            visit = task.read(k)  # reads hot weights from the private copy, the rest shared
            log[STEPS] += visit.step
            # The stamp is set for the staleness diagnostics: the hottest weights have missed every
            # update by other workers since the last merge.
            task.write(Visit(visit.row, visit.position, visit.step, stamp + rows))
            rows += 1
            if rows == buffers.tiers.period:
                rows, log[MERGES] = 0, log[MERGES] + 1
                merge_tiers(buffers, i64(log[MERGES]), task.probe)
                stamp = task.probe.stamp()
        log[ROWS], log[STAMP] = rows, stamp
    # The other workers claimed every row, and may do so again. Merge now, so that pending changes
    # to a rule's sums are not held back indefinitely.
    if idle:
        merge_tiers(buffers, 0, task.probe)


class BufferedHogwild(SampleStrategy):
    """Hogwild for the rare weights, and a private copy of the frequent ones.

    The weights that many rows use are called hot. A worker merges its changes to the hottest ones
    into the shared vector every `period` rows, and merges less frequently used ones less often. A
    change that corrects only a small part of the error is added in full. A change that corrects
    most of it is scaled by about 1/P, because the other workers will have made the same correction.
    This keeps the run stable with many workers.

    Each tier of weights is merged half as often as the one before, so that a weight is written
    about 16 times between merges. Weights that would be merged fewer than four times an epoch stay
    shared, unless the whole vector fits in a core's cache.

    Between merges, a worker corrects about z / (1 + z) of a weight's error, where z is the sum of
    its step sizes times the weight's curvature. That curvature is larger for more common features.
    It also allows for the features that occur in the same rows, since they all correct the same
    error, and for the penalty.

    The other workers make the same correction, so adding every change in full would overshoot. Each
    worker therefore adds only the share min(1, g·(1 + 1/z)) of its change. Here g = 1.2·sin(π / (4P
    − 2)), which is 60% of the stability limit of gradient descent with delayed updates. In effect,
    small changes are summed and large ones are nearly averaged. The share returns to 1 as the step
    size decays.

    A worker that was delayed has computed its change from weights that are long out of date. If the
    step sizes that other workers merged in the meantime sum to more than 2P times its own, g is
    reduced in proportion.

    This method is a heuristic: measurements support it, but there is no proof. Beyond a few dozen
    workers, the share is so small that progress per sample falls. With one worker, or with no
    frequent weights, it is plain Hogwild.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.BufferedHogwild(), workers=2, epochs=20).objective
        0.40
    """

    period: int | str = argument(whole_or("auto", "tune"), default="auto")

    def share(self, job: Job, variables: Variables, zeros: Zeros) -> PrivateCopies | None:
        return PrivateCopies(job, variables, zeros) if job.plan.private_weights else None

    def work(self, task: Task, shared: Buffers | None) -> None:
        if shared is None:
            descend(task)
        else:
            buffered_hogwild(task, shared)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if not facts.reads_rows or self.rule.needs_whole_updates:
            raise OptionError(
                "BufferedHogwild needs a compiled model, and a rule that takes single rows; "
                "use Hogwild(batch_size=...) or Synchronous"
            )
        if facts.workers == 1:
            settings: dict[str, Any] = {"period": facts.rows, "hot_weights": 0}
            return Plan(
                curvature.step(),
                settings=settings,
                access=Access(scalable=True, uses_row_numbers=False),
            )
        period = periods.chosen(self.period, buffering.automatic_period(facts))
        hot = int(tier_ends(facts, period)[-1])
        joint = buffering.joint_curvature(facts, curvature)
        settings = {"period": period, "hot_weights": hot, "curvature": joint}
        if not hot:  # then this is plain Hogwild
            step = curvature.step(staleness=facts.workers - 1)
            return Plan(
                step, settings=settings, access=Access(scalable=True, uses_row_numbers=False)
            )
        return Plan(
            step=buffering.first_step(period, facts, curvature),
            settings=settings,
            private_weights=hot,
            extra_bytes=2
            * facts.workers
            * hot
            / facts.size
            * facts.dtype.itemsize
            * (1 + self.rule.slots),
            # A merge allows for the scale only to first order, which is enough while the penalty
            # does little between two merges. A private copy also feels all workers' penalties, but
            # only its own gradients, and with more than three workers that biases it.
            access=Access(scalable=True, uses_row_numbers=False),
            scalable_below=0.05 / (period * facts.workers) if facts.workers <= 3 else 0,
        )
