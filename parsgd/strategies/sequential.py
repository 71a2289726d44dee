from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.support.arguments import argument, whole_or


class Sequential(RoundStrategy):
    """One worker, one row or mini-batch at a time. The baseline for every speed-up.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.Sequential(batch_size=16), epochs=5).objective
        0.50
    """

    batch_size: int = argument(whole_or("tune"), default=1)

    parallel: ClassVar[bool] = False

    async def work(self, worker: Worker) -> None:
        await worker.train()

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        batch = min(self.batch_size, facts.rows)
        return Plan(curvature.in_batches_of(batch).step(batch), batch)
