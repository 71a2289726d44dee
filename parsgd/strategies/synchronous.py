from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.merges import Merge, Sum
from parsgd.merges.choice import any_merge, as_merge, limit_of, merge_for
from parsgd.steps import merging
from parsgd.support.arguments import argument, whole_or


class Synchronous(RoundStrategy):
    """Snapshot and merge, or local SGD: steps on a private copy, then a barrier and a merge.

        w ← the mean of the workers' copies, each weighted by the rows that it saw

    A run repeats bit for bit. A checkpoint between merges evaluates that mean, and does not affect
    the run.

    Args:
        local_steps: The steps between two merges. One step is mini-batch SGD on P × `batch_size`
            rows. "all" is one merge at the end: the one-shot averaging of Zinkevich, Weimer, Smola
            and Li (2010). "auto" makes merging about a twentieth of the work, with at least one
            merge an epoch. From 4 workers on it makes P / 4 merges an epoch, unless merging would
            then be over half the work.
        batch_size: The rows in one local step.
        merge: "average", "sum", or one of `parsgd.merges`. A sum of the workers' changes diverges
            unless the period or the learning rate is small, and "auto" makes them so.
        compress: A `Compressor` for the workers' changes.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.Synchronous(local_steps=100), workers=2, epochs=5).objective
        0.41
    """

    local_steps: int | str = argument(whole_or("auto", "all", "tune"), default="auto")
    batch_size: int = argument(whole_or("tune"), default=1)
    merge: str | Merge = argument(any_merge, default="average")
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    weighs_shards: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        merge = as_merge(self.merge)
        while not worker.finished:
            if worker.plan.exchanges_gradients:
                gradient = await worker.gradient()
                assert gradient is not None
                worker.apply(await merge.of_gradients(worker, gradient))
            else:
                await merge.round(worker, worker.plan.local_steps)

    def known_limit(self, facts: Facts, plan: Plan) -> str:
        return limit_of(self.merge)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        batch, workers = min(self.batch_size, facts.rows), facts.workers
        steps = facts.samples if self.local_steps == "all" else self.local_steps
        if isinstance(merge := merge_for(self.merge, workers), Sum):
            steps, step = merging.for_summing(steps, batch, facts, curvature)
            return Plan(step, batch, local_steps=steps)
        steps, step = merging.for_averaging(steps, batch, merge.averaged(workers), facts, curvature)
        if steps > 1 or workers == 1:
            return Plan(step, batch, local_steps=steps)
        # Summing gradients instead of averaging weights makes one local step exactly one
        # mini-batch update, whatever the rule.
        step = merging.step_of_one_batch(batch, merge.averaged(workers), facts, curvature)
        return Plan(step, batch, workers, local_steps=1, trains=False, exchanges_gradients=True)
