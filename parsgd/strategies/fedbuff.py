import math
from typing import Any, ClassVar

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.merges import Merge
from parsgd.merges.choice import as_merge, limit_of, merge_for, merge_without_sum
from parsgd.rules import SGD, Rule
from parsgd.steps import merging
from parsgd.strategies.serving import dismiss, limit_of_new_optimisers
from parsgd.support.arguments import argument, real, whole, whole_or


class FedBuff(RoundStrategy):
    """Federated learning with no barrier: the server steps after every `buffer` arrivals.

        w ← w + server_step / buffer · Σ change / √(1 + staleness)

    Staleness counts the server's steps since that client was sent its weights. A client starts
    again as soon as it has reported.

    Each job has a new optimiser. "auto" local steps are a pass over a client's rows, or less if
    that would give under one server step an epoch, or would be unstable at that staleness.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> backend = parsgd.Simulator("exponential")
        >>> strategy = parsgd.FedBuff(buffer=4)
        >>> parsgd.run(problem, strategy, workers=16, epochs=20, backend=backend).objective
        0.41

    Nguyen et al. (2022).
    """

    buffer: int = argument(whole(), default=10)
    local_steps: int | str = argument(whole_or("auto", "tune"), default="auto")
    batch_size: int = argument(whole_or("tune"), default=1)
    server_step: float = argument(real(above=0), default=1, kw_only=True)
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)
    merge: str | Merge = argument(merge_without_sum, default="average", kw_only=True)

    command: ClassVar[str] = "fedbuff"

    async def work(self, worker: Worker) -> None:
        w = worker.weights
        while order := await worker.receive(worker.server):
            start, (at, most) = order
            w[:] = start
            worker.restart_rule()
            rows = await worker.train(worker.plan.local_steps, at, most=most)
            await worker.send(worker.server, (rows, worker.compress(w - start)))

    async def serve(self, server: Server) -> None:
        state, everyone = server.state, server.workers
        # For each client, the rows that it is working on, and the server's steps before that.
        granted = state.setdefault("granted", np.zeros(everyone, int))
        read_at = state.setdefault("read_at", np.zeros(everyone, int))
        last_seen = state.setdefault("last_seen", np.zeros(everyone, int))
        changes, stalenesses, arrived = list[Any](), list[int](), server.samples
        while True:
            version, idle = state.setdefault("version", 0), np.flatnonzero(granted == 0)
            for rank in idle[np.argsort(-last_seen[idle], kind="stable")].tolist():
                if not server.is_present(rank):
                    continue
                if not (
                    rows := server.grant(server.settings["local_steps"] * server.plan.batch_size)
                ):
                    break
                granted[rank], read_at[rank] = rows, version
                await server.send(rank, (server.weights, (arrived, rows)))
            if granted.any():
                rank, (rows, change) = await server.receive_any()
                changes.append((rank, change))
                stalenesses.append(version - int(read_at[rank]))
                server.give_back(int(granted[rank]) - rows)
                granted[rank], last_seen[rank], arrived = 0, last_seen.max() + 1, arrived + rows
            elif not changes:
                break
            if len(changes) == self.buffer or arrived == server.job.samples:
                self._step_server(server, changes, stalenesses)
                state["version"] += 1
                await server.record(arrived - server.samples, stalenesses)
                changes, stalenesses = [], []
        await dismiss(server)

    def _step_server(self, server: Server, changes: list[Any], stalenesses: list[int]) -> None:
        damped = (
            server.decompress(change) / math.sqrt(1 + staleness)
            for (_, change), staleness in zip(changes, stalenesses, strict=True)
        )
        ranks = [rank for rank, _ in changes]
        mean = as_merge(self.merge).at_server(server, ranks, damped, [1] * len(changes))
        server.descend(-mean, self.server_step * len(changes) / self.buffer)

    def needs_falling_step(self, rule: Rule) -> bool:
        return True  # a rule that starts afresh in each round cannot slow down by itself

    def known_limit(self, facts: Facts, plan: Plan) -> str:
        return limit_of(self.merge) or limit_of_new_optimisers(facts)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        merge_for(self.merge, self.buffer)
        batch = min(self.batch_size, facts.rows)
        steps, step = merging.for_buffering(self.local_steps, batch, self.buffer, facts, curvature)
        held = min(self.buffer, facts.samples) * facts.dtype.itemsize
        return Plan(step, batch, local_steps=steps, outer_rule=SGD(), extra_bytes=held)
