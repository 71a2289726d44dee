from typing import Any

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.steps import periods
from parsgd.strategies.serving import dismiss
from parsgd.support.arguments import argument, whole, whole_or


class BackupWorkers(RoundStrategy):
    """Synchronous mini-batches that do not wait for the slowest `backups` workers.

    All workers start each round together. A worker that is still computing when the next weights
    arrive drops its batch. `Result.computed` includes the dropped rows.

    The automatic batch is 64 rows for a few workers, and falls to 192 / P.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> backend = parsgd.Simulator(stragglers=1, slowdown=10)
        >>> result = parsgd.run(problem, parsgd.BackupWorkers(backups=1), 4, 5, backend=backend)
        >>> result.computed > result.samples
        True

    Chen, Monga, Bengio and Jozefowicz (2016).
    """

    backups: int = argument(whole(least=0), default=1)
    batch_size: int | str = argument(whole_or("auto", "tune"), default="auto")
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    async def work(self, worker: Worker) -> None:
        while order := await worker.receive(worker.server):
            number, worker.weights[:], rows = order
            gradient = await worker.gradient(rows, until_mail=True)
            if gradient is not None:
                await worker.send(worker.server, (number, worker.compress(gradient)))
        await worker.send(worker.server, None)

    async def serve(self, server: Server) -> None:
        wanted = server.workers - self.backups
        while granted := server.grant(wanted * server.plan.batch_size):
            # The last round may be short, and then takes its rows from one worker.
            count, rows = (1, granted) if granted % wanted else (wanted, granted // wanted)
            for rank in range(server.workers):
                await server.send(rank, (server.updates, server.weights, rows))
            total: Any = 0
            while count:
                _, (number, gradient) = await server.receive_any()
                if number == server.updates:
                    total, count = total + server.decompress(gradient), count - 1
            await server.apply(total)
        await dismiss(server)
        for rank in range(server.workers):
            while await server.receive(rank):  # discard gradients that arrived too late
                pass

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if self.backups >= facts.workers:
            raise OptionError(f"{self!r} needs more than {self.backups} workers, backups included")
        batch = periods.server_batch(self.batch_size, facts.workers, 192, facts)
        batches = facts.workers - self.backups
        rows = min(facts.rows, batch * batches)
        # No update is stale, and a large batch has little noise, so it can take the full step.
        step = curvature.in_batches_of(batch).step(rows) * (2 if rows >= 32 else 1)
        return Plan(
            step,
            batch,
            batches,
            settings={"batch_size": batch},
            trains=False,
            exchanges_gradients=True,
            waits_for_slowest=self.backups == 0,
        )
