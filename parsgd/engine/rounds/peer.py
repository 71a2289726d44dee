"""What the workers and the server of a round-based strategy have in common: their messages."""

import functools
import pickle
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeVar

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.codec import Codec
from parsgd.engine.rounds.communicator import Communicator
from parsgd.engine.rounds.journal import Call, Journal
from parsgd.engine.rounds.ledger import Ledger
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.rounds.messages import message_bytes
from parsgd.engine.rounds.outer import OuterOptimizer
from parsgd.engine.rounds.paths import path_for
from parsgd.errors import DeadlockError, OptionError, real_number, whole_number
from parsgd.kernels.compiler import Array
from parsgd.models.base import Layout
from parsgd.problem.gradients import Gradient
from parsgd.storage.plain import attributes, restore_attributes

Caller = TypeVar("Caller", bound="Peer")
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
Method = TypeVar("Method", bound=Callable[..., Any])


def must_be_awaited(
    method: Callable[Concatenate[Caller, Arguments], Coroutine[Any, Any, Answer]],
) -> Callable[Concatenate[Caller, Arguments], Coroutine[Any, Any, Answer]]:
    """Without `await` a call does nothing, so the ledger keeps it to see that it has begun."""

    @functools.wraps(method)
    def call(peer: Any, /, *arguments: Any, **keywords: Any) -> Coroutine[Any, Any, Answer]:
        ledger = peer._ledger
        ledger.require_awaited()
        if (journal := peer._journal) is None:
            coroutine = method(peer, *arguments, **keywords)
        else:
            coroutine = journal.awaited(peer, method, Call(method.__name__, arguments, keywords))
            coroutine.__name__ = method.__name__
        ledger.last_call = coroutine
        return coroutine

    return call


