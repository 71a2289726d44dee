"""The base of strategies whose workers exchange messages."""

from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.worker import Worker
from parsgd.engine.strategy import Strategy
from parsgd.support.bytecode import names_reached


class RoundStrategy(Strategy):
    """Workers train on their own shard and their own weights, and exchange messages.

    Write `async def work(self, worker)`, and for a server `async def serve(self, server)`.
    The default `plan` reads fields named `batch_size` and `local_steps`. One named `compress` may
    hold the `Compressor` that the workers use.
    """

    in_rounds: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        raise NotImplementedError

    def corrects_steps(self, job: Facts) -> bool:
        """Whether `train` will be given a `shift` or a `proximal` term."""
        return False

    def trains_locally(self, plan: Plan) -> bool:
        """The default plan allows both kinds of work, so the strategy's own code has to tell."""
        if plan.trains and plan.exchanges_gradients:
            return "gradient" not in (names := names_reached(self, "work")) or "train" in names
        return plan.trains

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        batch = min(getattr(self, "batch_size", 1), facts.rows)
        steps = getattr(self, "local_steps", None)
        return Plan(
            step=curvature.in_batches_of(batch).step(batch),
            batch_size=batch,
            local_steps=steps if isinstance(steps, int) and steps > 0 else None,
            exchanges_gradients=True,
        )
