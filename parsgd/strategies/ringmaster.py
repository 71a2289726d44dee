import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.strategies.serving import apply_gradients, plan_stale_gradients, push_gradients
from parsgd.support.arguments import argument, whole, whole_or


class Ringmaster(RoundStrategy):
    """A parameter server that drops every gradient whose staleness has reached `threshold`.

    That worker is sent the current weights, like any other. So slow workers cannot hold the step
    size down. With no threshold this is `ParameterServer`. `Result.computed` includes the dropped
    rows, and the budget does not.

    A slow worker may never count, so with a threshold it refuses `shards`, and data that is
    streamed to MPI ranks.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> options = {"epochs": 5, "diagnose": True, "backend": parsgd.Simulator("exponential")}
        >>> parsgd.run(problem, parsgd.Ringmaster(threshold=4), 8, **options).staleness.size
        4

    Maranjyan, Tyurin and Richtárik (2025).
    """

    threshold: int | None = argument(whole(), default=None)
    batch_size: int | str = argument(whole_or("auto", "tune"), default="auto")
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    async def work(self, worker: Worker) -> None:
        await push_gradients(worker)

    async def serve(self, server: Server) -> None:
        await apply_gradients(server, self._starters, self.threshold)

    def _starters(self, idle: Array, since: Array, lead: Array) -> Array:
        """The latest to arrive goes first, so the last rows of a run go to the quick."""
        return idle[np.argsort(-since, kind="stable")]

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if self.threshold is not None and not facts.shards.can_deal:
            raise OptionError(
                f"{self!r} would leave out the shards of slow workers, so each worker needs all "
                "the rows; it cannot use `shards`, or data that is streamed to MPI ranks"
            )
        in_flight = min(facts.workers, self.threshold or facts.workers)
        return plan_stale_gradients(self.batch_size, in_flight, facts, curvature)
