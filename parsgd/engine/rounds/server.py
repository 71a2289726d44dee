"""What the coroutine `serve` of a round-based strategy can do, on any back end."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import PAUSED, Communicator, suspend
from parsgd.engine.rounds.ledger import Ledger
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.rounds.peer import Peer, must_be_awaited
from parsgd.errors import OptionError, whole_number
from parsgd.kernels.compiler import Array


class Server(Peer):
    """A server hands out the run's sample budget, and holds the weights that are evaluated.

    It has a worker's `weights`, `workers`, `plan`, `state` and `reported`. `samples` is the rows
    counted so far, and `updates` the calls of `apply`. A worker must wait for a message from the
    server before each piece of work. The rows are dealt afresh in each epoch, unless the user chose
    the shards. The example's server takes one batch from each worker in turn.

    Example:
        >>> class RoundRobin(parsgd.RoundStrategy):
        ...     batch_size: int = 8
        ...
        ...     async def work(self, worker):
        ...         while order := await worker.receive(worker.server):
        ...             worker.weights[:], rows = order
        ...             await worker.send(worker.server, await worker.gradient(rows))
        ...
        ...     async def serve(self, server):
        ...         while rows := server.grant(self.batch_size):
        ...             rank = server.updates % server.workers
        ...             await server.send(rank, (server.weights, rows))
        ...             await server.apply(await server.receive(rank))
        ...         for rank in range(server.workers):
        ...             await server.send(rank, None)  # this ends the worker's loop
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, RoundRobin(), 3, epochs=5, backend=parsgd.Simulator()).objective
        0.48
    """

    role, _MEMORY = "server", (*Peer._MEMORY, "_granted", "_rng")

    def __init__(
        self, job: Job, rank: int, local: LocalSteps, ledger: Ledger, comm: Communicator
    ) -> None:
        super().__init__(job, rank, local, ledger, comm)
        self._granted, self._rng = 0, np.random.default_rng([job.seed, rank, 4])

    @property
    def finished(self) -> bool:
        """Whether the whole budget has been handed out, and some of it has been counted."""
        self._may_begin_round()
        return not self.has_steps_left

    @property
    def has_steps_left(self) -> bool:
        return max(self._granted, self.samples) < self.job.samples or self.samples == 0

    def _may_begin_round(self) -> None:
        self._ledger.require_awaited()
        if self._journal:
            self._journal.may_begin_round(self)

    def patience(self, variable: str | None) -> int:
        """A round may take a few calls for each worker."""
        return 8 * (self.workers + 1)

    @must_be_awaited
    async def send(self, to: int, message: Any) -> None:
        self._local.remember(self.updates, to)
        await super().send(to, message)

    def shard_rows(self, rank: int) -> int:
        """The number of rows in a worker's shard."""
        return round(self.job.shards.visits(rank) * self.job.shards.importance(rank))

    def importance_of(self, rank: int) -> float:
        """That worker's `importance`."""
        return self.job.shards.importance(rank)

    def is_present(self, rank: int) -> bool:
        """False while the run's `faults` keep that worker away."""
        return not self.job.is_absent(rank, self.samples, self.samples + 1)

    def generator(self) -> np.random.Generator:
        """The server's source of random numbers, which follows the run's seed."""
        return self._rng

    def give_back(self, rows: int) -> None:
        """Return granted rows that will never be counted to the budget."""
        self._granted -= rows

    def grant(self, rows: int) -> int:
        """Take up to `rows` rows from the budget and return how many, or 0 if it is spent."""
        rows = whole_number("the number of rows", rows, least=0)
        self._may_begin_round()
        rows = min(rows, self.job.samples - self._granted)
        self._granted += rows
        return rows

    @must_be_awaited
    async def apply(self, gradient: Array, read_at: int | None = None) -> None:
        """Update the weights with a gradient, and count its rows.

        `read_at` is the value that `updates` had when the worker was sent its weights. It is used
        to measure the gradient's staleness.
        """
        self._apply(gradient, self.samples, read_at)
        await self.record(int(gradient[-1]))

    @must_be_awaited
    async def record(self, rows: int, stalenesses: Iterable[int] = ()) -> None:
        """Count rows whose updates are now in the weights. May pause for a checkpoint.

        The staleness of each of those updates, if given, goes into the diagnosis.
        """
        self._local.stalenesses.update(stalenesses)
        self.samples += rows
        if self._granted and self.samples >= self._granted + self.rows:
            raise OptionError(
                f"the server has counted {self.samples:,} rows, but granted {self._granted:,}; "
                "count each row once, with either `apply` or `record`"
            )
        self._ledger.rounds += 1
        self._path.note(is_merge=False)
        self._run_samples = self.samples
        await self._comm.spend_on_update()
        while self._ledger.pause_at <= self.samples < self.job.samples:
            await suspend(PAUSED)
