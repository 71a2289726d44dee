import math
from typing import ClassVar

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.steps import merging
from parsgd.support.arguments import argument, real, whole, whole_or


class FedBuff(RoundStrategy):
    """Federated learning with no barrier: the server steps after every `buffer` arrivals.

        w ← w + server_step / buffer · Σ change / √(1 + staleness)

    Staleness counts the server's steps since that client was sent its weights. A client starts
    again as soon as it has reported.

    Nguyen et al. (2022).
    """

    buffer: int = argument(whole(), default=10)
    local_steps: int | str = argument(whole_or("auto", "tune"), default="auto")
    batch_size: int = argument(whole_or("tune"), default=1)
    server_step: float = argument(real(above=0), default=1, kw_only=True)
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    command: ClassVar[str] = "fedbuff"

    async def work(self, worker: Worker) -> None:
        w = worker.weights
        while order := await worker.receive(worker.server):
            start, (at, most) = order
            w[:] = start
            rows = await worker.train(worker.plan.local_steps, at, most=most)
            await worker.send(worker.server, (rows, worker.compress(w - start)))

    async def serve(self, server: Server) -> None:
        idle, version, arrived = list(range(server.workers))[::-1], 0, 0
        busy: dict[int, tuple[int, int]] = {}  # the version that each client has, and its rows
        total, stalenesses = np.zeros(server.weights.size), list[int]()
        rows_of_job = server.settings["local_steps"] * server.plan.batch_size
        while True:
            while idle and (granted := server.grant(rows_of_job)):
                busy[rank := idle.pop()] = version, granted
                await server.send(rank, (server.weights, (arrived, granted)))
            if busy:
                rank, (rows, change) = await server.receive_any()
                read_at, granted = busy.pop(rank)
                total += server.decompress(change) / math.sqrt(1 + version - read_at)
                stalenesses.append(version - read_at)
                server.give_back(granted - rows)
                arrived += rows
                idle.append(rank)
            elif not stalenesses:
                break
            if len(stalenesses) == self.buffer or arrived == server.job.samples:
                server.weights += self.server_step / self.buffer * total
                await server.record(arrived - server.samples, stalenesses)
                total[:], stalenesses, version = 0, [], version + 1
        for rank in range(server.workers):
            await server.send(rank, None)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        batch = min(self.batch_size, facts.rows)
        steps, step = merging.for_buffering(self.local_steps, batch, self.buffer, facts, curvature)
        return Plan(step, batch, local_steps=steps)
