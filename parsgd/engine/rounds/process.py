"""One process of a round-based strategy, as a back end sees it."""

import inspect
from typing import Any

import numpy as np

from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job, RuleState, Variables
from parsgd.engine.rounds.communicator import DONE, PAUSED, Communicator
from parsgd.engine.rounds.compiled_steps import CompiledSteps
from parsgd.engine.rounds.ledger import Ledger, Progress
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.rounds.python_steps import PythonSteps
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.worker import Client, Worker
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.reduction import TILE, weighted_sum
from parsgd.problem.python.source import PythonBatches


class Process:
    """Runs the strategy's `work`, or on the rank after the workers' its `serve`."""

    def __init__(self, job: Job, rank: int, variables: Variables, comm: Communicator) -> None:
        self.weights = variables.w
        self.state: Any = PAUSED  # or DONE, or the words for what it waits for
        self._local, self._ledger, self._comm = _local_steps(job, rank, variables), Ledger(), comm
        worker = Client if job.strategy.has_server else Worker
        kind, name = (Server, "serve") if rank == job.workers else (worker, "work")
        self._peer = kind(job, rank, self._local, self._ledger, comm)
        self._coroutine = getattr(job.strategy, name)(self._peer)
        if not inspect.iscoroutine(self._coroutine):
            raise OptionError(f"write `async def {name}` in {type(job.strategy).__name__}")

    def resume(self, mark: int) -> None:
        """Run until the process pauses at this sample count, blocks or ends."""
        if self.state == DONE:
            return
        self._ledger.pause_at = mark
        try:
            with np.errstate(all="ignore"):  # divergence is a status, not a warning
                self.state = self._coroutine.send(None)
        except StopIteration:
            self.state = DONE
        finally:  # an error that follows from a forgotten `await` would only mislead
            self._ledger.require_awaited()
        if self._peer.weights is not self.weights:
            raise OptionError("change the weights in place, as in `worker.weights[:] = new`")

    def progress(self) -> Progress:
        peer, ledger = self._peer, self._ledger
        rest = ledger.traffic(), self._local.divisor, self._comm.is_present, ledger.missed
        return Progress(peer.samples, peer.finished, self.state, *rest)

    def rule_state(self) -> RuleState:
        return self._local.rule_state()

    def diagnostics(self) -> ProcessDiagnostics:
        found, comm = ProcessDiagnostics.of_stalenesses(self._local.stalenesses), self._comm
        found.waiting, found.merging = comm.waiting, comm.merging
        found.reported = self._peer.reported
        if isinstance(self._peer, Worker) and not comm.is_virtual:
            found.computing = self._ledger.computing
        return found

    def close(self) -> None:
        self._coroutine.close()


def _local_steps(job: Job, rank: int, variables: Variables) -> LocalSteps:
    if isinstance(job.source, PythonBatches):
        return PythonSteps(job, rank, variables, job.source)
    return CompiledSteps(job, rank, variables)


def mean_of_workers(job: Job, vectors: Array, first: int, last: int, out: Array) -> None:
    """Set `out[first:last]` to the mean of the workers' vectors, weighted by their shards."""
    sizes = np.array([job.share_of_mean(rank) for rank in range(job.workers)])
    weighted_sum(vectors, sizes, True, first, last, np.empty(TILE), out)
