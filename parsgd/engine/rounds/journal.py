"""Notes what a new coroutine needs to reach the place at which the running one is suspended.

A coroutine cannot be stored. But a strategy that keeps to its `state` can be started again: given
the state and the weights as they were at a `Mark`, such as the start of this round, it runs up to
the same call. The few calls that it made on the way are answered from the mark, and are not made
again. `restarting.py` does that, and checks that it has worked.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from parsgd.engine.rounds.communicator import suspend

BEFORE_CALL = "about to make a call"


class Lost(BaseException):
    """The new coroutine has made a call that the old one had not."""


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Mark(NamedTuple):
    memory: dict[str, Any] | None  # see `Peer.memory`; None stands for that at the time of saving
    outcomes: list[
        tuple[str, Any, Any]
    ]  # of each call since: its name, its result, any new weights
    line: tuple[str, int] | None = None  # if it was made at a look at `worker.finished`


class Journal:
    """A process has one only if its run can be resumed."""

    def __init__(self) -> None:
        self.marks: list[Mark] = []  # since the last awaited call ended
        self.call: Call | None = None  # the latest awaited one
        self.seeks = False  # whether the process is to halt before the first call that allows it
        self.has_looked = False
        self.is_within_call = False
        self.replayed: list[tuple[str, Any, Any]] | None = None  # the outcomes that are left
        self.first_line: tuple[str, int] | None = None  # at which the new coroutine has looked

    def look(self, peer: Any, copies: bool) -> None:
        """A worker has looked whether it has finished, which may begin a round."""
        if self.is_within_call:
            return
        caller = sys._getframe(2)
        line, self.has_looked = (caller.f_code.co_qualname, caller.f_lineno), True
        if self.replayed is None:
            self.marks = [Mark(copy.deepcopy(peer.memory()) if copies else None, [], line)]
        else:
            self.first_line = self.first_line or line

    def may_begin_round(self, peer: Any) -> None:
        """For a process that has no such looks. It has a few marks to try instead."""
        is_due = self.seeks and not (self.has_looked or self.is_within_call)
        if is_due and self.replayed is None and len(self.marks) < 3:
            self.marks.append(Mark(copy.deepcopy(peer.memory()), []))

    def candidates(self) -> list[Mark]:
        return self.marks if self.has_looked else [*self.marks, Mark(None, [])]

    def called(self, peer: Any, method: Callable[..., Any], call: Call, moves: bool) -> Any:
        """A call that is not awaited, and changes more than `Peer.memory`."""
        if self.is_within_call:
            return method(peer, *call.arguments, **call.keywords)
        if self.replayed is not None:
            if not self.replayed or self.replayed[0][0] != call.name:
                raise Lost
            return self._next_outcome(peer)
        self.is_within_call = True
        try:
            result = method(peer, *call.arguments, **call.keywords)
        finally:
            self.is_within_call = False
        for mark in self.marks:
            has_weights = moves and mark.memory is not None
            mark.outcomes.append((call.name, result, peer.weights.copy() if has_weights else None))
        return result

    def _next_outcome(self, peer: Any) -> Any:
        assert self.replayed
        _, result, weights = self.replayed.pop(0)
        if weights is not None:
            peer.weights[:] = weights
        return copy.deepcopy(result)

    async def awaited(self, peer: Any, method: Callable[..., Any], call: Call) -> Any:
        if self.is_within_call:
            return await method(peer, *call.arguments, **call.keywords)
        if self.replayed and self.replayed[0][0] == call.name:
            return self._next_outcome(peer)
        self.call = call
        if self.seeks or self.replayed is not None:
            await suspend(BEFORE_CALL)
        self.is_within_call = True
        try:
            result = await method(peer, *call.arguments, **call.keywords)
        finally:
            self.is_within_call = False
        # A client may be caught at work on the order that it has just received.
        self.marks = [Mark(None, [(call.name, result, None)])] if peer.is_order(call) else []
        self.may_begin_round(peer)
        return result
