"""What a back end provides to a round-based strategy."""

import collections
import dataclasses
import pickle
import time
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from parsgd.engine.rounds.timesheet import Timesheet
from parsgd.errors import DeadlockError
from parsgd.kernels.compiler import Array
from parsgd.storage.plain import attributes, restore_attributes
from parsgd.tracing.spans import ROWS

PAUSED, DONE = "paused", "done"
HALTED = "halted"  # paused before its time, at a point from which it can be saved
_GATHERED = b"g"  # marks a part of an all-gather. No pickle starts with it.
Found = TypeVar("Found")
REAL = np.dtype(np.float32), np.dtype(np.float64)  # the types that an all-reduce takes


@types.coroutine
def suspend(reason: Any) -> Generator[Any, Any, Any]:
    """Suspend the coroutine, and tell the back end that runs it why."""
    return (yield reason)


class Mail(NamedTuple):
    sender: int
    payload: bytes
    arrival: float = 0.0  # in virtual time

    def opened(self) -> tuple[int, Any, float]:
        """With the message in place of its pickle."""
        return self.sender, pickle.loads(self.payload), self.arrival

    def closed(self) -> "Mail":
        return self._replace(payload=pickle.dumps(self.payload, pickle.HIGHEST_PROTOCOL))


@dataclasses.dataclass(eq=False)
class Transfer:
    """A collective that a worker has started."""

    result: Any = None
    is_done: bool = False
    # In virtual time: when the last worker joined it, and when it ends.
    joined_at: float = 0.0
    ends_at: float = 0.0


class Combining(NamedTuple):
    """What every worker does with the payloads of an all-gather."""

    function: Callable[[list[bytes]], Any]
    adds_up: bool = False  # whether it stands for an all-reduce, and is to cost as much as one


class Communicator:
    """One process's connection to the others. This base class serves a single-process run."""

    is_virtual = False
    _KEPT: tuple[str, ...] = ("is_present",)

    def __init__(self) -> None:
        self.inbox: collections.deque[Mail] = collections.deque()
        self.sheet = Timesheet()
        self.is_present = True  # if not, a simulator leaves this worker out of a collective's cost
        # The transfers that are not done, oldest first, each with what completes it.
        self._started: collections.deque[tuple[Transfer, Callable[[], Awaitable[Any]]]]
        self._started = collections.deque()

    async def all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> None:
        """Replace a flat array by the weighted mean or sum of all workers' arrays.

        Here and below, `size` is the number of bytes that a simulator charges for.
        """

    def start_all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> Transfer:
        """The result is a new array of the same kind, and the caller's is free at once."""
        return Transfer(array.copy(), is_done=True)

    def start_all_gather(
        self, rank: int, workers: int, payload: bytes, size: int, combine: Combining
    ) -> Transfer:
        """The result is that of `combine`, which workers may share."""
        for turn in range(1, workers):
            self.post((rank + turn) % workers, _GATHERED + payload)

        async def complete() -> Any:
            parts = [
                payload if other == rank else (await self.receive(other, gathered=True))[1][1:]
                for other in range(workers)
            ]
            return combine.function(parts)

        return self._start(complete)

    def _start(self, complete: Callable[[], Awaitable[Any]]) -> Transfer:
        self._started.append((transfer := Transfer(), complete))
        return transfer

    async def finish(self, transfer: Transfer) -> None:
        """Wait until a transfer is done. They are completed in the order of their starts."""
        while not transfer.is_done:
            oldest, complete = self._started[0]
            oldest.result, oldest.is_done = await complete(), True
            self._started.popleft()

    async def finish_all(self) -> None:
        if self._started:
            await self.finish(self._started[-1][0])

    def abandon_transfers(self) -> None:
        self._started.clear()

    @property
    def is_transferring(self) -> bool:
        return bool(self._started)

    def compute(self, work: Callable[..., Found], *arguments: Any) -> Found:
        """Return `work(*arguments)`. Transfers go on meanwhile."""
        began, found = time.perf_counter(), work(*arguments)
        self.sheet.book(ROWS, began, time.perf_counter())
        return found

    def post(self, to: int, payload: bytes) -> None:
        """Send without waiting."""
        self.inbox.append(Mail(to, payload))

    async def send(self, to: int, payload: bytes, size: int) -> None:
        self.post(to, payload)

    async def wait_for_mail(self, source: int | None) -> None:
        """Wait until a message may have arrived. The caller must check the inbox again."""
        await suspend(mail_from(source))

    def poll(self) -> None:
        """Move the messages that have arrived to the inbox, without waiting."""

    def settle(self) -> None:
        """After pausing or ending, keep receiving messages until every process is idle."""

    async def until_mail(self, rows: int) -> AsyncIterator[int]:
        """The rows of one gradient, a few at a time, until a message has arrived."""
        for done in range(0, rows, quarter := max(1, -(-rows // 4))):
            self.poll()
            if any(mail.payload[:1] != _GATHERED for mail in self.inbox):
                return
            yield min(quarter, rows - done)

    def spend_on_rows(self, rows: int, batch: int) -> None:
        """Let a simulator advance the clock by the gradients of so many rows."""

    def spend_on_arithmetic(self, numbers: float) -> None:
        """Let a simulator advance the clock by one pass over so many numbers."""

    async def spend_on_update(self) -> None:
        """Let a simulator advance the server's clock by the cost of one update."""

    def spend_on_fetching(self, size: int) -> None:
        """Let a simulator advance the clock by a message of so many bytes from worker 0."""

    async def receive(self, source: int | None, gathered: bool = False) -> Mail:
        while True:
            for index, mail in enumerate(self.inbox):
                if source in (None, mail.sender) and (mail.payload[:1] == _GATHERED) == gathered:
                    del self.inbox[index]
                    return mail
            await self.wait_for_mail(source)

    def saved(self) -> dict[str, Any]:
        return {
            "own": attributes(self, self._KEPT),
            "sheet": attributes(self.sheet, ("seconds", "room")),
            "inbox": [mail.opened() for mail in self.inbox],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        restore_attributes(self, saved["own"])
        restore_attributes(self.sheet, saved["sheet"])
        self.inbox.extend(Mail(*mail).closed() for mail in saved["inbox"])


def mail_from(source: int | None) -> str:
    return "waits for a message from " + ("anyone" if source is None else f"process {source}")


AT_MERGE = "waits for the other workers to average or sum"
MISMATCHED = "workers must average or sum arrays of one size and type, and all must do the same"
AT_GATHER = "waits for the other workers to gather or broadcast"


def check_for_deadlock(states: list[str], server: int | None = None) -> bool:
    """Given the states of idle processes, return whether all of them have ended.

    Raises `DeadlockError` if some are still waiting and none is merely paused for a checkpoint.
    """
    if PAUSED in states or HALTED in states:
        return False
    if all(state == DONE for state in states):
        return True
    described = [
        f"process {rank} {'has ended' if state == DONE else state}"
        for rank, state in enumerate(states)
    ]
    more = f"; and {len(described) - 12} more" if len(described) > 12 else ""
    which = "" if server is None else f" (process {server} is the server)"
    raise DeadlockError(f"deadlock: {'; '.join(described[:12])}{more}{which}")
