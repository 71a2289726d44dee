import dataclasses
from collections.abc import AsyncIterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.merges import Merge
from parsgd.merges.choice import as_merge, limit_of, merge_for, merge_without_sum
from parsgd.rules import SGD, Rule
from parsgd.steps import merging, periods
from parsgd.strategies.serving import dismiss, limit_of_new_optimisers
from parsgd.support.arguments import argument, real, real_or, whole_or


def _server_rule(name: str, given: object) -> None:
    if not isinstance(given, Rule):
        raise OptionError(f"{name} must be a rule such as Adam(), not {given!r}")


class Reply(NamedTuple):
    """A client's, after its round."""

    rows: int
    change: Any  # of the weights, compressed
    tokens: float | None = None  # what its losses were means over, if that was not the rows
    more: Array | None = None  # for a subclass

    @classmethod
    def of(cls, worker: Worker, rows: int, change: Array, more: Array | None = None) -> "Reply":
        tokens = None if worker.counted == rows else worker.counted
        return cls(rows, worker.compress(change), tokens, more)

    @property
    def counted(self) -> float:
        return self.rows if self.tokens is None else self.tokens


class Federated(RoundStrategy):
    """FedAvg: a sample of the clients takes local steps, and the server averages them by rows.

    Each worker is a client, and `clients` of them are drawn for each round. By default a round
    is one pass over a client's rows, with a new optimiser. Each drawn client fails to report with
    probability `dropout`. With `proximal` = μ, each local gradient gains μ·(w − w at the server),
    which is FedProx.

    The server takes minus the mean change as a gradient for `server_rule`, with `server_step`.
    So `server_rule=Adam()` is FedAdam. A step that is given stays constant. The automatic one is 1,
    except for an adaptive rule: it then starts as large as the clients' first change, and follows
    their schedule.

    With the default round, a larger client takes more steps and also counts for more. With
    `local_steps`, or with a compressor, all take the same number. A client that drops out is sent
    the weights and takes no steps, and the server learns that after a round trip. Its rows are not
    spent, so compare such runs by rounds or time.

    `server_rule` may be any rule but `SAGA` and `SVRG`, and Adam's correction of its bias applies.
    Under a `TorchOptimizer`, the automatic `server_step` is that optimiser's own rate. `proximal`
    needs plain SGD. It moves every weight at every step, but a weight that sparse rows leave alone
    catches up exactly when it is next read. Each client keeps a vector of its own.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.Federated(clients=5, local_steps=20, dropout=0.1)
        >>> parsgd.run(problem, strategy, 20, epochs=10, backend=parsgd.Simulator()).objective
        0.41

    McMahan et al. (2017); Li et al. (2020); Reddi et al. (2021).
    """

    clients: int | str = argument(whole_or("all"), default="all")
    local_steps: int | str = argument(whole_or("auto", "tune"), default="auto")
    batch_size: int = argument(whole_or("tune"), default=1)
    proximal: float = argument(real(least=0), default=0)
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)
    server_rule: Rule | None = argument(_server_rule, default=None, kw_only=True)
    server_step: float | str = argument(real_or("auto", above=0), default="auto", kw_only=True)
    dropout: float = argument(real(least=0, below=1), default=0, kw_only=True)
    merge: str | Merge = argument(merge_without_sum, default="average", kw_only=True)

    weighs_shards: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        w = worker.weights
        async for start, (steps, at, most) in orders(worker):
            w[:] = start
            worker.restart_rule()
            rows = await worker.train(steps, at, most=most, proximal=self.proximal)
            await worker.send(worker.server, Reply.of(worker, rows, w - start))

    async def serve(self, server: Server) -> None:
        async for replies in rounds(server, self.dropout, lambda: server.weights):
            rows = sum(reply.rows for reply in replies.values())
            self.step_server(server, self.merged(server, replies), rows)

    def merged(self, server: Server, replies: dict[int, Reply]) -> Array:
        weights = [reply.counted * server.importance_of(rank) for rank, reply in replies.items()]
        changes = (server.decompress(reply.change) for reply in replies.values())
        return as_merge(self.merge).at_server(server, list(replies), changes, weights)

    def step_server(self, server: Server, change: Array, rows: int) -> None:
        """`rows` were visited in this round."""
        rule = server.plan.outer_rule
        assert rule is not None
        step = rule.own_step if self.server_step == "auto" else float(self.server_step)
        if step is None:
            step = _adaptive_step(server, change, rows) if rule.is_adaptive else 1.0
        server.descend(-change, step)

    def needs_falling_step(self, rule: Rule) -> bool:
        return True  # a rule that starts afresh in each round cannot slow down by itself

    def known_limit(self, facts: Facts, plan: Plan) -> str:
        if limit := limit_of(self.merge) or limit_of_new_optimisers(facts):
            return limit
        if plan.whole_shards:
            return (
                "a larger client takes more steps and also counts for more in the mean, so FedAvg "
                "need not reach the optimum of all the rows; give `local_steps`, or use Scaffold"
            )
        lacks_some = self.dropout or plan.settings["clients"] < facts.workers
        if lacks_some and facts.shards.ends is not None:
            return (
                "a small client counts for more than its share in a round that lacks the large "
                "ones, so FedAvg need not reach the optimum of all the rows; Scaffold does"
            )
        return ""

    def _makes_whole_passes(self, facts: Facts) -> bool:
        """Whether uneven clients each take as many steps as their own rows need."""
        is_uneven = facts.shards.ends is not None
        return is_uneven and self.local_steps == "auto" and facts.compressor is None

    def corrects_steps(self, job: Facts) -> bool:
        return self.proximal > 0

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        clients = facts.workers if self.clients == "all" else int(self.clients)
        if clients > facts.workers:
            raise OptionError(f"{self!r} draws from the workers, and there are {facts.workers}")
        if self.corrects_steps(facts) and not isinstance(self.rule, SGD):
            raise OptionError(f"{self!r} corrects plain SGD steps, so it cannot use another rule")
        batch = min(self.batch_size, facts.rows)
        shards = dataclasses.replace(facts.shards, are_whole=self._makes_whole_passes(facts))
        one_pass = -(-max(map(shards.visits, range(facts.workers))) // batch)
        steps = periods.chosen(
            self.local_steps, periods.within_lag(one_pass, batch, facts, curvature)
        )
        averaged = merge_for(self.merge, clients).averaged(clients)
        steps, step = merging.for_averaging(steps, batch, averaged, facts, curvature)
        return Plan(
            step=step / (1 + step * self.proximal),  # the proximal term adds to the curvature
            batch_size=batch,
            local_steps=steps,
            active_workers=max(1, round(clients * (1 - self.dropout))),
            whole_shards=shards.are_whole,
            outer_rule=self.server_rule or SGD(),
            settings={"clients": clients, "steps_per_epoch": one_pass},
        )


def _adaptive_step(server: Server, change: Array, rows: int) -> float:
    """Such a rule moves each weight by about its step, however small the clients' change is."""
    clients_step = server.job.step_at(server.samples + rows // 2)
    if "step_ratio" not in server.state and change.any() and clients_step:
        typical = float(np.sqrt(np.mean(change[change != 0] ** 2)))
        server.state["step_ratio"] = typical / clients_step
    return server.state.get("step_ratio", 0.0) * clients_step


def _grant(server: Server, clients: list[int]) -> tuple[int, list[tuple[int, int]]]:
    """The rows of a round, and each client's steps and rows. The budget may cut the last short."""
    settings, batch = server.settings, server.plan.batch_size
    if server.plan.whole_shards:
        ends = np.cumsum([0, *map(server.shard_rows, clients)]).tolist()
        granted = server.grant(ends[-1])
        each = np.diff([end * granted // (ends[-1] or 1) for end in ends]).tolist()
        return granted, [(-(-rows // batch), rows) for rows in each]
    granted = server.grant(len(clients) * settings["local_steps"] * batch)
    rows, more = divmod(granted, len(clients) or 1)
    rows_per_step = server.rows / server.workers / settings["steps_per_epoch"]
    steps = int(np.ceil(granted / (len(clients) or 1) / rows_per_step - 1e-9))
    steps = min(settings["local_steps"], steps)
    return granted, [(steps, rows + (k < more)) for k in range(len(clients))]


async def rounds(server: Server, dropout: float, model: Any) -> AsyncIterator[dict[int, Reply]]:
    """Send `model()` to each round's clients, and give their replies."""
    rng, clients = server.generator(), server.settings["clients"]
    while not server.finished:
        chosen = sorted(rng.choice(server.workers, clients, replace=False).tolist())
        chosen = [rank for rank in chosen if server.is_present(rank)]
        absent = [rank for rank in chosen if dropout and rng.random() < dropout]
        present = [rank for rank in chosen if rank not in absent]
        granted, jobs = _grant(server, present)
        for rank, (steps, most) in zip(present, jobs, strict=True):
            await server.send(rank, (model(), (steps, server.samples, most)))
        for rank in absent:
            await server.send(rank, (model(), None))
        for rank in absent:
            await server.receive(rank)
        if replies := {rank: await server.receive(rank) for rank in present}:
            yield replies
        rows = sum(reply.rows for reply in replies.values())
        server.give_back(granted - rows)
        await server.record(rows)
    await dismiss(server)


async def orders(worker: Worker) -> AsyncIterator[Any]:
    """The model and the job for each round in which this client takes part to the end."""
    while order := await worker.receive(worker.server):
        if order[1] is None:  # it takes the server a round trip to learn that
            await worker.send(worker.server, None)
        else:
            yield order
