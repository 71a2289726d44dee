from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker


class GradientDescent(RoundStrategy):
    """One worker, and one update per epoch from the gradient of all the rows.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.GradientDescent(), epochs=50).objective
        0.59
    """

    parallel: ClassVar[bool] = False
    has_noise: ClassVar[bool] = False

    async def work(self, worker: Worker) -> None:
        await worker.train()

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        step = 1 / curvature.in_batches_of(facts.rows).of_mean
        return Plan(step, batch_size=facts.rows, sampling="cyclic")  # a sum needs no shuffle
