import dataclasses

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.kernels.compiler import Array
from parsgd.strategies.serving import apply_gradients, plan_stale_gradients, push_gradients
from parsgd.support.arguments import argument, whole, whole_or


class ParameterServer(RoundStrategy):
    """Workers fetch the weights and push a batch's gradient, each at its own pace.

    With `rule=Adagrad()` this is Downpour (Dean et al. 2012). With a `bound`, a worker that is
    more than `bound` batches ahead of the slowest waits (stale synchronous; Ho et al. 2013).

    The automatic batch is 64 rows for a few workers. It falls to 256 / P, because more workers do
    not allow a larger step. A quick worker has more say than a slow one, so the rows are dealt to
    the workers afresh in each epoch, unless you choose the `shards`.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.ParameterServer(bound=2)
        >>> parsgd.run(problem, strategy, 4, 20, backend=parsgd.Simulator()).objective
        0.52
    """

    batch_size: int | str = argument(whole_or("auto", "tune"), default="auto")
    bound: int | None = argument(whole(least=0), default=None)
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    async def work(self, worker: Worker) -> None:
        await push_gradients(worker)

    async def serve(self, server: Server) -> None:
        await apply_gradients(server, self._starters)

    def _starters(self, idle: Array, since: Array, lead: Array) -> Array:
        """First come, first served, among those that are not too far ahead."""
        order = np.argsort(since, kind="stable")
        return idle[order if self.bound is None else order[lead[order] <= self.bound]]

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        plan = plan_stale_gradients(self.batch_size, facts.workers, facts, curvature)
        return dataclasses.replace(plan, waits_for_slowest=self.bound is not None)
