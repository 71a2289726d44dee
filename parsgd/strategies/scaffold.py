from typing import ClassVar

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.worker import Worker
from parsgd.merges.choice import limit_of
from parsgd.strategies.federated import Federated, Reply, orders, rounds


class Scaffold(Federated):
    """FedAvg with control variates, which cancel each client's drift, for twice the bytes.

    A client's local gradient gains c − cᵢ. After its round, cᵢ += (w at the server − w) / Σ steps
    − c, which makes cᵢ its mean gradient. The server keeps c, the mean of all cᵢ by rows. A
    compressor applies to the change of the weights, and not to that of cᵢ.

    It takes the arguments of `Federated`, and needs plain SGD. All clients take the same steps, by
    default a pass over a shard of average size. The change from a round whose clients are smaller
    than average is shrunk. The paper weighs all clients equally, which is the same on even shards.
    A robust merge applies to the changes of the weights, and the control variates are trusted.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> options = {"shards": parsgd.Dirichlet(0.1), "backend": parsgd.Simulator()}
        >>> parsgd.run(problem, parsgd.Scaffold(), workers=8, epochs=20, **options).objective
        0.44

    Karimireddy et al. (2020), option II.
    """

    weighs_shards: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        w = worker.weights
        own = worker.state.setdefault("control", np.zeros_like(w))
        async for (start, control), (steps, at, most) in orders(worker):
            w[:] = start
            rows = await worker.train(
                steps, at, most=most, shift=control - own, proximal=self.proximal
            )
            change = (start - w) / worker.step_sum - control if worker.step_sum else 0 * own
            own += change
            await worker.send(worker.server, Reply.of(worker, rows, w - start, change))

    async def serve(self, server: Server) -> None:
        control = server.state.setdefault("control", np.zeros_like(server.weights))
        async for replies in rounds(server, self.dropout, lambda: (server.weights, control)):
            # A round of small clients counts for little: their few rows cannot rein in c − cᵢ.
            visited = sum(reply.rows for reply in replies.values())
            stood_for = sum(
                reply.rows * server.importance_of(rank) for rank, reply in replies.items()
            )
            share = min(1.0, stood_for / (visited or 1))
            self.step_server(server, share * self.merged(server, replies), visited)
            for rank, reply in replies.items():
                control[:] += server.shard_rows(rank) / server.rows * np.asarray(reply.more)

    def known_limit(self, facts: Facts, plan: Plan) -> str:
        return limit_of(self.merge)

    def _makes_whole_passes(self, facts: Facts) -> bool:
        return False  # in its paper, all clients take the same number of steps

    def corrects_steps(self, job: Facts) -> bool:
        return True
