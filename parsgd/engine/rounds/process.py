"""One process of a round-based strategy, as a back end sees it."""

import contextlib
import inspect
from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job, RuleState, Variables
from parsgd.engine.rounds.client import Client
from parsgd.engine.rounds.collectives import Pending
from parsgd.engine.rounds.communicator import DONE, HALTED, PAUSED, Communicator
from parsgd.engine.rounds.compiled_steps import CompiledSteps
from parsgd.engine.rounds.journal import BEFORE_CALL, Journal, Mark
from parsgd.engine.rounds.ledger import Ledger, Progress
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.rounds.python_steps import PythonSteps
from parsgd.engine.rounds.restarting import Restarter
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.reduction import TILE, weighted_sum
from parsgd.problem.python.source import PythonBatches
from parsgd.storage.plain import CannotBeKept, from_plain, restore_attributes, to_plain
from parsgd.tracing.spans import COMPUTING, MERGING, WAITING, Notes


class Readiness(NamedTuple):
    is_ready: bool
    refusal: str = ""  # why it never will be
    started: int = 0  # collectives
    is_transferring: bool = False


class Process:
    """Runs the strategy's `work`, or on the rank after the workers' its `serve`."""

    def __init__(self, job: Job, rank: int, variables: Variables, comm: Communicator) -> None:
        self.weights = variables.w
        self.state: Any = PAUSED  # or DONE, or the words for what it waits for
        self._local, self._ledger, self._comm = _local_steps(job, rank, variables), Ledger(), comm
        worker = Client if job.strategy.has_server else Worker
        kind, name = (Server, "serve") if rank == job.workers else (worker, "work")
        self._peer = kind(job, rank, self._local, self._ledger, comm)
        method = getattr(job.strategy, name)
        self._coroutine = method(self._peer)
        if not inspect.iscoroutine(self._coroutine):
            raise OptionError(f"write `async def {name}` in {type(job.strategy).__name__}")
        if job.trace:
            comm.sheet.keep_spans(job, rank)
        self._journal = Journal()
        self._mark: Mark | None = None  # from which it can be restarted as it stands
        if job.is_resumable:
            self._peer._journal = self._journal
            self._restarter = Restarter(self._peer, self._journal, method)
        self._refusal = ""

    def resume(self, mark: int, seeks: bool = False) -> None:
        """Run until the process pauses at this sample count, blocks or ends.

        If it `seeks`, it halts sooner, at the first point from which it can be saved.
        """
        if self.state == DONE:
            return
        self._ledger.pause_at, self._mark = mark, None
        self._journal.seeks = seeks and self._peer.halts_to_be_saved()
        try:
            with np.errstate(all="ignore"):  # divergence is a status, not a warning
                self.state = self._coroutine.send(None)
                while self.state == BEFORE_CALL:
                    self._find_mark()
                    self.state = (
                        HALTED if self._mark or self._refusal else self._coroutine.send(None)
                    )
        except StopIteration:
            self.state = DONE
        finally:  # an error that follows from a forgotten `await` would only mislead
            self._ledger.require_awaited()
        if self._peer.weights is not self.weights:
            raise OptionError("change the weights in place, as in `worker.weights[:] = new`")

    def progress(self) -> Progress:
        peer, ledger = self._peer, self._ledger
        rest = ledger.traffic(), self._local.divisor, self._comm.is_present, ledger.missed
        return Progress(peer.samples, not peer.has_steps_left, self.state, *rest)

    def rule_state(self) -> RuleState:
        return self._local.rule_state()

    def diagnostics(self) -> ProcessDiagnostics:
        found, comm = ProcessDiagnostics.of_stalenesses(self._local.stalenesses), self._comm
        found.waiting, found.merging = comm.sheet.total(WAITING), comm.sheet.total(MERGING)
        found.reported = self._peer.reported
        # A real worker's own code, outside `train` and `gradient`, is part of its merges.
        if (
            isinstance(self._peer, Worker)
            and self._peer.job.strategy.parallel
            and not comm.is_virtual
        ):
            found.computing = comm.sheet.total(COMPUTING)
        return found

    def take_notes(self) -> Notes | None:
        if not self._peer.job.trace:
            return None
        return Notes(self._comm.sheet.take_spans(), self._peer._path.take_points())

    def readiness(self) -> Readiness:
        """Whether it could be saved as it stands."""
        call, peer = self._journal.call, self._peer
        if not (self._mark or self._refusal) and self.state != DONE:
            if call and peer.can_reenter(call, self.state == PAUSED):
                self._find_mark()
        is_ready = self.state == DONE or self._mark is not None
        return Readiness(is_ready, self._refusal, self._ledger.started, self._comm.is_transferring)

    def _find_mark(self) -> None:
        try:
            self._mark = self._restarter.mark_for(self._coroutine)
        except CannotBeKept as error:  # the runner raises it, in every process that it has
            self._refusal = str(error)

    def finish_transfers(self) -> None:
        """All workers call this together, and all have started the same ones, so none suspends."""
        with contextlib.suppress(StopIteration):
            self._comm.finish_all().send(None)

    def saved(self) -> Any:
        """As plain data, once it is ready."""
        peer, kinds = self._peer, [Pending.kind(self._peer)]
        memory = peer.memory()
        for name in "state", "reported":  # so that an error has the name that the user knows
            to_plain(memory[name], f"{peer.role}.{name}", kinds)
        found = {
            "state": self.state,
            "mark": self._mark and tuple(self._mark),
            "has looked": self._journal.has_looked,
            "memory": memory,
            "peer": peer.saved(),
            "steps": self._local.saved(),
            "ledger": vars(self._ledger) | {"last_call": None},
            "messages": self._comm.saved(),
        }
        return to_plain(found, f"the {peer.role}'s state", kinds)

    def restore(self, plain: Any) -> None:
        saved = from_plain(plain, [Pending.kind(self._peer)])
        self._coroutine.close()
        self.state, self._journal.has_looked = saved["state"], saved["has looked"]
        if self.state == DONE:
            restore_attributes(self._peer, saved["memory"])
        elif restarted := self._restarter.restarted(mark := Mark(*saved["mark"]), saved["memory"]):
            self._coroutine, self._journal.marks = restarted, [mark]
        else:
            raise CannotBeKept("it has changed since the state was saved")
        self._peer.restore(saved["peer"])
        self._local.restore(saved["steps"])
        restore_attributes(self._ledger, saved["ledger"])
        self._comm.restore(saved["messages"])

    def close(self) -> None:
        """A transfer refers to its worker, and that cycle would keep the shared memory alive."""
        self._coroutine.close()
        self._peer.state, self._peer._journal = {}, None
        self._comm.abandon_transfers()


def _local_steps(job: Job, rank: int, variables: Variables) -> LocalSteps:
    if isinstance(job.source, PythonBatches):
        return PythonSteps(job, rank, variables, job.source)
    return CompiledSteps(job, rank, variables)


def mean_of_workers(job: Job, vectors: Array, first: int, last: int, out: Array) -> None:
    """Set `out[first:last]` to the mean of the workers' vectors, weighted by their shards."""
    sizes = np.array([job.share_of_mean(rank) for rank in range(job.workers)])
    weighted_sum(vectors, sizes, True, first, last, np.empty(TILE), out)