def made_once(moves_weights: bool = False) -> Callable[[Method], Method]:
    """For a call that a restarted coroutine must not repeat. It gets the earlier result instead."""

    def decorate(method: Any) -> Any:
        @functools.wraps(method)
        def call(peer: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if (journal := peer._journal) is None:
                return method(peer, *arguments, **keywords)
            return journal.called(
                peer, method, Call(method.__name__, arguments, keywords), moves_weights
            )

        return call

    return decorate


class Peer:
    """Workers have ranks 0 .. P − 1, and a server P."""

    role: ClassVar[str] = "worker"
    _MEMORY: ClassVar[tuple[str, ...]] = (
        *("weights", "state", "reported", "samples", "updates", "_run_samples"),
        *("_has_computed", "_is_mid_round", "_unnamed", "_idle_exchanges"),
    )

    def __init__(
        self, job: Job, rank: int, local: LocalSteps, ledger: Ledger, comm: Communicator
    ) -> None:
        self.rank, self.workers, self.rows = rank, job.workers, job.rows
        self.job, self.plan, self.settings = job, job.plan, job.settings
        self.weights = local.w
        self.samples = self.updates = 0  # `updates` counts the calls of `apply`
        # All that a strategy keeps from one round to the next, as arrays and numbers.
        self.state: dict[str, Any] = {}
        self.reported: dict[str, Any] = {}  # a strategy's own measurements, for the diagnosis
        self._local, self._ledger, self._comm = local, ledger, comm
        self._codec, self._path = Codec(job, rank), path_for(local, job, rank)
        self._outer: OuterOptimizer | None = None
        if job.plan.outer_rule and (rank == job.workers or not job.strategy.has_server):
            self._outer = OuterOptimizer(job.plan.outer_rule, job, self.weights)
        self._processes, self._idle_exchanges = job.processes, 0
        self._has_computed = rank < job.workers
        self._is_mid_round = False
        self._unnamed = 0  # the updates with no name that it has compressed since it last computed
        self._run_samples = 0  # the server's count, which its messages carry along
        self._journal: Journal | None = None

    @property
    def layout(self) -> Layout:
        """For each parameter's name, its slice of `weights` and its shape."""
        return self.job.layout

    @made_once()
    def spend(self, numbers: float) -> None:
        """Tell a simulator of the strategy's own arithmetic: one pass over so many numbers."""
        self._comm.spend_on_arithmetic(real_number("numbers", numbers, least=0))

    @made_once(moves_weights=True)
    def descend(self, gradient: Array, step: float, part: slice = slice(None)) -> None:
        """Let the plan's `outer_rule` move the weights, as if this vector were their gradient.

        With `part`, the vector is for those weights alone, and the others do not move.
        """
        if self._outer is None:
            raise OptionError(
                "`descend` needs a plan with an outer_rule, and is for the server if any"
            )
        self._outer.descend(gradient, step, part)

    @made_once()
    def compress(self, update: Array, name: Any = None) -> Any:
        """The message for a change of the weights or a gradient, by the strategy's `compress`.

        Error feedback keeps one memory for each `name`. A part of the weights needs one. Whole
        updates with no name are told apart by their order in a round. With no compressor, the
        message is the update.
        """
        if self._codec.compressor is None:
            return update
        return self._compress(update, self._name_of(update, name))

    def _compress(self, update: Array, name: Any) -> Any:
        return self._codec.compress(update, name, self._begin_compressing(update))

    def _name_of(self, update: Array, name: Any) -> Any:
        place = self._unnamed
        if name is None and self.rank < self.workers:
            self._unnamed += 1
        return self._codec.name_for(update, name, place)

    def _note_computing(self) -> None:
        self._has_computed, self._unnamed = True, 0
        self._path.note(is_merge=True)

    def _begin_compressing(self, update: Array) -> float:
        """Charge for the arithmetic, and return the update's worth."""
        assert self._codec.compressor is not None
        self.spend(self._codec.compressor.passes * min(np.size(update), self.weights.size))
        if not isinstance(update, Gradient):
            return 1.0
        return self._step_per_row(update) * (update.rows / update.count if update.count else 1)

    def _step_per_row(self, gradient: Gradient) -> float:
        """What an entry of this gradient will move a weight by, as far as this process knows."""
        return self.job.step_at(self._run_samples) / max(1, gradient.rows)

    def decompress(self, message: Any) -> Any:
        """The update that a message from `compress` stands for."""
        return self._codec.decompress(message)

    @must_be_awaited
    async def send(self, to: int, message: Any) -> None:
        """Send a copy of anything that pickles. Messages between two peers keep their order."""
        whole_number("the receiver", to, 0, self._processes - 1)
        size = message_bytes(message, self.weights.itemsize) if to != self.rank else 0
        self._count_exchange(size)
        if to == self.workers:
            self._ledger.sent_to_server += size
        payload = pickle.dumps((size, self._run_samples, message), pickle.HIGHEST_PROTOCOL)
        await self._comm.send(int(to), payload, size)

    @must_be_awaited
    async def receive(self, source: int) -> Any:
        """Wait for the next message from one peer."""
        whole_number("the sender", source, 0, self._processes - 1)
        return self._unpickle((await self._comm.receive(int(source))).payload)

    @must_be_awaited
    async def receive_any(self) -> tuple[int, Any]:
        """Wait for the next message, and return its sender with it."""
        mail = await self._comm.receive(None)
        return mail.sender, self._unpickle(mail.payload)

    def _unpickle(self, payload: bytes) -> Any:
        size, run_samples, message = pickle.loads(payload)
        self._run_samples = max(self._run_samples, run_samples)
        self._ledger.received += size
        return message

    def _count_exchange(self, size: int) -> None:
        """All that a worker sends between two spells of computing is one round."""
        self._ledger.sent += size if self._comm.is_present else 0
        self._is_mid_round = False
        self._idle_exchanges = 0 if self._has_computed else self._idle_exchanges + 1
        if self.rank < self.workers and self._idle_exchanges > 100_000 + 10 * self.workers:
            raise DeadlockError(f"worker {self.rank} keeps exchanging, but no longer trains")
        if self._has_computed and self._processes > 1:
            self._ledger.rounds += 1
            self._has_computed = False

    def _apply(self, gradient: Array, sample: int, read_at: int | None) -> None:
        self._local.apply(gradient, sample, self.updates, read_at)
        self.updates += 1
        self._path.note(is_merge=False)

    # For a run that can be resumed.

    def memory(self) -> dict[str, Any]:
        """All that the strategy's own code can see or change without `await`. It is no copy."""
        return attributes(self, self._MEMORY)

    def saved(self) -> dict[str, Any]:
        """The rest."""
        path = attributes(self._path, ("room", "latest"))
        outer = self._outer and self._outer.saved()
        return {"codec": self._codec.saved(), "outer": outer, "path": path}

    def restore(self, saved: dict[str, Any]) -> None:
        self._codec.restore(saved["codec"])
        restore_attributes(self._path, saved["path"])
        if self._outer:
            self._outer.restore(saved["outer"])

    def is_order(self, call: Call) -> bool:
        """Whether this is how a client gets its work."""
        return False

    def can_reenter(self, call: Call, is_paused: bool) -> bool:
        """Whether this call, in which it is suspended, goes on if it is made again."""
        return call.name in ("receive", "receive_any")

    def halts_to_be_saved(self) -> bool:
        return True

    def patience(self, variable: str | None) -> int:
        """How many places in a row may fail to allow a restart, before none is expected to."""
        raise NotImplementedError
