import dataclasses
from typing import Any

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.steps import periods
from parsgd.support.arguments import argument, whole, whole_or


class ParameterServer(RoundStrategy):
    """Workers fetch the weights and push a batch's gradient, each at its own pace.

    With `rule=Adagrad()` this is Downpour (Dean et al. 2012). With a `bound`, a worker that is
    more than `bound` batches ahead of the slowest waits (stale synchronous; Ho et al. 2013).
    """

    batch_size: int | str = argument(whole_or("auto", "tune"), default="auto")
    bound: int | None = argument(whole(least=0), default=None)
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    async def work(self, worker: Worker) -> None:
        while order := await worker.receive(worker.server):
            worker.weights[:], rows = order
            gradient: Any = await worker.gradient(rows)
            await worker.send(worker.server, worker.compress(gradient))

    async def serve(self, server: Server) -> None:
        clocks = [0] * server.workers  # the batches that each worker has finished
        read_at: dict[int, int] = {}  # for each busy worker, the updates that its weights have had
        idle, lead = list(range(server.workers)), 0
        while True:
            slowest = min(clocks)
            for rank in list(idle):
                may_start = self.bound is None or clocks[rank] - slowest <= self.bound
                if may_start and (rows := server.grant(server.plan.batch_size)):
                    idle.remove(rank)
                    read_at[rank], lead = server.updates, max(lead, clocks[rank] - slowest)
                    await server.send(rank, (server.weights, rows))
            if not read_at:
                break
            rank, gradient = await server.receive_any()
            await server.apply(server.decompress(gradient), read_at.pop(rank))
            clocks[rank] += 1
            idle.append(rank)
            server.reported["largest_lead"] = lead
        for rank in range(server.workers):
            await server.send(rank, None)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        plan = plan_stale_gradients(self.batch_size, facts.workers, facts, curvature)
        return dataclasses.replace(plan, waits_for_slowest=self.bound is not None)


def plan_stale_gradients(
    batch_size: int | str, in_flight: int, facts: Facts, curvature: Curvature
) -> Plan:
    """For a server that applies gradients as they come, while so many are being computed."""
    batch = periods.server_batch(batch_size, in_flight, 256, facts)
    step = curvature.in_batches_of(batch).step(batch, staleness=in_flight - 1)
    return Plan(step, batch, settings={"batch_size": batch}, trains=False, exchanges_gradients=True)
