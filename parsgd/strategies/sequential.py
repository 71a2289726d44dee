from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import number_or_word


class Sequential(RoundStrategy):
    """One worker, one row or mini-batch at a time. The baseline for every speed-up."""

    batch_size: int = 1

    parallel: ClassVar[bool] = False

    def __post_init__(self) -> None:
        number_or_word("batch_size", self.batch_size, "tune")

    async def work(self, worker: Worker) -> None:
        await worker.train()

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        batch = min(self.batch_size, facts.rows)
        return Plan(curvature.in_batches_of(batch).step(batch), batch)
