"""What each process of a round-based strategy has done so far. Every back end counts this way."""

import dataclasses
import inspect
from collections.abc import Sequence
from types import CoroutineType
from typing import Any, NamedTuple

from parsgd.engine.job import Job
from parsgd.errors import OptionError


class Traffic(NamedTuple):
    sent: int = 0  # bytes, in messages and all-reduces
    sent_to_server: int = 0
    received: int = 0  # bytes in the messages that it has taken from its inbox
    rounds: int = 0


class Progress(NamedTuple):
    """One process at a pause."""

    samples: int
    is_finished: bool  # whether it has used up its part of the budget
    state: str
    traffic: Traffic
    divisor: float  # of the stored weights; see `scale.py`
    is_present: bool = True
    missed: int = 0  # how many of the `samples` it was away for


@dataclasses.dataclass
class Ledger:
    """What a worker or a server keeps for its back end, out of the strategy's sight."""

    pause_at: int = 0  # the sample count at which the run pauses for a checkpoint
    sent: int = 0
    sent_to_server: int = 0
    received: int = 0
    rounds: int = 0
    started: int = 0  # collectives
    missed: int = 0  # rows, while the worker was away
    last_call: "CoroutineType[Any, Any, Any] | None" = None

    def traffic(self) -> Traffic:
        return Traffic(self.sent, self.sent_to_server, self.received, self.rounds)

    def require_awaited(self) -> None:
        call, self.last_call = self.last_call, None
        if call is not None and call.cr_frame and inspect.getcoroutinestate(call) == "CORO_CREATED":
            call.close()
            raise OptionError(
                f"the strategy calls `{call.__name__}` without `await`, so that does nothing"
            )


def total_traffic(job: Job, traffic: Sequence[Traffic], ended: bool) -> tuple[int, int]:
    """The bytes and the rounds of a run so far, from the totals of each process.

    Until the end, messages that the server has not yet taken are left out. They have no part in
    its weights, and how many there are at a pause depends on the back end.
    """
    sent = sum(own.sent for own in traffic)
    if not job.strategy.has_server:
        return sent, max(own.rounds for own in traffic)
    pending = sum(own.sent_to_server for own in traffic) - traffic[-1].received
    return sent - (0 if ended else pending), traffic[-1].rounds
