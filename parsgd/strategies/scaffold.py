from typing import ClassVar

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.worker import Worker
from parsgd.strategies.federated import Federated, ServerOptimizer, mean_change, orders, rounds


class Scaffold(Federated):
    """FedAvg with control variates, which cancel each client's drift, for twice the bytes.

    A client's local gradient gains c − cᵢ. After its round, cᵢ += (w at the server − w) / Σ steps
    − c, which makes cᵢ its mean gradient. The server keeps c, the mean of all cᵢ by rows. A
    compressor applies to the change of the weights, and not to that of cᵢ.

    Karimireddy et al. (2020), option II.
    """

    weighs_shards: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        w, own = worker.weights, np.zeros_like(worker.weights)
        async for (start, control), (steps, at, most) in orders(worker):
            w[:] = start
            rows = await worker.train(
                steps, at, most=most, shift=control - own, proximal=self.proximal
            )
            change = (start - w) / worker.step_sum - control if worker.step_sum else 0 * own
            own += change
            await worker.send(worker.server, (rows, worker.compress(w - start), change))

    async def serve(self, server: Server) -> None:
        control, optimizer = (
            np.zeros_like(server.weights),
            ServerOptimizer(server, self.server_step),
        )
        async for replies in rounds(server, self.dropout, lambda: (server.weights, control)):
            # A round of small clients counts for little: their few rows cannot rein in c − cᵢ.
            visited = sum(reply[0] for reply in replies.values())
            optimizer.step(mean_change(server, replies, least=visited))
            for rank, (_, _, change) in replies.items():
                control[:] += server.shard_rows(rank) / server.rows * change

    def corrects_steps(self, job: Facts) -> bool:
        return True
