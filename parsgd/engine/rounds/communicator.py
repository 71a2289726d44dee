"""What a back end provides to a round-based strategy."""

import collections
import types
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from parsgd.errors import DeadlockError
from parsgd.kernels.compiler import Array

PAUSED, DONE = "paused", "done"
_GATHERED = b"g"  # marks a part of an all-gather. No pickle starts with it.


@types.coroutine
def suspend(reason: Any) -> Generator[Any, Any, Any]:
    """Suspend the coroutine, and tell the back end that runs it why."""
    return (yield reason)


class Communicator:
    """One process's connection to the others. This base class serves a single-process run."""

    is_virtual = False

    def __init__(self) -> None:
        self.inbox: collections.deque[tuple[int, bytes]] = collections.deque()
        self.waiting = self.merging = 0.0

    async def all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> None:
        """Replace a flat array by the weighted mean or sum of all workers' arrays.

        Here and in `send`, `size` is the number of bytes that a simulator charges for.
        """

    async def all_gather(
        self, rank: int, workers: int, payload: bytes, size: int, combine: Callable[[Any], Any]
    ) -> Any:
        """Return `combine` of every worker's payload. Workers may share what it returns."""
        for turn in range(1, workers):
            await self.send((rank + turn) % workers, _GATHERED + payload, size)
        parts = [
            payload if other == rank else (await self.receive(other, gathered=True))[1][1:]
            for other in range(workers)
        ]
        return combine(parts)

    async def send(self, to: int, payload: bytes, size: int) -> None:
        self.inbox.append((to, payload))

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
            if any(payload[:1] != _GATHERED for _, payload in self.inbox):
                return
            yield min(quarter, rows - done)

    def spend_on_rows(self, rows: int, batch: int) -> None:
        """Let a simulator advance the clock by the gradients of so many rows."""

    def spend_on_arithmetic(self, numbers: float) -> None:
        """Let a simulator advance the clock by one pass over so many numbers."""

    async def spend_on_update(self) -> None:
        """Let a simulator advance the server's clock by the cost of one update."""

    async def receive(self, source: int | None, gathered: bool = False) -> tuple[int, bytes]:
        while True:
            for index, (sender, payload) in enumerate(self.inbox):
                if source in (None, sender) and (payload[:1] == _GATHERED) == gathered:
                    del self.inbox[index]
                    return sender, payload
            await self.wait_for_mail(source)


def mail_from(source: int | None) -> str:
    return "waits for a message from " + ("anyone" if source is None else f"process {source}")


AT_MERGE = "waits for the other workers to average or sum"


def check_for_deadlock(states: list[str], server: int | None = None) -> bool:
    """Given the states of idle processes, return whether all of them have ended.

    Raises `DeadlockError` if some are still waiting and none is merely paused for a checkpoint.
    """
    if PAUSED in states or all(state == DONE for state in states):
        return PAUSED not in states
    described = [
        f"process {rank} {'has ended' if state == DONE else state}"
        for rank, state in enumerate(states)
    ]
    more = f"; and {len(described) - 12} more" if len(described) > 12 else ""
    which = "" if server is None else f" (process {server} is the server)"
    raise DeadlockError(f"deadlock: {'; '.join(described[:12])}{more}{which}")
