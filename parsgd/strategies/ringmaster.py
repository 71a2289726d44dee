from typing import Any

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.strategies.parameter_server import plan_stale_gradients
from parsgd.support.arguments import argument, whole, whole_or


class Ringmaster(RoundStrategy):
    """A parameter server that drops every gradient whose staleness has reached `threshold`.

    That worker is sent the current weights, like any other. So slow workers cannot hold the step
    size down. With no threshold this is `ParameterServer`. `Result.computed` includes the dropped
    rows, and the budget does not.

    Maranjyan, Tyurin and Richtárik (2025).
    """

    threshold: int | None = argument(whole(), default=None)
    batch_size: int | str = argument(whole_or("auto", "tune"), default="auto")
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    async def work(self, worker: Worker) -> None:
        while order := await worker.receive(worker.server):
            worker.weights[:], rows = order
            gradient: Any = await worker.gradient(rows)
            await worker.send(worker.server, worker.compress(gradient))

    async def serve(self, server: Server) -> None:
        fresh: dict[int, tuple[int, int]] = {}  # when each read, and its rows; the oldest first
        idle, batch = list(range(server.workers))[::-1], server.plan.batch_size
        while True:
            while idle and (rows := server.grant(batch)):
                fresh[rank := idle.pop()] = server.updates, rows
                await server.send(rank, (server.weights, rows))
            if not fresh:
                break
            rank, gradient = await server.receive_any()
            idle.append(rank)
            if rank in fresh:
                await server.apply(server.decompress(gradient), fresh.pop(rank)[0])
            # A gradient is written off as soon as it is too stale, so the run never waits for it.
            while fresh and self._is_late(server.updates - fresh[oldest := next(iter(fresh))][0]):
                server.give_back(fresh.pop(oldest)[1])
        for rank in range(server.workers):
            await server.send(rank, None)

    def _is_late(self, staleness: int) -> bool:
        return self.threshold is not None and staleness >= self.threshold

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if self.threshold is not None and not facts.shards.can_deal:
            raise OptionError(
                f"{self!r} would leave out the shards of slow workers, so each worker needs all "
                "the rows; it cannot use `shards`, or data that is streamed to MPI ranks"
            )
        in_flight = min(facts.workers, self.threshold or facts.workers)
        return plan_stale_gradients(self.batch_size, in_flight, facts, curvature)
