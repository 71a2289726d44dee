from typing import Any

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError, flag, one_of
from parsgd.rules import SGD
from parsgd.steps import merging
from parsgd.strategies.gossip import graphs
from parsgd.support.arguments import argument, whole_or
from parsgd.support.values import Numbers


def _graph(name: str, given: object) -> str | Numbers:
    if isinstance(given, str):
        return one_of(name, given, graphs.NAMES)
    return graphs.as_mixing_matrix(given)


class Gossip(RoundStrategy):
    """Decentralised SGD: each worker takes its steps, and then averages with its neighbours.

        x ← W·(x − step·g)

    `graph` is "ring", "torus", "exponential", "one-peer", "complete", or a doubly stochastic
    matrix W. With `tracking`, a worker follows y = g + c in place of g, and c ← c + W·y − y. So
    the mean of y is always that of g, and each y tends to it, for twice the bytes.

    Under each graph, worker i takes equal shares of itself and of these workers:

    - `"ring"`: i − 1 and i + 1.
    - `"torus"`: its four neighbours on the squarest grid of P workers; for a prime P that is a
      ring.
    - `"exponential"`: i + 1, i + 2, i + 4, ….
    - `"one-peer"`: one of those in each round, in turn.
    - `"complete"`: all the others.
    - a P × P matrix: the shares in its row i instead; rows and columns must each sum to 1, and it
      must connect all workers.

    Mixing after the step makes the complete graph equal `Synchronous` on shards of one size.
    `result.settings["spectral_gap"]` is 1 minus the factor by which a round shrinks the
    disagreement in the long run. Tracking removes the bias of uneven shards at a constant step. It
    needs plain SGD, and its automatic step is a quarter of plain gossip's, so tune both before you
    compare them.

    A checkpoint evaluates the mean of all workers, and pays for that merge. In the simulator it can
    also swap two messages that wait for one link, which moves the time by at most one transfer.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.Gossip("ring", 10)
        >>> result = parsgd.run(problem, strategy, 8, 5, backend=parsgd.Simulator())
        >>> result.settings["spectral_gap"]
        0.20

    Lian et al. (2017); Nedić, Olshevsky and Shi (2017).
    """

    graph: Any = argument(_graph, default="ring", converts=True)
    local_steps: int = argument(whole_or("tune"), default=1)
    batch_size: int = argument(whole_or("tune"), default=1)
    tracking: bool = argument(flag, default=False)

    async def work(self, worker: Worker) -> None:
        x, graph = worker.weights, graphs.graph_for(self.graph, worker.workers)
        correction = worker.state.setdefault("correction", np.zeros(x.size if self.tracking else 0))
        while not worker.finished:
            turn = worker.state.get("rounds", 0)
            if self.tracking:
                # A worker's steps are scaled by its importance, which the correction is not.
                before = x.copy()
                await worker.train(self.local_steps, shift=correction / worker.importance)
                y = (before - x) * (worker.importance / worker.step_sum if worker.step_sum else 0)
                x[:], mixed = await mix(worker, graph, turn, np.stack([x, y]))
                correction += mixed - y
            else:
                await worker.train(self.local_steps)
                x[:] = await mix(worker, graph, turn, x)
            worker.state["rounds"] = turn + 1

    def corrects_steps(self, job: Facts) -> bool:
        return self.tracking

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if self.tracking and not isinstance(self.rule, SGD):
            raise OptionError(f"{self!r} corrects plain SGD steps, so it cannot use another rule")
        graph, batch = graphs.graph_for(self.graph, facts.workers), min(self.batch_size, facts.rows)
        # A round averages away as much noise as a mean of so many workers does.
        averaged = round(1 / sum(share**2 for share in graph.shares(0, 0).values()))
        _, step = merging.for_averaging(self.local_steps, batch, averaged, facts, curvature)
        if self.tracking:  # the correction carries each gradient's noise into later rounds
            step = curvature.in_batches_of(batch).step(batch) / 2
        settings = {"spectral_gap": graph.spectral_gap()}
        if settings["spectral_gap"] < 1e-12:
            raise OptionError(
                "this mixing matrix never makes the workers agree: its spectral gap is 0"
            )
        return Plan(step, batch, local_steps=self.local_steps, settings=settings)


async def mix(worker: Worker, graph: graphs.Graph, turn: int, own: np.ndarray) -> np.ndarray:
    """This worker's row of W, times the arrays of all."""
    for listener in graph.listeners(worker.rank, turn):
        await worker.send(listener, own)
    mixed = np.zeros(own.shape)
    for source, share in graph.shares(worker.rank, turn).items():
        mixed += np.float64(share) * (
            own if source == worker.rank else await worker.receive(source)
        )
    return mixed
