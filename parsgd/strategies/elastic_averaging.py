import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.steps import periods
from parsgd.support.arguments import argument, real_or, whole_or


class ElasticAveraging(RoundStrategy):
    """Each worker keeps its own weights, tied by a spring to a centre that a server holds.

    After every `local_steps` steps of a worker: d = alpha·(w − centre); w −= d; centre += d. With
    "auto", alpha is 0.9 / P. The result of the run is the centre.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.ElasticAveraging(20)
        >>> parsgd.run(problem, strategy, 4, 5, backend=parsgd.Simulator()).objective
        0.43

    Zhang, Choromanska and LeCun (2015).
    """

    local_steps: int | str = argument(whole_or("auto", "tune"), default="auto")
    alpha: float | str = argument(real_or("auto", above=0, below=1), default="auto")
    batch_size: int = argument(whole_or("tune"), default=1)
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    async def work(self, worker: Worker) -> None:
        while True:
            pull, granted, samples = await worker.receive(worker.server)
            if not granted:
                return
            worker.weights -= pull
            before = worker.weights.copy()
            steps, most = -(-granted // self.batch_size), granted if self.batch_size > 1 else None
            rows = await worker.train(steps, at=samples, most=most)
            await worker.send(worker.server, (worker.compress(worker.weights - before), rows))

    async def serve(self, server: Server) -> None:
        alpha, steps, state = server.settings["alpha"], server.settings["local_steps"], server.state
        # The copies follow the workers' messages.
        copies = state.setdefault("copies", np.tile(server.weights, (server.workers, 1)))
        granted = state.setdefault("granted", np.zeros(server.workers, int))
        is_waiting = state.setdefault("is_waiting", np.ones(server.workers, bool))
        while True:
            for rank in np.flatnonzero(is_waiting).tolist():
                granted[rank] = rows = server.grant(steps * self.batch_size)
                await server.send(rank, (state.get("pull", 0), rows, server.samples))
            if not granted.any():
                break
            rank, (change, rows) = await server.receive_any()
            copies[rank] += server.decompress(change)
            state["pull"] = pull = alpha * (copies[rank] - server.weights)
            copies[rank] -= pull
            server.weights += pull
            server.give_back(int(granted[rank]) - rows)
            is_waiting[:], is_waiting[rank] = False, True
            await server.record(rows)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        batch = min(self.batch_size, facts.rows)
        curvature = curvature.in_batches_of(batch)
        # The centre moves only part of the way in each exchange, so it needs several per epoch.
        steps = min(periods.affordable_steps(facts, batch), facts.shards.visits(0) // (8 * batch))
        steps = periods.within_lag(max(1, steps), batch, facts, curvature)
        together = curvature.step(batch * (facts.workers + 1))
        return Plan(
            step=min(together, curvature.local_gain * curvature.step(batch)),
            batch_size=batch,
            local_steps=periods.chosen(self.local_steps, steps),
            settings={"alpha": 0.9 / facts.workers if self.alpha == "auto" else self.alpha},
        )
