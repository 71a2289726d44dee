import dataclasses
from collections.abc import AsyncIterator
from typing import Any, ClassVar

import numpy as np

from parsgd.engine.compression import Compressor, check_compressor
from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.round_strategy import RoundStrategy
from parsgd.engine.server import Server
from parsgd.engine.worker import Worker
from parsgd.errors import OptionError, number_or_word, real_number
from parsgd.rules import SGD
from parsgd.steps import merging, periods


class Federated(RoundStrategy):
    """FedAvg: a sample of the clients takes local steps, and the server averages them by rows.

    Each worker is a client, and `clients` of them are drawn for each round. By default a round
    is one pass over a client's rows. With `proximal` = μ, each local gradient gains
    μ·(w − w at the server), which is FedProx.

    McMahan et al. (2017); Li et al. (2020).
    """

    clients: int | str = "all"
    local_steps: int | str = "auto"
    batch_size: int = 1
    proximal: float = 0
    compress: Compressor | None = dataclasses.field(default=None, kw_only=True)

    weighs_shards: ClassVar[bool] = True

    def __post_init__(self) -> None:
        number_or_word("clients", self.clients, "all")
        number_or_word("local_steps", self.local_steps, "auto", "tune")
        number_or_word("batch_size", self.batch_size, "tune")
        real_number("proximal", self.proximal, least=0)
        check_compressor(self.compress)

    async def work(self, worker: Worker) -> None:
        w = worker.weights
        while order := await worker.receive(worker.server):
            start, (steps, at, most) = order
            w[:] = start
            rows = await worker.train(steps, at, most=most, proximal=self.proximal)
            await worker.send(worker.server, (rows, worker.compress(w - start)))

    async def serve(self, server: Server) -> None:
        async for replies in rounds(server, self.batch_size, lambda: server.weights):
            server.weights += mean_change(server, replies)

    def corrects_steps(self, job: Facts) -> bool:
        return self.proximal > 0

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        clients = facts.workers if self.clients == "all" else int(self.clients)
        if clients > facts.workers:
            raise OptionError(f"{self!r} draws from the workers, and there are {facts.workers}")
        if self.corrects_steps(facts) and not isinstance(self.rule, SGD):
            raise OptionError(f"{self!r} corrects plain SGD steps, so it cannot use another rule")
        batch = min(self.batch_size, facts.rows)
        one_pass = -(-facts.shards.visits(0) // batch)
        steps = periods.chosen(
            self.local_steps, periods.within_lag(one_pass, batch, facts, curvature)
        )
        steps, step = merging.for_averaging(steps, batch, clients, facts, curvature)
        return Plan(
            step=step / (1 + step * self.proximal),  # the proximal term adds to the curvature
            batch_size=batch,
            local_steps=steps,
            active_workers=clients,
            settings={"clients": clients, "steps_per_epoch": one_pass},
        )


async def rounds(server: Server, batch_size: int, model: Any) -> AsyncIterator[dict[int, Any]]:
    """Send `model()` to each round's clients, and give their replies, which start with the rows."""
    rng, clients = server.generator(), server.settings["clients"]
    rows_per_step = clients * server.rows / server.workers / server.settings["steps_per_epoch"]
    while granted := server.grant(clients * server.settings["local_steps"] * batch_size):
        steps = min(server.settings["local_steps"], int(np.ceil(granted / rows_per_step - 1e-9)))
        chosen = sorted(rng.choice(server.workers, clients, replace=False).tolist())
        for k, rank in enumerate(chosen):
            most = granted // clients + (k < granted % clients)
            await server.send(rank, (model(), (steps, server.samples, most)))
        replies = {rank: await server.receive(rank) for rank in chosen}
        yield replies
        rows = sum(reply[0] for reply in replies.values())
        server.give_back(granted - rows)
        await server.record(rows)
    for rank in range(server.workers):
        await server.send(rank, None)


def mean_change(server: Server, replies: dict[int, Any], least: float = 0) -> Any:
    """Each client's change counts for the rows that it stands for, out of at least `least`."""
    weights = {rank: reply[0] * server.importance_of(rank) for rank, reply in replies.items()}
    total = max(sum(weights.values()), least) or 1
    return sum(np.float64(weights[r] / total) * server.decompress(replies[r][1]) for r in replies)
